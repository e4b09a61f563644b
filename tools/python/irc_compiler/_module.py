"""A graph, before it is compiled."""

import os
from typing import Any, Unpack

from . import _core
from ._errors import error
from ._options import Path, TargetOptions, require_known, target_options

# Beyond these, printing would flood a terminal and drawing would stall a notebook.
MOST_PRINTED_BYTES = 1 << 20
MOST_DRAWN_NODES = 1000


class Module:
    """Functions with their operators and constants. It never changes; `run_passes` gives a new one.

    The methods that compile take `threads`, `cpu`, `target`, `precision` and `entry`, and else use those of `load`.
    """

    def __init__(self, core: _core.Module, options: TargetOptions) -> None:
        self.core = core
        self.options = options

    def _compiler(self, options: TargetOptions) -> _core.Compiler:
        require_known(options, TargetOptions)
        return _core.Compiler(target_options(self.options | options))

    @property
    def inputs(self) -> dict[str, _core.Type]:
        return self._compiler({}).signature(self.core)[0]

    @property
    def outputs(self) -> dict[str, _core.Type]:
        return self._compiler({}).signature(self.core)[1]

    def text(self, types: bool = False, summarise: bool = False) -> str:
        """Relay text that reads back to this module, unless `summarise` leaves out the data of large constants."""
        return self.core.text(types, summarise)

    def save(self, path: Path) -> None:
        _core.write_text(os.fspath(path), self.text())

    def __str__(self) -> str:
        if self.core.constant_bytes <= MOST_PRINTED_BYTES:
            return self.text()
        return self.text(summarise=True) + "// The data of large constants is left out. text() and save() have it.\n"

    def __repr__(self) -> str:
        return self.text(summarise=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return _parsed, (self.text(), self.options)

    def run_passes(self, *names: str) -> "Module":
        """Runs those passes in order. With none, or for "default", it runs the whole pipeline."""
        if not all(isinstance(name, str) for name in names):
            raise error("run_passes takes each name as an argument", 'as in run_passes("fold-constants", "raise")')
        return Module(self._compiler({}).run_passes(self.core, names or ["default"]), self.options)

    def interpret(self, *inputs: Any, **named: Any) -> Any:
        """Runs the reference interpreter."""
        return self._compiler({}).interpret(self.core, *inputs, **named)

    def explain(self, **options: Unpack[TargetOptions]) -> str:
        """Each source line with its operators' kernels and schedules, and the reason for each decision."""
        return self._compiler(options).explain(self.core)

    def emit(self, stage: str, **options: Unpack[TargetOptions]) -> str:
        """A stage of the compilation: "graph", "te", "loops", "llvm" or "asm"."""
        compiler = self._compiler(options)
        if stage == "graph":
            return str(Module(compiler.run_passes(self.core, ["default"]), self.options))
        return compiler.emit(self.core, stage)

    def build(
        self, path: Path, name: str = "", separate_weights: bool = False, **options: Unpack[TargetOptions]
    ) -> None:
        """Writes a native library, NAME.so or NAME.o, with the C header NAME.h. `cpu` may be "all" or a list."""
        self._compiler(options).build(self.core, os.fspath(path), name, separate_weights)

    def view(self, path: Path, **options: Unpack[TargetOptions]) -> None:
        """Draws the compiled graph as .svg or .dot, or writes an .html page with every stage."""
        name = os.fspath(path)
        stem, ending = os.path.splitext(os.path.basename(name))
        if ending not in (".html", ".svg", ".dot"):
            raise error(f"expected a name that ends in .html, .svg or .dot, not {name}")
        _core.write_text(name, self._compiler(options).picture(self.core, ending[1:], stem))

    def _repr_svg_(self) -> str | None:
        """A notebook shows the text if this gives nothing, as it does without Graphviz."""
        try:
            return (
                self._compiler({}).picture(self.core, "svg", "") if self.core.node_count <= MOST_DRAWN_NODES else None
            )
        except _core.Error:
            return None


def _parsed(text: str, options: TargetOptions) -> Module:
    return Module(_core.Compiler().parse(text, _core.LoadOptions()), options)
