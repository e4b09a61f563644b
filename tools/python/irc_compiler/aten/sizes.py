"""Symbolic sizes and Python's arithmetic on them, as extents where that is exact and as scalar tensors elsewhere."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import sympy
import torch
from torch.fx.experimental.symbolic_shapes import free_symbols

from .. import _core
from .._core import Extent
from .values import Refusal, cast

Symbolic: TypeAlias = torch.SymInt | torch.SymFloat | torch.SymBool
Whole: TypeAlias = int | Extent


@dataclass(frozen=True)
class Ratio:
    """A float that is an extent over a number, such as a size times 0.5."""

    numerator: Whole
    denominator: int


@dataclass(frozen=True)
class Runtime:
    """A number that only a scalar tensor holds."""

    value: _core.Value
    example: Any = None


Number: TypeAlias = bool | int | float | Extent | Ratio | Runtime

_ON_EXTENTS: dict[str, Callable[..., Whole]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "sym_max": Extent.maximum,
    "sym_min": Extent.minimum,
    "abs": lambda a: Extent.maximum(a, -a),
}
_BUILTINS = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "neg": "negative",
    "abs": "abs",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "floor_mod",
    "pow": "power",
    "sym_max": "maximum",
    "sym_min": "minimum",
    "_sym_sqrt": "sqrt",
    "_sym_log2": "log2",
    "floor": "floor",
    "ceil": "ceil",
    "trunc": "trunc",
    "sym_int": "trunc",
    "sym_float": "copy",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "and_": "bitwise_and",
    "or_": "bitwise_or",
    "sym_not": "logical_not",
}
_TO_FLOAT = {"truediv", "pow", "_sym_sqrt", "_sym_log2", "sym_float", "floor", "ceil", "trunc", "sym_int"}
_TO_INTEGER = {"floor", "ceil", "trunc", "sym_int"}
_SYMPY_FUNCTIONS = {
    "Add": "add",
    "Mul": "mul",
    "Pow": "pow",
    "PowByNatural": "pow",
    "FloorDiv": "floordiv",
    "CleanDiv": "floordiv",
    "Mod": "mod",
    "PythonMod": "mod",
    "Max": "sym_max",
    "Min": "sym_min",
    "ToFloat": "sym_float",
    "IntTrueDiv": "truediv",
    "FloatTrueDiv": "truediv",
    "TruncToInt": "trunc",
    "FloorToInt": "floor",
    "CeilToInt": "ceil",
}
_MOST_FACTORS = 8


def plain(number: Any) -> Any:
    """A symbolic number that has only one value, as that value."""
    if not isinstance(number, Symbolic) or number.node.expr.free_symbols:
        return number
    return number.node.pytype(number.node.expr)


def specialise(size: torch.SymInt) -> bool:
    """Fixes the symbols of `size` to their present values, unless the data or `mark_dynamic` keeps one open."""
    shapes, symbols = size.node.shape_env, size.node.expr.free_symbols
    for tracked in shapes.tracked_fakes or ():
        for axis, constraint in enumerate(getattr(tracked.symbolic_context, "constraint_sizes", None) or ()):
            if constraint and not constraint.warn_only and symbols & set(free_symbols(tracked.fake.shape[axis])):
                return False
    if size.node.hint is None:
        return False
    for symbol in symbols:
        int(shapes.create_symintnode(symbol, hint=None))
    return isinstance(plain(size), int)


def _lowest(whole: Whole) -> int:
    return whole if isinstance(whole, int) else whole.min


def _as_ratio(number: Number) -> Ratio | None:
    if isinstance(number, float) and math.isfinite(number) and number.as_integer_ratio()[1] <= 1024:
        return Ratio(*number.as_integer_ratio())
    return Ratio(number, 1) if isinstance(number, Whole) else number if isinstance(number, Ratio) else None


def _on_wholes(name: str, wholes: Sequence[Whole]) -> Whole | None:
    if name in _ON_EXTENTS:
        return _ON_EXTENTS[name](*wholes)
    if name in ("floordiv", "mod") and _lowest(wholes[1]) >= 0:
        return getattr(operator, name)(*wholes)
    if name == "pow" and isinstance(wholes[1], int) and 0 <= wholes[1] <= _MOST_FACTORS:
        return functools.reduce(operator.mul, [wholes[0]] * wholes[1], 1)
    return None


def _on_ratios(name: str, a: Ratio, b: Ratio | None = None) -> Number | None:
    top, bottom = a.numerator, a.denominator
    if name == "sym_float":
        return a
    if name in _TO_INTEGER:
        if name == "ceil":
            return (top + (bottom - 1)) // bottom
        if name == "floor" or _lowest(top) >= 0:
            return top // bottom
        return Extent.maximum(top, 0) // bottom - Extent.maximum(-top, 0) // bottom
    # Any other denominator has made Python round, which only the steps above can undo.
    if b is None or bottom.bit_count() > 1 or b.denominator.bit_count() > 1:
        return None
    if name == "mul":
        return Ratio(top * b.numerator, bottom * b.denominator)
    if name == "truediv" and isinstance(b.numerator, int) and b.numerator > 0:
        return Ratio(top * b.denominator, bottom * b.numerator)
    return None


def exactly(name: str, *operands: Number) -> Number | None:
    """Python's function `name`, where extents can hold its result. More than two operands are taken in turn."""
    if len(operands) > 2:
        first = exactly(name, *operands[:-1])
        return None if first is None else exactly(name, first, operands[-1])
    wholes = [each for each in operands if isinstance(each, Whole)]
    if len(wholes) == len(operands) and (result := _on_wholes(name, wholes)) is not None:
        return result
    ratios = [ratio for each in operands if (ratio := _as_ratio(each))]
    return _on_ratios(name, *ratios) if len(ratios) == len(operands) else None


