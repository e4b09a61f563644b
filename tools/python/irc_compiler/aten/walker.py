"""Adds the nodes of FX graphs to a function."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree

from .. import _core
from .._errors import Error
from ..torch_ops import call_of
from .calls import Caller, arguments_of, reason_of
from .complex import ComplexCaller, has_complex, part_of
from .decomposing import decomposed, is_traced, mutates
from .locations import Locations
from .sizes import Runtime, Sizes, Symbolic, Whole, exactly, plain, scalar_dtype
from .values import COMPLEX_PORT, Refusal, Tensor, Undefined, cast, check_tensor, dtype_name

aten = torch.ops.aten

_ASSERTIONS = {"_assert_tensor_metadata", "_assert_scalar", "sym_constrain_range", "sym_constrain_range_for_size"}


@dataclass(frozen=True)
class Failure:
    node: Node
    location: _core.Location
    refusal: Refusal


def example_of(node: Node) -> Any:
    if "val" not in node.meta and node.users:
        raise Refusal("the graph does not say what it gives, in meta['val']")
    return node.meta.get("val")


def live_nodes(graph: torch.fx.Graph, replaced: Mapping[Node, OpOverload]) -> set[Node]:
    """What the outputs need, and what changes a tensor in place."""
    live: set[Node] = set()
    for node in reversed(graph.nodes):
        if node in live or node.op == "output" or (mutates(node) and node not in replaced):
            live.update([node], node.all_input_nodes)
    return live


class Walker:
    """A node comes to a `Tensor`, a `Number`, None, a subgraph or a list of these."""

    def __init__(
        self,
        compiler: _core.Compiler,
        output_names: Sequence[str] | None = None,
        ranges: Mapping[sympy.Expr, Any] | None = None,
        replaced: Mapping[Node, OpOverload] | None = None,
        warns: bool = True,
    ) -> None:
        """`replaced` has the functional operator for each node that may do without its mutation."""
        self.builder = _core.Builder(compiler, outputs=output_names)
        self.sizes = Sizes(self.builder, ranges)
        self.locations = Locations()
        self.failures: list[Failure] = []
        self.replaced = replaced or {}
        self._caller = Caller(compiler, self.builder, self.sizes, warns)
        self._complex = ComplexCaller(compiler, self.builder, self.sizes, self._caller)
        self._constants: dict[tuple[Any, ...], Tensor] = {}
        self._decompositions: dict[str, GraphModule | None] = {}
        self._decomposing: list[OpOverload] = []

    def parameter(self, name: str, example: torch.Tensor) -> Tensor:
        check_tensor(example)
        if example.is_complex():
            raise Refusal(COMPLEX_PORT)
        shape = [self.sizes.of_input(size, f"{name}_{axis}") for axis, size in enumerate(example.shape)]
        return Tensor(self.builder.param(name, _core.Type(dtype_name(example.dtype), shape)), example)

    def scalar_parameter(self, name: str, example: Any) -> Runtime:
        number = Runtime(self.builder.param(name, _core.Type(scalar_dtype(example), [])), example)
        self.sizes.remember(example, number)
        return number

    def constant(self, name: str, data: torch.Tensor) -> Tensor:
        check_tensor(data)
        with unset_fake_temporarily():
            if data.is_complex():
                parts = [self.builder.constant(each.detach().resolve_neg()) for each in (data.real, data.imag)]
                return Tensor(self.builder.tuple(parts), data)
            # Tied weights stay one constant.
            key = (data.data_ptr(), data.dtype, data.shape, data.stride())
            if key not in self._constants:
                self._constants[key] = Tensor(self.builder.constant(data.detach()), data)
                self.builder.set_name(self._constants[key].value, name)
        return self._constants[key]

    def stand_in(self, name: str, example: Any) -> Any:
        """Parameters in place of a value that is not at hand."""
        example = plain(example)
        if isinstance(example, list | tuple):
            return [self.stand_in(name, each) for each in example]
        if isinstance(example, torch.Tensor) and example.is_complex():
            check_tensor(example)
            return Tensor(self.builder.tuple([self.parameter(name, part_of(example)).value] * 2), example)
        if isinstance(example, torch.Tensor):
            return self.parameter(name, example)
        if isinstance(example, torch.SymInt) and statically_known_true(example >= 0):
            return self.sizes.of_input(example, name)
        if isinstance(example, torch.SymInt):
            for symbol in example.node.expr.free_symbols:
                self.sizes.of_input(example.node.shape_env.create_symintnode(symbol, hint=None), name)
            if (derived := self.sizes.derived(example)) is not None:
                return derived
        return self.scalar_parameter(name, example) if isinstance(example, Symbolic) else example

    def run(self, module: GraphModule, inputs: Sequence[Any], is_source: bool = True) -> Any:
        """The outputs for these values of the placeholders. In a graph that `is_source`, nodes have their own
        locations, and each that is refused joins `failures`."""
        values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        live = live_nodes(module.graph, self.replaced)
        for node in module.graph.nodes:
            if node.op == "output":
                return map_arg(node.args[0], values.get)
            if node in values or node not in live:
                continue
            if not is_source:
                values[node] = self.evaluate(node, values)
                continue
            location = self.locations.of(node)
            self.builder.set_location(location)
            try:
                if all(each in values for each in node.all_input_nodes):
                    values[node] = self.evaluate(node, values)
                    continue
            except Refusal as refusal:
                self.failures.append(Failure(node, location, refusal))
            try:
                values[node] = self.stand_in(node.name, example_of(node))
            except Refusal:
                continue
        return None

    def evaluate(self, node: Node, values: Mapping[Node, Any]) -> Any:
        """Adds one node, whose inputs have `values`."""
        try:
            if own := call_of(node):
                value = self._caller.call_own(own[0], *map_arg(own[1:], values.__getitem__))
                return self._results(node, value, example_of(node))
            return self._evaluate(node, *map_arg((node.args, node.kwargs), values.__getitem__))
        except Error as failure:
            raise Refusal(reason_of(failure)) from failure

    def _evaluate(self, node: Node, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if node.op == "get_attr":
            held = operator.attrgetter(str(node.target))(node.graph.owning_module)
            return self.constant(str(node.target), held) if isinstance(held, torch.Tensor) else held
        if node.op != "call_function":
            raise Refusal("it is no call of an operator")
        target = self.replaced.get(node, node.target)
        if target is operator.getitem:
            return args[0][args[1]]
        if isinstance(target, torch._ops.HigherOrderOperator):
            return self._higher_order(target.name(), args, example_of(node))
        example = plain(example_of(node))
        if isinstance(target, OpOverload) and target._opname in _ASSERTIONS:
            if free_unbacked_symbols([each.meta.get("val") for each in node.all_input_nodes]):
                raise Refusal("it checks a value that depends on data")
            return None
        if isinstance(example, bool | int | float):
            return example
        if isinstance(example, Symbolic):
            number = self._number(target, args, example)
            self.sizes.remember(example, number)
            return number
        if not isinstance(target, OpOverload):
            raise Refusal("it is no ATen operator")
        return self._operator(node, target, args, kwargs, example)

    def _number(self, target: Callable[..., Any], args: Sequence[Any], example: Symbolic) -> Any:
        name = target._opname if isinstance(target, OpOverload) else target.__name__
        if name in ("sym_size", "sym_numel"):
            shape = self.builder.type(args[0].value).leaves()[0].shape
            return shape[args[1]] if name == "sym_size" else self.sizes.apply("mul", [1, 1, *shape], example)
        if name in ("item", "_local_scalar_dense"):
            scalar = self.builder.call("reshape", [args[0].value], {"newshape": []})
            return Runtime(cast(self.builder, scalar, scalar_dtype(example)), example)
        if name == "sym_sum":
            return self.sizes.apply("add", [0, *pytree.tree_leaves(args)], example)
        if isinstance(target, OpOverload):
            raise Refusal("irc's tensors have no such property")
        return self.sizes.apply(name, args, example)

    def _higher_order(self, name: str, args: Sequence[Any], example: Any) -> Any:
        if name == "wrap_with_set_grad_enabled":
            return self.run(args[1], args[2:])
        if name == "wrap_with_autocast" and (args[0] != "cpu" or not args[2]):
            return self.run(args[4], args[5:])
        if name != "cond":
            raise Refusal("irc has no such control flow")
        test, *branches, operands = args
        if isinstance(test, bool):
            return self.run(branches[0 if test else 1], operands)
        value = test.value if isinstance(test, Tensor) else self.sizes.tensor(test)
        condition = cast(self.builder, self.builder.call("reshape", [value], {"newshape": []}), "bool")
        earlier = len(self.failures)
        sides = [self.run(branch, operands) for branch in branches]
        if len(self.failures) > earlier:
            return self.stand_in(name, example)
        if not all(isinstance(each, Tensor) for side in sides for each in side):
            raise Refusal("a branch gives something that is no tensor")
        tuples = [self.builder.tuple([each.value for each in side]) for side in sides]
        chosen = self.builder.if_else(condition, *tuples)
        return [self._conformed(self.builder.field(chosen, i), each) for i, each in enumerate(example)]

    def _operator(
        self, node: Node, target: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], example: Any
    ) -> Any:
        if target._schema.is_mutable:
            raise Refusal("it changes a tensor in place")
        for each in pytree.tree_leaves(example):
            if isinstance(each, torch.Tensor):
                check_tensor(each)
        arguments = arguments_of(target, args, kwargs)
        try:
            if has_complex([example, *arguments.values()]):
                return self._results(node, self._complex.call(target, arguments, example), example)
            if target is aten.as_strided.default:
                self._lay_out(arguments, example_of(node.all_input_nodes[0]))
            return self._results(node, self._caller.call(target, arguments, example), example)
        except Refusal as refusal:
            if target in self._decomposing or target is aten.as_strided.default:
                raise
            try:
                results = self._decompose(node, target, args, kwargs)
            except Refusal as inner:
                if isinstance(refusal, Undefined) and not isinstance(inner, Undefined):
                    raise Undefined(
                        f"irc has no definition of it, and does not take its decomposition: {inner}"
                    ) from None
                results = None
            if results is not None:
                return pytree.tree_map(self._retyped, _listed(results), _listed(example))
            if isinstance(refusal, Undefined) and torch.Tag.nondeterministic_seeded in target.tags:
                raise Refusal("it is random") from None
            raise refusal from None

    def _retyped(self, result: Any, example: Any) -> Any:
        return self._conformed(result.value, example) if isinstance(result, Tensor) else result

    def _decompose(self, node: Node, target: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        written, tree = pytree.tree_flatten((node.args, node.kwargs))
        leaves = [plain(example_of(each)) if isinstance(each, Node) else each for each in written]
        described = [(each.dtype, each.shape, each.stride()) if torch.is_tensor(each) else each for each in leaves]
        key = f"{target} {tree} {described}"
        if key not in self._decompositions:
            self._decompositions[key] = decomposed(target, leaves, tree, example_of(node))
        if (graph := self._decompositions[key]) is None:
            return None
        values = zip(leaves, tree.flatten_up_to((args, kwargs)), strict=True)
        self._decomposing.append(target)
        try:
            return self.run(graph, [value for leaf, value in values if is_traced(leaf)], is_source=False)
        finally:
            self._decomposing.pop()

    def _lay_out(self, arguments: dict[str, Any], base: torch.Tensor) -> None:
        """`as_strided` reads memory, which irc knows only of a tensor that fills its own without gaps."""
        order = sorted(range(base.dim()), key=lambda axis: -_typical(base.stride(axis)))
        step = 1
        for axis in reversed(order):
            if not (statically_known_true(base.stride(axis) == step) or statically_known_true(base.size(axis) == 1)):
                raise Refusal("its operand has gaps or repeats in memory")
            step *= base.size(axis)
        value = arguments["self"].value
        arguments["self"] = Tensor(self.builder.call("transpose", [value], {"axes": order}), base)
        if arguments["storage_offset"] is not None:
            own = self.sizes.derived(base.storage_offset())
            if own is None:
                raise Refusal("the offset of its operand is not known")
            arguments["storage_offset"] = exactly("sub", self.sizes.attribute(arguments["storage_offset"]), own)

    def _results(self, node: Node, value: _core.Value, example: Any) -> Any:
        """A definition may leave out later results, as long as nothing uses them."""
        given = self.builder.type(value)
        if isinstance(example, torch.Tensor):
            return self._conformed(value, example)
        if not isinstance(example, list | tuple):
            raise Refusal("it gives no tensor")
        fields = [value] if given.is_tensor else [self.builder.field(value, i) for i in range(len(given.fields))]
        picks = [user for user in node.users if user.target is operator.getitem]
        used = {each.args[1] % len(example) for each in picks if each.users}
        if len(picks) < len(node.users):
            used = set(range(len(example)))
        if used and max(used) >= len(fields):
            raise Refusal(f"its result {max(used)} is used, which its definition does not give")
        return [
            self._conformed(fields[i], each) if i in used and each is not None else None
            for i, each in enumerate(example)
        ]

    def _conformed(self, value: _core.Value, example: torch.Tensor) -> Tensor:
        """`value` in PyTorch's dtype, and with one formula for each of PyTorch's sizes."""
        given = self.builder.type(value)
        if example.is_complex():
            parts = [self._conformed(self.builder.field(value, i), part_of(example)).value for i in (0, 1)]
            return Tensor(self.builder.tuple(parts), example)
        known = [self.sizes.known(size) for size in example.shape]
        pairs = list(zip(given.shape if given.is_tensor else (), known, strict=False))
        if (
            not given.is_tensor
            or len(given.shape) != len(known)
            or any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
        ):
            raise Refusal(f"its definition gives {given}, but PyTorch the shape {tuple(example.shape)}")
        shape = [b if isinstance(b, Whole) and not isinstance(a, int) else a for a, b in pairs]
        if repr(shape) != repr(list(given.shape)):
            value = self.builder.call("broadcast_to", [value], {"shape": shape})
        for size, extent in zip(example.shape, shape, strict=True):
            self.sizes.remember(size, extent)
        return Tensor(cast(self.builder, value, dtype_name(example.dtype)), example)


def _typical(size: int | torch.SymInt) -> int:
    return size if isinstance(size, int) else size.node.hint or 0


def _listed(results: Any) -> Any:
    return list(results) if isinstance(results, list | tuple) else results
