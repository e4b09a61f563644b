"""The rule by which a call of a PyTorch operator becomes a call of an irc definition. docs/aten.md states it."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .. import _core
from .._errors import Error, warn
from .sizes import Number, Ratio, Runtime, Sizes, Whole
from .values import Refusal, Tensor, Undefined, cast, dtype_name, first_line

_PLACEMENT = {"layout", "device", "pin_memory", "memory_format", "non_blocking"}
_SELECTORS = {"condition", "mask"}
_OWN_NAMESPACES = {"aten", "prims"}
_TENSOR_TYPES = {"Tensor", "Optional[Tensor]", "List[Tensor]", "List[Optional[Tensor]]", "Optional[List[Tensor]]"}


def reason_of(failure: Error) -> str:
    """The message of a diagnostic, without its place and notes."""
    return re.sub(r"^.*?error: ", "", first_line(failure))


def arguments_of(target: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument of the schema, by name."""
    arguments = {}
    for place, declared in enumerate(target._schema.arguments):
        value = args[place] if place < len(args) else kwargs.get(declared.name, declared.default_value)
        if declared.N and isinstance(value, Whole):
            value = [value]
        if declared.N and isinstance(value, Sequence) and len(value) == 1:
            value = list(value) * declared.N
        arguments[declared.name] = value
    return arguments


def tensor_arguments(target: OpOverload) -> list[str]:
    return [each.name for each in target._schema.arguments if str(each.type) in _TENSOR_TYPES]


def _example_of(operand: Tensor | Number) -> Any:
    """What counts for type promotion."""
    if isinstance(operand, Tensor | Runtime):
        return operand.example
    return 1 if isinstance(operand, _core.Extent) else 1.0 if isinstance(operand, Ratio) else operand