class Sizes:
    """The symbolic numbers of one function, by PyTorch's formulas for them."""

    def __init__(self, builder: _core.Builder, ranges: Mapping[sympy.Expr, Any] | None = None) -> None:
        """`ranges` are those of an exported program."""
        self._builder = builder
        self._ranges = ranges
        self._known: dict[sympy.Expr, Number] = {}
        self.named: dict[str, torch.SymInt] = {}

    def known(self, size: Any) -> Number | None:
        size = plain(size)
        return self._known.get(size.node.expr) if isinstance(size, Symbolic) else size

    def remember(self, size: Any, number: Number) -> None:
        if isinstance(plain(size), Symbolic):
            self._known.setdefault(size.node.expr, number)

    def by_symbol(self) -> dict[str, Number]:
        return {str(formula): number for formula, number in self._known.items() if formula.is_Symbol}

    def new_extent(self, size: torch.SymInt, name: str) -> Whole:
        """A named extent with the range that PyTorch has for `size`."""
        bounds = (self._ranges or {}).get(size.node.expr) or size.node.shape_env.bound_sympy(size.node.expr)
        lowest = int(max(bounds.lower, 0))
        # Export leaves 1 out of its ranges only to keep from specialising on it, and lets a program run with it.
        if self._ranges is not None and lowest == 2:
            lowest = 1
        while name in self.named:
            name += "_"
        self.named[name] = size
        hint = size.node.hint
        typical = {} if hint is None else {"typical": int(hint)}
        return Extent.named(name, lowest, int(min(bounds.upper, Extent.LARGEST)), **typical)

    def of_input(self, size: int | torch.SymInt, name: str) -> Whole:
        """The extent of an input's axis, which is called `name` unless the user has named it."""
        known = self.known(size)
        if isinstance(known, Whole):
            return known
        assert isinstance(size, torch.SymInt)
        shapes = size.node.shape_env
        sources = [source.name for source in shapes.var_to_sources.get(size.node.expr, [])]
        given = (shapes.source_name_to_debug_name.get(source, "") for source in sources)
        extent = self.new_extent(size, next((each for each in given if each.isidentifier()), name))
        self._known[size.node.expr] = extent
        return extent

    def derived(self, size: int | torch.SymInt) -> Whole | None:
        """`size` as a formula of the extents so far, if it is one."""
        number = size if isinstance(size, int) else self._evaluate(size.node.expr)
        return number if isinstance(number, Whole) else None

    def computed(self, size: int | torch.SymInt) -> Whole:
        """Like `derived`, but a size such as `int(0.7 * width)`, which no formula gives, is counted at run time."""
        if (extent := self.derived(size)) is not None:
            return extent
        assert isinstance(size, torch.SymInt)
        number = Runtime(self.tensor(self._at_run_time(size.node.expr), "int64"), size)
        extent = self._known[size.node.expr] = self._counted(number)
        return extent

    def _at_run_time(self, formula: sympy.Expr) -> Number:
        if (number := self._evaluate(formula)) is not None:
            return number
        if (name := _SYMPY_FUNCTIONS.get(type(formula).__name__)) is None:
            raise Refusal(f"the size {formula} is no formula of the inputs' sizes")
        return self.apply(name, [self._at_run_time(each) for each in formula.args], 0 if formula.is_integer else 0.0)

    def formula_of_shapes(self, number: Symbolic) -> Number | None:
        """Like `derived`, but no scalar tensor becomes an extent for it."""
        if isinstance(known := self.known(number), Whole):
            return known
        if not all(isinstance(self._known.get(each), Whole) for each in number.node.expr.free_symbols):
            return None
        return self._evaluate(number.node.expr)

    def _evaluate(self, formula: sympy.Expr) -> Number | None:
        if formula in self._known:
            number = self._known[formula]
            if isinstance(number, Runtime) and formula.is_Symbol and formula.is_integer:
                number = self._known[formula] = self._counted(number)
            if not isinstance(number, Runtime):
                return number
        if formula.is_Number:
            return int(formula) if formula.is_Integer else float(formula)
        name = _SYMPY_FUNCTIONS.get(type(formula).__name__)
        operands = [operand for each in formula.args if (operand := self._evaluate(each)) is not None]
        if name is None or len(operands) < len(formula.args):
            return None
        return exactly(name, *operands)

    def _counted(self, number: Runtime) -> Whole:
        if (number.example.node.hint or 0) < 0:
            raise Refusal("a size or an index is negative, and known only at run time")
        extent = self.new_extent(number.example, "size")
        if isinstance(extent, Extent):
            self._builder.call("counted", [number.value], {"extent": extent})
        return extent

    def attribute(self, number: Number) -> bool | int | float | Extent:
        if isinstance(number, Runtime) and isinstance(number.example, torch.SymInt):
            extent = self.derived(number.example)
            if extent is None:
                extent = self._known[number.example.node.expr] = self._counted(number)
            return extent
        if isinstance(number, Runtime | Ratio):
            raise Refusal("an attribute is a float that is known only at run time")
        return number

    def tensor(self, number: Number, dtype: str | None = None) -> _core.Value:
        """A scalar; by default of the dtype that holds what Python has."""
        if isinstance(number, Runtime):
            value = number.value
        elif isinstance(number, Extent):
            value = self._builder.call("extents", [], {"values": [number], "shape": []})
        elif isinstance(number, Ratio):
            parts = [self.tensor(part, "float64") for part in (number.numerator, number.denominator)]
            value = self._builder.call("divide", parts)
        else:
            with np.errstate(all="ignore"):
                array = np.array(number)
                value = self._builder.constant(array if dtype in (None, "bfloat16") else array.astype(dtype))
        return cast(self._builder, value, dtype) if dtype else value

    def apply(self, name: str, operands: Sequence[Number], example: Any) -> Number:
        """Python's function `name`, whose result PyTorch has as `example`."""
        if (exact := exactly(name, *operands)) is not None:
            return exact
        if len(operands) > 2:
            return self.apply(name, [self.apply(name, operands[:-1], example), operands[-1]], example)
        if name not in _BUILTINS:
            raise Refusal("irc has no such arithmetic on sizes")
        values = [self.tensor(each) for each in operands]
        dtypes = {self._builder.type(each).dtype for each in values} | ({"float64"} if name in _TO_FLOAT else set())
        dtype = next(each for each in ("float64", "int64", "bool") if each in dtypes)
        value = self._builder.call(_BUILTINS[name], [cast(self._builder, each, dtype) for each in values])
        return Runtime(cast(self._builder, value, scalar_dtype(example)), example)


def scalar_dtype(example: Any) -> str:
    if isinstance(example, bool | torch.SymBool):
        return "bool"
    return "float64" if isinstance(example, float | torch.SymFloat) else "int64"
