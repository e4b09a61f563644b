"""Registers an operator with torch.library, and calls it there."""

import functools
import json
import keyword
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from .. import _core
from .._arrays import dense, plain_attribute
from .._operator import NUMBERS, Operator
from . import onnx
from .autograd import PLAIN_TENSORS, Backward, differentiated, is_plain_training
from .shapes import Sizes, fake_results, result_type

LIBRARY = torch.library.Library("irc", "FRAGMENT")
# An attribute of kind `any` travels as JSON.
SCHEMA_TYPES = {"bool": "bool", "int": "SymInt", "float": "float", "[int]": "SymInt[]", "[float]": "float[]"}
PLAIN_VALUES = (bool, int, float, str, type(None), torch.SymInt, torch.SymFloat)
MOST_KNOWN_CALLS = 256

_overloads: dict[object, "Overload"] = {}


class Overload:
    """The definitions whose operands are alike, for the calls that give one tensor or for those that give a tuple.

    The schema has the operands, and then each attribute, where None stands for its default.
    """

    def __init__(
        self,
        op: _core.Operator,
        name: str,
        definitions: Sequence[_core.Definition],
        gives_tuple: bool,
        backward: Callable[[], Backward],
    ) -> None:
        self.op = op
        self._backward = backward
        self.gives_tuple = gives_tuple
        self.operand_count = len(definitions[0].inputs)
        self.kinds: dict[str, str] = {}
        for definition in definitions:
            for attr, kind, _, _ in definition.attrs:
                self.kinds[attr] = kind if self.kinds.get(attr, kind) == kind else "any"
        self._slots = [
            (self.operand_count + i, name, kind == "any") for i, (name, kind) in enumerate(self.kinds.items())
        ]
        operands = [f"Tensor{'[]' * each.endswith('...')} x{i}" for i, each in enumerate(definitions[0].inputs)]
        attrs = [f"{SCHEMA_TYPES.get(kind, 'str')}? {_schema_name(attr)}=None" for attr, kind in self.kinds.items()]
        LIBRARY.define(
            f"{name}({', '.join(operands + attrs)}) -> Tensor{'[]' * gives_tuple}", tags=torch.Tag.pt2_compliant_tag
        )
        packet, _, overload = name.partition(".")
        self.target = getattr(getattr(torch.ops.irc, packet), overload or "default")
        self._is_plain: dict[int, bool] = {}
        LIBRARY.impl(name, self._run, "CompositeExplicitAutograd")
        LIBRARY.impl(name, self._differentiate, "Autograd", with_keyset=True)
        torch.library.register_fake(self.target, self._fake, lib=LIBRARY)
        _overloads[self.target] = self

    def encode(self, attrs: dict[str, Any]) -> list[Any]:
        values = []
        for name, kind in self.kinds.items():
            value = attrs.get(name)
            if kind == "any" and name in attrs:
                value = json.dumps(value, default=int)
            elif kind.startswith("[") and value is not None and not isinstance(value, list):
                value = [value]
            values.append(value)
        return values

    def decode(self, args: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        attrs = {}
        for position, name, is_json in self._slots:
            if position < len(args) and args[position] is not None:
                attrs[name] = json.loads(args[position]) if is_json else args[position]
        return args[: self.operand_count], attrs

    def _run(self, *args: Any) -> Any:
        return self.op.call(*self.decode(args))

    def _fake(self, *args: Any) -> Any:
        results = fake_results(self.op, *self.decode(args))
        return results if self.gives_tuple else results[0]

    def _differentiate(self, keys: torch.DispatchKeySet, *args: Any) -> Any:
        is_wanted = (torch.is_grad_enabled() and torch._C._any_requires_grad(*args)) or forward_ad._current_level >= 0
        if is_wanted and not _is_exporting_onnx():
            return differentiated(lambda: self._below_autograd(keys, args), self._backward(), *self.decode(args))
        return self._below_autograd(keys, args)

    def _below_autograd(self, keys: torch.DispatchKeySet, args: Sequence[Any]) -> Any:
        bits = keys.raw_repr()
        if bits not in self._is_plain:
            below = (keys & torch._C._after_autograd_keyset).highestPriorityTypeId()
            self._is_plain[bits] = below == torch.DispatchKey.CPU
        if self._is_plain[bits]:  # A second trip through the dispatcher would take longer than a small kernel.
            return self.op.call(*self.decode(args))
        if _is_exporting_onnx():
            results = onnx.exported_node(self.op, *self.decode(args))
            return results if self.gives_tuple else results[0]
        with torch._C._AutoDispatchBelowAutograd():
            return self.target.redispatch(keys & torch._C._after_autograd_keyset, *args)


class TorchOperator:
    """All the overloads of one irc operator."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        alike: dict[tuple[bool, ...], list[_core.Definition]] = {}
        for definition in operator.core.overloads:
            alike.setdefault(tuple(name.endswith("...") for name in definition.inputs), []).append(definition)
        self._overloads = {}
        self._backward = backward = functools.cache(lambda: Backward(Operator(_core.gradient_operator(operator.core))))
        for number, (form, definitions) in enumerate(alike.items()):
            for gives_tuple in (False, True):
                suffix = "tuple" * gives_tuple + (f"form{number}" if number else "")
                name = f"{operator.key}.{suffix}" if suffix else operator.key
                self._overloads[form, gives_tuple] = Overload(operator.core, name, definitions, gives_tuple, backward)
        # With one definition, the attributes alone decide the overload.
        self._has_one_definition = len(operator.core.overloads) == 1
        #: By the operands' types: the last call's attributes, its overload, and the attributes as that takes them.
        self._known: dict[object, tuple[Any, ...]] = {}

    def call(self, operands: Sequence[Any], attrs: dict[str, Any]) -> Any:
        key: object = None
        if PLAIN_TENSORS.issuperset(map(type, operands)) and not torch._C._is_tracing():
            key = len(operands) if self._has_one_definition else tuple([(x.dtype, x.shape) for x in operands])
        last_attrs, overload, encoded = self._known.get(key, (None, None, None))
        if not _are_same(attrs, last_attrs):
            attrs = {name: _plain(value, name) for name, value in attrs.items()}
            if torch._C._is_tracing() and _is_exporting_onnx():
                operands = self._tensors(operands, attrs)
                return onnx.traced_node(
                    self._operator.core, operands, attrs, lambda: self._operator.core.call(operands, attrs)
                )
            operands = self._tensors(operands, attrs)
            result, _ = result_type(self._operator.core, operands, attrs)
            overload = self._overloads[tuple(isinstance(each, list) for each in operands), not result.is_tensor]
            encoded = overload.encode(attrs)
            if key is not None:
                if len(self._known) >= MOST_KNOWN_CALLS:
                    self._known.clear()
                self._known[key] = (attrs, overload, encoded)
        elif is_plain_training(operands):  # The dispatcher would only call back into Python.
            return differentiated(
                lambda: self._operator.core.call(operands, last_attrs), self._backward(), operands, last_attrs
            )
        results = overload.target(*operands, *encoded)
        return tuple(results) if overload.gives_tuple else results

    def _tensors(self, operands: Sequence[Any], attrs: dict[str, Any]) -> list[Any]:
        tensors = [each if type(each) in NUMBERS else _tensor(each, self._operator.name) for each in operands]
        if NUMBERS.isdisjoint(map(type, tensors)):
            return tensors
        sizes = Sizes()
        open_attrs = {name: sizes.extents(value) for name, value in attrs.items()}
        dtypes = iter(self._operator.number_dtypes(tensors, open_attrs, sizes.type_of))
        return [_number(each, next(dtypes), self._operator.name) if type(each) in NUMBERS else each for each in tensors]


def call_of(node: torch.fx.Node) -> tuple[_core.Operator, Sequence[Any], dict[str, Any]] | None:
    """The operator, operands and attributes of a node that calls `torch.ops.irc`; None for any other."""
    overload = _overloads.get(node.target)
    if overload is None:
        return None
    later = overload.target._schema.arguments[len(node.args) :]
    return overload.op, *overload.decode([*node.args, *(node.kwargs.get(argument.name) for argument in later)])


def _schema_name(attr: str) -> str:
    is_taken = keyword.iskeyword(attr) or attr == "self" or (attr[0] == "x" and attr[1:].isdigit())
    return attr + "_" * is_taken if attr.isascii() else "attr_" + attr.encode().hex()


def _are_same(attrs: dict[str, Any], earlier: dict[str, Any]) -> bool:
    try:
        return attrs == earlier
    except ValueError:  # An array has no single truth value.
        return False


def _plain(value: Any, name: str) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each, name) for each in value]
    return value if isinstance(value, PLAIN_VALUES) else plain_attribute(value, name)


def _tensor(operand: Any, operator: str) -> Any:
    if isinstance(operand, torch.Tensor):
        return operand
    if isinstance(operand, torch.SymInt | torch.SymFloat):
        return float(operand) if isinstance(operand, torch.SymFloat) else int(operand)
    if isinstance(operand, list | tuple) and any(hasattr(field, "dtype") for field in operand):
        return [_tensor(field, operator) for field in operand]
    array, dtype = dense(operand, f"an operand of {operator}", None)
    return torch.from_numpy(array).view(getattr(torch, dtype))


def _number(number: float, dtype: str, operator: str) -> torch.Tensor:
    dense(number, f"an operand of {operator}", dtype)  # Refuses one that does not fit.
    return torch.full((), number, dtype=getattr(torch, dtype), device="cpu")


def _is_exporting_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()