class Caller:
    """Adds calls of PyTorch's operators to one function."""

    def __init__(self, compiler: _core.Compiler, builder: _core.Builder, sizes: Sizes, warns: bool) -> None:
        self._compiler = compiler
        self._builder = builder
        self._sizes = sizes
        self._warns = warns
        self._found: dict[OpOverload, list[_core.Operator]] = {}

    def call(self, target: OpOverload, arguments: dict[str, Any], example: Any) -> _core.Value:
        """`example` is the result as PyTorch knows it. The first definition that takes the call gets it."""
        if target not in self._found:
            self._found[target] = self._operators(target)
        refusals = []
        for operator in self._found[target]:
            for definition in operator.overloads:
                try:
                    return self._builder.call(operator, *self._bind(target, definition, dict(arguments), example))
                except Refusal as refusal:
                    refusals.append(refusal)
                except Error as failure:
                    refusals.append(Refusal(reason_of(failure)))
        raise refusals[-1] if refusals else Undefined("irc has no definition of it")

    def call_own(self, operator: _core.Operator, operands: Sequence[Any], attrs: Mapping[str, Any]) -> _core.Value:
        """A call of `torch.ops.irc`, whose schema has been made from its definition."""
        values = [self._value(each) for each in operands]
        return self._builder.call(operator, values, {name: self.attribute(name, attrs[name]) for name in attrs})

    def _value(self, operand: Tensor | Sequence[Any]) -> _core.Value:
        return operand.value if isinstance(operand, Tensor) else self._builder.tuple(list(map(self._value, operand)))

    def _operators(self, target: OpOverload) -> list[_core.Operator]:
        namespace, name = target._schema.name.split("::")
        if namespace in _OWN_NAMESPACES:
            found = [self._compiler.find(each) for each in (str(target), f"{namespace}.{name}")]
        else:
            bound_name = _core.bound_name(self._compiler, namespace, name)
            bound = self._compiler.find(str(target)) or (self._compiler.find(bound_name) if bound_name else None)
            if bound and bound.overloads[0].is_builtin and self._warns:
                warn(
                    f"{namespace}::{name} is read as the built-in operator {bound.name}, because of its name; if "
                    f"`irc ops {bound.name}` describes something else, define {namespace}.{name}"
                )
            found = [bound]
        return [each for each in found if each]

    def _bind(
        self, target: OpOverload, definition: _core.Definition, arguments: dict[str, Any], example: Any
    ) -> tuple[list[_core.Value], dict[str, Any]]:
        """The operands and attributes. Each takes its argument out of `arguments`."""
        offered = self._offered(target, arguments, example)
        operands = self._take_operands(target, definition.inputs, arguments)
        attrs = {}
        for name, _, has_default, _ in definition.attrs:
            value = arguments.pop(name, None)
            if name == "result_shape":
                attrs[name] = self._result_shape(example if torch.is_tensor(example) else example[0], operands)
            elif name in offered:
                attrs[name] = offered[name]
            elif value is not None or (not has_default and _is_declared(target, name)):
                attrs[name] = self.attribute(name, value)
        for declared in target._schema.arguments:
            value = arguments.get(declared.name)
            if value is not None and declared.name not in _PLACEMENT and value != declared.default_value:
                raise Refusal(f"its definition has no '{declared.name}'")
        return self._converted(target, operands, example), attrs

    def _offered(self, target: OpOverload, arguments: Mapping[str, Any], example: Any) -> dict[str, Any]:
        """The attributes that come from more than their argument."""
        offered: dict[str, Any] = {}
        if target.namespace in _OWN_NAMESPACES and isinstance(example, torch.Tensor):
            offered["dtype"] = dtype_name(example.dtype)
        if isinstance(example, list | tuple):
            offered["result_count"] = len(example)
        for declared in target._schema.arguments:
            if str(declared.type) == "List[Optional[Tensor]]":
                present = [i for i, each in enumerate(arguments[declared.name]) if each is not None]
                offered[f"{declared.name}_at"] = present
        return offered

    def _take_operands(
        self, target: OpOverload, inputs: Sequence[str], arguments: dict[str, Any]
    ) -> list[tuple[str, Any]]:
        """Each operand with the name of its argument."""
        names = [each.rstrip(".?") for each in inputs]
        if not all(name in arguments or each.endswith("?") for name, each in zip(names, inputs, strict=True)):
            names = tensor_arguments(target)
            if len(names) != len(inputs):
                names = [name for name in names if arguments[name] is not None]
            if len(inputs) == 1 and inputs[0].endswith("...") and all(isinstance(arguments[n], Tensor) for n in names):
                return [("", [arguments.pop(name) for name in names])]
            if len(names) != len(inputs):
                raise Refusal(f"its definition takes {len(inputs)} operands, but the call has {len(names)} tensors")
        return [(name, arguments.pop(name, None)) for name in names]

    def attribute(self, name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self.attribute(name, each) for each in value]
        if isinstance(value, torch.dtype):
            return dtype_name(value)
        if isinstance(value, Number):
            return self._sizes.attribute(value)
        if value is None or isinstance(value, str):
            return value
        raise Refusal(f"'{name}' is a {type(value).__name__}, which no attribute can be")

    def _result_shape(self, example: torch.Tensor, operands: Sequence[tuple[str, Any]]) -> list[Whole]:
        """A size that this operator finds in its data is a new name, for it to set."""
        shape = []
        for size in example.shape:
            is_new = bool(operands) and isinstance(size, torch.SymInt) and size.node.expr.is_Symbol
            is_new = is_new and bool(free_unbacked_symbols(size)) and not _mentions(operands[0][1], size)
            shape.append(self._sizes.new_extent(size, "found") if is_new else self._sizes.computed(size))
        return shape

    def _converted(self, target: OpOverload, operands: Sequence[tuple[str, Any]], example: Any) -> list[_core.Value]:
        """The operands as values, after PyTorch's type promotion."""
        is_own = target.namespace in _OWN_NAMESPACES and isinstance(example, torch.Tensor)
        common = working = dtype_name(example.dtype) if is_own else None
        promotes = is_own and torch.Tag.pointwise in target.tags
        if promotes and common == "bool":
            examples = [_example_of(each) for name, each in operands if name not in _SELECTORS and each is not None]
            promoted = elementwise_dtypes(*examples, type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT)
            common = working = dtype_name(promoted[1])
        elif promotes and common in ("float16", "bfloat16"):
            working = "float32"

        def convert(name: str, operand: Any) -> _core.Value:
            if operand is None:
                return self._builder.tuple([])
            if isinstance(operand, list | tuple):
                joins = is_own and all(each is not None for each in operand) and name != "indices"
                return self._tuple([each for each in operand if each is not None], common if joins else None)
            if isinstance(operand, Number):
                return self._sizes.tensor(operand, working)
            if not isinstance(operand, Tensor):
                raise Refusal(f"'{name}' is a {type(operand).__name__}, which no operand can be")
            if not promotes or name in _SELECTORS:
                return operand.value
            assert common and working
            # A scalar keeps its digits beside a 16-bit tensor.
            value = operand.value if operand.example.dim() == 0 else cast(self._builder, operand.value, common)
            return cast(self._builder, value, working)

        return [convert(name, operand) for name, operand in operands]

    def _tuple(self, tensors: Sequence[Tensor], dtype: str | None) -> _core.Value:
        """With a `dtype` they are joined into one tensor, to which an empty vector adds nothing at any rank."""
        values = [each.value for each in tensors]
        if dtype is None:
            return self._builder.tuple(values)
        kept = [each for each in values if self._builder.type(each).shape != (0,)]
        has_other_rank = any(len(self._builder.type(each).shape) > 1 for each in kept)
        return self._builder.tuple([cast(self._builder, each, dtype) for each in (kept if has_other_rank else values)])


def _is_declared(target: OpOverload, name: str) -> bool:
    return any(each.name == name for each in target._schema.arguments)


def _mentions(operand: Any, size: torch.SymInt) -> bool:
    return isinstance(operand, Tensor) and size.node.expr in free_unbacked_symbols(operand.example)
