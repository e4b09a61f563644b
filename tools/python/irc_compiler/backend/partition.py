"""Cuts an ATen graph into segments for irc, and the rest for PyTorch.

Each node gets a level, which is odd for irc and even for PyTorch, and no lower than those of its operands. A level of
irc is one segment. Views and arithmetic on sizes cost nothing, so they have no side, and are repeated wherever they are
needed. That also gives outputs the aliasing that they have in eager mode.
"""

import operator
from collections import defaultdict
from collections.abc import Iterable

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols, statically_known_true
from torch.utils._pytree import tree_leaves

from .. import _core, aten
from .segment import Segment


def partition(module: GraphModule, weights: set[int], compiler: _core.Compiler) -> tuple[GraphModule, dict[str, str]]:
    """A graph that calls the segments, and the reason for each operator that it has left to PyTorch."""
    placement = Placement(module.graph, compiler)
    return Assembler(module, placement, weights, compiler).assemble(), placement.refusals


def _tensors_of(node: Node) -> list[torch.Tensor]:
    return [value for value in tree_leaves(node.meta.get("val")) if isinstance(value, torch.Tensor)]


def _memory_order(tensor: torch.Tensor) -> list[int] | None:
    """The permutation that makes `tensor` contiguous, if there is one."""
    if is_contiguous_or_false(tensor):
        return list(range(tensor.dim()))
    order = list(tensor.dim_order())
    return order if is_contiguous_or_false(tensor.permute(order)) else None


def _inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _permuted(graph: Graph, node: Node, order: list[int], value: torch.Tensor) -> Node:
    if order == sorted(order):
        return node
    result = graph.call_function(torch.ops.aten.permute.default, (node, order))
    result.meta["val"] = value
    return result


class Placement:
    def __init__(self, graph: Graph, compiler: _core.Compiler) -> None:
        self.levels: dict[Node, int] = {}
        self.free: set[Node] = set()
        self.refusals: dict[str, str] = {}
        # PyTorch's nodes keep their order, on which random numbers and effects depend.
        torch_level = 0
        for node in graph.nodes:
            level = max((self.levels[operand] for operand in node.all_input_nodes), default=0)
            side = self._side_of(node, compiler)
            if side == "free":
                self.free.add(node)
            elif side == "irc":
                level |= 1
            else:
                level = torch_level = max(level + level % 2, torch_level)
            self.levels[node] = level

    def is_irc(self, node: Node) -> bool:
        return self.levels[node] % 2 == 1 and node not in self.free

    def _side_of(self, node: Node, compiler: _core.Compiler) -> str:
        if node.op == "get_attr":
            return "free"
        if node.op != "call_function":
            return "torch"
        if node.target is operator.getitem:
            source = node.all_input_nodes[0]
            return "free" if source in self.free else "irc" if self.is_irc(source) else "torch"
        results = _tensors_of(node)
        if not results and (node.is_impure() or not _reads_only_sizes(node)):
            return "torch"
        reason = aten.refusal(node, compiler)
        is_free = (
            not results or getattr(node.target, "is_view", False) or node.target is torch.ops.aten._unsafe_view.default
        )
        if reason is None and not is_free and not all(map(_is_dense, results)):
            reason = "its result has gaps in memory"
        if reason is None:
            return "free" if is_free else "irc"
        if results:
            self.refusals.setdefault(str(node.target), reason)
        return "torch"


def _reads_only_sizes(node: Node) -> bool:
    return not any(map(_tensors_of, node.all_input_nodes)) or str(node.target).startswith("aten.sym_")


def _has_fixed_shape(node: Node) -> bool:
    return any(all(isinstance(size, int) for size in tensor.shape) for tensor in _tensors_of(node))


def _is_dense(tensor: torch.Tensor) -> bool:
    return statically_known_true(tensor.storage_offset() == 0) and _memory_order(tensor) is not None


