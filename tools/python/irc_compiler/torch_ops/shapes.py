"""The results of an operator on fake tensors, whose sizes may be symbolic."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

from .. import _core
from .._arrays import DTYPES, dtype_name
from .._errors import error

Size: TypeAlias = int | torch.SymInt
OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "min": torch.sym_min,
    "max": torch.sym_max,
}


class Sizes:
    """Gives each symbolic size a named extent, unless `fixed`, which makes PyTorch guard on its value."""

    def __init__(self, fixed: bool = False) -> None:
        self._fixed = fixed
        self._names: dict[object, str] = {}
        self._sizes: dict[str, Size] = {}

    def extents(self, value: Any) -> Any:
        """`value` with extents in place of its symbolic sizes."""
        if isinstance(value, list | tuple):
            return [self.extents(each) for each in value]
        if isinstance(value, torch.SymFloat):
            return float(value)
        if not isinstance(value, torch.SymInt):
            return value
        if self._fixed or value.node.expr.is_number:
            return int(value)
        name = self._names.setdefault(value.node.expr, f"size{len(self._names)}")
        self._sizes[name] = value
        return _core.Extent.named(name)

    def type_of(self, operand: Any) -> _core.Type:
        if isinstance(operand, list | tuple):
            return _core.Type.tuple([self.type_of(field) for field in operand])
        if dtype_name(operand.dtype) not in DTYPES:
            raise error(f"an operand has the dtype {dtype_name(operand.dtype)}, which irc lacks")
        return _core.Type(dtype_name(operand.dtype), self.extents(operand.shape))

    def size_of(self, extent: _core.Extent | int) -> Size:
        if isinstance(extent, int):
            return extent
        if extent.operation != "name":
            return OPERATIONS[extent.operation](*map(self.size_of, extent.operands))
        if str(extent) not in self._sizes:  # The data decide it.
            self._sizes[str(extent)] = torch.library.get_ctx().new_dynamic_size()
        return self._sizes[str(extent)]


def result_type(op: _core.Operator, operands: Sequence[Any], attrs: dict[str, Any]) -> tuple[_core.Type, Sizes]:
    def infer(sizes: Sizes) -> tuple[_core.Type, Sizes]:
        types = [sizes.type_of(operand) for operand in operands]
        return op.result_type(types, {name: sizes.extents(value) for name, value in attrs.items()}), sizes

    try:
        return infer(Sizes())
    except _core.Error:
        return infer(Sizes(fixed=True))


def fake_results(op: _core.Operator, operands: Sequence[Any], attrs: dict[str, Any]) -> list[torch.Tensor]:
    result, sizes = result_type(op, operands, attrs)
    device = next(iter(torch.utils._pytree.tree_leaves(operands))).device
    return [
        torch.empty([sizes.size_of(extent) for extent in leaf.shape], dtype=getattr(torch, leaf.dtype), device=device)
        for leaf in result.leaves()
    ]
