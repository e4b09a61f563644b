"""Imports PyTorch's graphs of ATen operators. docs/aten.md has the rules. Only `LIBRARY` needs no torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .library import LIBRARY

if TYPE_CHECKING:
    from .decomposing import decompositions
    from .graphs import import_graph, refusal
    from .programs import import_program

__all__ = ["LIBRARY", "decompositions", "import_graph", "import_program", "refusal"]

_MODULES = {
    "decompositions": "decomposing",
    "import_graph": "graphs",
    "refusal": "graphs",
    "import_program": "programs",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
