"""An operator as a function of NumPy arrays or torch tensors."""

import re
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _core

Caller = Callable[[Sequence[Any], dict[str, Any]], Any]
NUMBERS = frozenset([bool, int, float])

_registering = threading.RLock()
_by_key: dict[str, "Operator"] = {}


class Operator:
    """Takes the operands by position and the attributes by name. It compiles when a call needs new code."""

    def __init__(self, core: _core.Operator) -> None:
        self.core = core
        self.name = core.name
        self.__name__ = self.name
        self.__doc__ = "\n\n".join(each.text or each.summary for each in core.overloads)
        stem = re.sub(r"\W", "_", self.name, flags=re.ASCII)
        with _registering:
            # The name in `torch.ops.irc`, where nothing can be defined anew.
            keys = (stem if count == 1 else f"{stem}_{count}" for count in range(1, sys.maxsize))
            self.key = next(key for key in keys if key not in _by_key)
            _by_key[self.key] = self
        self._on_torch: Caller | None = None
        self._number_dtypes: dict[tuple[Any, ...], list[str]] = {}

    def __call__(self, *operands: Any, **attrs: Any) -> Any:
        for operand in operands:
            if type(operand) is not np.ndarray:
                break
        else:
            return self.core.call(operands, attrs)
        torch = sys.modules.get("torch")
        if torch is not None and (type(operand) is torch.Tensor or _has_tensor(operands, torch.Tensor)):
            if torch.compiler.is_dynamo_compiling():
                from ._dynamo import call_by_key

                return call_by_key(self.key, operands, attrs)
            return (self._on_torch or self.register_with_torch())(operands, attrs)
        if not NUMBERS.isdisjoint(map(type, operands)):
            return self.core.call(self._with_typed_numbers(operands, attrs), attrs)
        return self.core.call(operands, attrs)

    def __repr__(self) -> str:
        return f"<irc operator {self.name}>"

    def __deepcopy__(self, memo: object) -> "Operator":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        from ._definitions import restore

        return restore(self)

    def register_with_torch(self) -> Caller:
        """Makes this an operator of `torch.ops.irc`. Its first call on torch tensors does that too."""
        from .torch_ops import TorchOperator

        with _registering:
            self._on_torch = self._on_torch or TorchOperator(self).call
            return self._on_torch

    def number_dtypes(self, operands: Sequence[Any], attrs: dict[str, Any], type_of: Callable[[Any], Any]) -> list[str]:
        """For each Python number: the first array's dtype if the operator takes that, and else 32 bits."""
        own = [{bool: "bool", int: "int32", float: "float32"}[type(each)] for each in operands if type(each) in NUMBERS]
        types = [None if type(each) in NUMBERS else type_of(each) for each in operands]
        first = next((each.dtype for each in types if each is not None and each.is_tensor), None)
        if first is None:
            return own
        # As in PyTorch and NumPy, a number takes a dtype of its own kind or of a higher one.
        takes = {"bool": True, "int32": first != "bool", "float32": "float" in first}
        alike = [first if takes[dtype] else dtype for dtype in own]
        for dtypes in (alike, [dtype if "int" in dtype else like for dtype, like in zip(own, alike, strict=True)], own):
            numbers = iter(dtypes)
            try:
                self.core.result_type([each or _core.Type(next(numbers), ()) for each in types], attrs)
            except _core.Error:
                continue
            return dtypes
        return alike

    def _with_typed_numbers(self, operands: Sequence[Any], attrs: dict[str, Any]) -> list[Any]:
        from ._arrays import scalar, type_of

        kinds = tuple(getattr(each, "dtype", type(each)) for each in operands)
        dtypes = self._number_dtypes.get(kinds) or self.number_dtypes(operands, attrs, type_of)
        numbers = iter(dtypes)
        typed = [scalar(each, next(numbers), self.name) if type(each) in NUMBERS else each for each in operands]
        if kinds not in self._number_dtypes:
            self.core.result_type([type_of(each) for each in typed], attrs)  # Only what fits is remembered.
            self._number_dtypes[kinds] = dtypes
        return typed


def _has_tensor(operands: Sequence[Any], tensor: type) -> bool:
    for operand in operands:
        if isinstance(operand, tensor) or (isinstance(operand, (list, tuple)) and _has_tensor(operand, tensor)):  # noqa: UP038
            return True
    return False


def by_key(key: str) -> Operator:
    return _by_key[key]


def is_dynamo_tracing() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()


def call_traced(name: str, /, *operands: Any, **attrs: Any) -> Any:
    """Stands for a built-in operator that is looked up while Dynamo traces, which cannot follow that look-up."""
    from ._dynamo import call_builtin

    return call_builtin(name, operands, attrs)
