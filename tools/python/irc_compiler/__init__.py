"""irc compiles tensor programs to native CPU code: Relay text, ONNX models, PyTorch programs and single operators."""

from ._core import Extent, Model, Session, Type, __version__
from ._definitions import define, ops
from ._errors import Error, NeedsFixedExtent, Note
from ._loading import compile, load, parse
from ._module import Module
from ._operator import Operator

__all__ = [
    "Error",
    "Extent",
    "Model",
    "Module",
    "NeedsFixedExtent",
    "Note",
    "Operator",
    "Session",
    "Type",
    "__version__",
    "compile",
    "define",
    "load",
    "ops",
    "parse",
]
