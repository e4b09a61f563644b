"""The operators of this process: the built-in ones, ATen's, and those that `define` has added."""

import functools
import re
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from . import _core
from ._errors import Note, error
from ._operator import Operator, call_traced, is_dynamo_tracing
from ._options import Options, Path, paths_of, target_options

_lock = threading.RLock()
_texts: list[tuple[str, str]] = []
_defined: dict[str, Operator] = {}
# An operator by its name, its text and the operators that this may call. Running a notebook's cell again finds it.
_known: dict[tuple[str, str, tuple[Operator, ...]], Operator] = {}
_compilers: dict[bool, _core.Compiler] = {}


def _with_text(compiler: _core.Compiler, text: str, name: str) -> tuple[_core.Compiler, list[str]]:
    grown = _core.Compiler(defaults=compiler)
    return grown, grown.add_definitions(text, name)


def _defaults(with_aten: bool) -> _core.Compiler:
    with _lock:
        with_aten = with_aten or any("aten." in text for text, _ in _texts)
        if with_aten not in _compilers:
            compiler = _core.Compiler()
            if with_aten:
                from .aten.library import LIBRARY

                for path in LIBRARY:
                    compiler.add_library(str(path))
            with warnings.catch_warnings(action="ignore", category=Note):  # `define` has given them.
                for text, name in _texts:
                    compiler, _ = _with_text(compiler, text, name)
            _compilers[with_aten] = compiler
        return _compilers[with_aten]


def new_compiler(options: Options, with_aten: bool = False) -> _core.Compiler:
    libraries = paths_of(options.get("libs"), "libs")
    compiler = _core.Compiler(target_options(options), _defaults(with_aten))
    for path in paths_of(options.get("plugins"), "plugins"):
        compiler.add_plugin(path)
    for path in libraries:
        compiler.add_library(path)
    return compiler


def define(text: str | Path, name: str = "<text>") -> dict[str, Operator]:
    """Reads `op` definitions, and gives those operators as functions, by name.

    They, and the text's patterns and rewrites, also hold for all that this process loads afterwards. A later definition
    of a name replaces the earlier one.
    """
    if not isinstance(text, str):
        name = paths_of(text, "define")[0]
        text = _core.read_text(name)
    with _lock:
        with_aten = "aten." in text or any("aten." in earlier for earlier, _ in _texts)
        compiler, names = _with_text(_defaults(with_aten), text, name)
        _texts[:] = [*(entry for entry in _texts if entry[0] != text), (text, name)]
        _compilers.clear()
        _compilers[with_aten] = compiler
        used = tuple(op for other, op in _defined.items() if other not in names and other in text)
        operators = {}
        for each in names:
            if re.search(r"\.stage\d", each):
                continue
            if (each, text, used) not in _known:
                _known[each, text, used] = _new_operator(compiler, each)
            operators[each] = _defined[each] = _known[each, text, used]
        return operators


def _new_operator(compiler: _core.Compiler, name: str) -> Operator:
    operator = Operator(_core.Operator(compiler, name))
    if "torch" in sys.modules:  # A saved program needs its operators before any call of them.
        operator.register_with_torch()
    return operator


@functools.cache
def builtin_operator(name: str) -> Operator:
    return _new_operator(_core.Compiler(), name)


def restore(operator: Operator) -> tuple[Any, ...]:
    """How pickle makes the operator again: from its text, after those of the operators that it may call."""
    for (name, text, used), known in _known.items():
        if known is operator:
            return _define_again, (name, text, used)
    return builtin_operator, (operator.name,)


def _define_again(name: str, text: str, used: tuple[Operator, ...]) -> Operator:
    return _known.get((name, text, used)) or define(text)[name]


class UnknownOperator(_core.Error, KeyError):
    __str__ = Exception.__str__


class Operators(Mapping[str, Operator]):
    """The built-in operators and those of `define`, as functions, by name."""

    def __getitem__(self, name: str) -> Operator:
        if name in _defined:
            return _defined[name]
        if is_dynamo_tracing():
            return functools.partial(call_traced, name)  # type: ignore[return-value]
        if not isinstance(name, str):
            raise UnknownOperator(*error(f"an operator's name is a string, not {name!r}").args)
        try:
            return builtin_operator(name)
        except _core.Error as failure:
            raise UnknownOperator(*failure.args) from None

    def __iter__(self) -> Iterator[str]:
        return iter(sorted({*_core.Compiler().operator_names(), *_defined}))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<irc operators: {', '.join(self)}>"


ops = Operators()