class Assembler:
    def __init__(self, module: GraphModule, placement: Placement, weights: set[int], compiler: _core.Compiler) -> None:
        self._module = module
        self._placement = placement
        self._compiler = compiler
        inputs = module.graph.find_nodes(op="placeholder")
        self._weights = {inputs[position] for position in weights if _has_fixed_shape(inputs[position])}
        self._position = {node: position for position, node in enumerate(module.graph.nodes)}
        self._outer = Graph()
        self._values: dict[Node, Node] = {}

    def assemble(self) -> GraphModule:
        by_level: dict[int, list[Node]] = defaultdict(list)
        for node, level in self._placement.levels.items():
            if node not in self._placement.free:
                by_level[level].append(node)
        needs = {level: self._with_free_operands(nodes) for level, nodes in by_level.items()}
        passed = {
            operand
            for level, nodes in needs.items()
            for node in nodes
            for operand in node.all_input_nodes
            if self._placement.levels[operand] != level
        }
        for level, nodes in sorted(needs.items()):
            if level % 2 == 1:
                self._call_segment(nodes, [node for node in by_level[level] if node in passed])
                continue
            for node in nodes:
                if node not in self._values:
                    self._values[node] = self._outer.node_copy(node, self._values.__getitem__)
        return GraphModule(self._module, self._outer)

    def _with_free_operands(self, nodes: Iterable[Node]) -> list[Node]:
        found, waiting = set(nodes), list(nodes)
        while waiting:
            for operand in waiting.pop().all_input_nodes:
                if operand in self._placement.free and operand not in found:
                    found.add(operand)
                    waiting.append(operand)
        return sorted(found, key=self._position.__getitem__)

    def _call_segment(self, nodes: list[Node], results: list[Node]) -> None:
        """Tensors cross the border in their order in memory, so nothing is copied, and strides are as in eager mode."""
        if not results:
            return
        inner, members = Graph(), set(nodes)
        operands = list({each: None for node in nodes for each in node.all_input_nodes if each not in members})
        values = {operand: inner.placeholder(operand.name) for operand in operands}
        arguments = [self._values[operand] for operand in operands]
        for position, operand in enumerate(operands):
            value = operand.meta["val"]
            values[operand].meta.update(operand.meta)
            if isinstance(value, torch.Tensor) and operand not in self._weights and (order := _memory_order(value)):
                dense = values[operand].meta["val"] = value if order == sorted(order) else value.permute(order)
                arguments[position] = _permuted(self._outer, arguments[position], order, dense)
                values[operand] = _permuted(inner, values[operand], _inverse(order), value)
        arguments += self._carry_sizes(inner, nodes)
        for node in nodes:
            values[node] = inner.node_copy(node, values.__getitem__)

        orders = [_memory_order(node.meta["val"]) or [] for node in results]
        pairs = list(zip(results, orders, strict=True))
        inner.output([_permuted(inner, values[node], order, node.meta["val"].permute(order)) for node, order in pairs])
        weights = [position for position, operand in enumerate(operands) if operand in self._weights]
        call = self._outer.call_function(
            Segment(self._compiler, GraphModule(self._module, inner), weights).run, tuple(arguments)
        )
        for position, (node, order) in enumerate(pairs):
            field = self._outer.call_function(operator.getitem, (call, position))
            self._values[node] = _permuted(self._outer, field, _inverse(order), node.meta["val"])

    def _carry_sizes(self, inner: Graph, nodes: list[Node]) -> list[Node]:
        """irc reads open extents off its inputs' shapes, so a size that is no input's axis comes as an empty tensor."""
        inputs = inner.find_nodes(op="placeholder")
        axes = {_symbol_of(size) for node in inputs for tensor in _tensors_of(node) for size in tensor.shape}
        tensors = [tensor for node in [*inputs, *nodes] for tensor in _tensors_of(node)]
        missing = set(free_symbols([tensor.shape for tensor in tensors])) - axes
        arguments = []
        for node, value in self._values.items() if missing else ():
            if (symbol := _symbol_of(node.meta.get("val"))) in missing:
                missing.remove(symbol)
                with inner.inserting_after(inner.find_nodes(op="placeholder")[-1] if inputs else None):
                    carrier = inner.placeholder(f"size_{symbol}")
                carrier.meta["val"] = tensors[0].new_empty((node.meta["val"], 0), dtype=torch.uint8)
                arguments.append(self._outer.call_function(torch.empty, ((value, 0),), {"dtype": torch.uint8}))
        return arguments


def _symbol_of(size: object) -> object:
    return size.node.expr if isinstance(size, torch.SymInt) else None
