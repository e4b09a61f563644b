"""Calls with complex tensors, which irc holds as tuples of their real and imaginary parts."""

from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils import _pytree as pytree

from .. import _core
from .calls import Caller
from .sizes import Number, Sizes
from .values import Refusal, Tensor, Undefined, cast, dtype_name

# These give each part of their result from the same part of the arguments in `_DATA`, if their other ones are real.
_LINEAR = frozenset(
    """alias clone contiguous detach lift_fresh_copy to _to_copy type_as copy view _unsafe_view reshape view_as flatten
    unflatten squeeze unsqueeze expand expand_as permute transpose t slice narrow select cat stack repeat flip roll
    diagonal unfold constant_pad_nd index index_select gather slice_scatter select_scatter where masked_fill add sub neg
    sum mean cumsum zeros zeros_like new_zeros empty empty_like new_empty full full_like new_full scalar_tensor fill
    tril triu split split_with_sizes chunk prims.convert_element_type prims.broadcast_in_dim""".split()
)
_DATA = frozenset({"self", "other", "src", "tensors", "value", "fill_value", "s", "a"})


def has_complex(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(has_complex, value))
    value = value.example if isinstance(value, Tensor) else value
    return value.is_complex() if isinstance(value, torch.Tensor) else isinstance(value, complex)


def part_of(example: torch.Tensor) -> torch.Tensor:
    """An example of either part."""
    return example.new_empty(example.shape, dtype=example.dtype.to_real())


class ComplexCaller:
    def __init__(self, compiler: _core.Compiler, builder: _core.Builder, sizes: Sizes, caller: Caller) -> None:
        self._compiler = compiler
        self._builder = builder
        self._sizes = sizes
        self._caller = caller

    def call(self, target: OpOverload, arguments: dict[str, Any], example: Any) -> _core.Value:
        """Like `Caller.call`, where an argument or the result is complex."""
        name = target._opname if target.namespace == "aten" else str(target.overloadpacket)
        if operator := self._compiler.find(f"complex.{name}"):
            return self._defined(operator, arguments, example)
        others = [arguments[each] for each in arguments if each not in _DATA]
        if name not in _LINEAR or target is torch.ops.aten.view.dtype or has_complex(others):
            raise Undefined("irc has no definition of it for complex tensors")
        parts = pytree.tree_map_only(torch.Tensor, part_of, example)
        real = self._caller.call(target, self._parts(arguments, 0), parts)
        if not has_complex(example):
            if example.dtype == torch.bool:
                raise Refusal("it converts complex numbers to bools")
            return real
        imaginary = self._caller.call(target, self._parts(arguments, 1), parts)
        if isinstance(example, torch.Tensor):
            return self._builder.tuple([real, imaginary])
        pairs = [[self._builder.field(each, i) for each in (real, imaginary)] for i in range(len(example))]
        return self._builder.tuple(list(map(self._builder.tuple, pairs)))

    def _defined(self, operator: _core.Operator, arguments: dict[str, Any], example: torch.Tensor) -> _core.Value:
        """An operand that is a tuple takes any tensor or number as a complex one."""
        dtype = dtype_name(example.dtype.to_real())
        operands, attrs = [], dict(arguments)
        for name in operator.overloads[0].inputs:
            operand = attrs.pop(name.rstrip("."))
            if name.endswith("..."):
                parts = [self._value(self._part(operand, which), dtype) for which in (0, 1)]
                operands.append(self._builder.tuple(parts))
            else:
                operands.append(self._value(operand, dtype))
        given = {name: self._caller.attribute(name, value) for name, value in attrs.items() if value is not None}
        return self._builder.call(operator, operands, given)

    def _value(self, operand: Tensor | Number, dtype: str) -> _core.Value:
        if isinstance(operand, Tensor):
            return cast(self._builder, operand.value, dtype)
        return self._sizes.tensor(operand, dtype)

    def _parts(self, arguments: dict[str, Any], which: int) -> dict[str, Any]:
        return {
            name: pytree.tree_map(lambda each: self._part(each, which), value) if name in _DATA else value
            for name, value in arguments.items()
        }

    def _part(self, operand: Any, which: int) -> Any:
        if isinstance(operand, complex):
            return operand.imag if which else operand.real
        if not isinstance(operand, Tensor):
            return 0 if which and operand is not None else operand
        if has_complex(operand):
            return Tensor(self._builder.field(operand.value, which), part_of(operand.example))
        return Tensor(self._builder.call("zeros_like", [operand.value]), operand.example) if which else operand
