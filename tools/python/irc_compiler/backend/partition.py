"""Cuts an ATen graph into segments for irc, and the rest for PyTorch."""

import operator

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols

from .. import _core
from . import border
from .placement import Placement, tensors_of
from .segment import Segment


def partition(module: GraphModule, weights: set[int], compiler: _core.Compiler) -> tuple[GraphModule, dict[str, str]]:
    """A graph that calls the segments, and the reason for each operator that it has left to PyTorch."""
    placement = Placement(module.graph, compiler)
    return Assembler(module, weights, compiler).assemble(placement), placement.refusals


def _can_be_constant(node: Node) -> bool:
    return any(all(isinstance(size, int) for size in each.shape) and not each.is_complex() for each in tensors_of(node))


class Assembler:
    def __init__(self, module: GraphModule, weights: set[int], compiler: _core.Compiler) -> None:
        self._module = module
        self._compiler = compiler
        inputs = module.graph.find_nodes(op="placeholder")
        self._weights = {inputs[position] for position in weights if _can_be_constant(inputs[position])}
        self._outer = Graph()
        self._values: dict[Node, Node] = {}

    def assemble(self, placement: Placement) -> GraphModule:
        for level, nodes in placement.levels.items():
            if level % 2 == 0:
                for node in nodes:
                    if node not in self._values:
                        self._values[node] = self._outer.node_copy(node, self._values.__getitem__)
            elif results := placement.results_among(nodes):
                self._call_segment(nodes, results)
        return GraphModule(self._module, self._outer)

    def _call_segment(self, nodes: list[Node], results: list[Node]) -> None:
        inner, members = Graph(), set(nodes)
        operands = list({each: None for node in nodes for each in node.all_input_nodes if each not in members})
        values = {operand: inner.placeholder(operand.name) for operand in operands}
        arguments = [self._values[operand] for operand in operands]
        for position, operand in enumerate(operands):
            example = operand.meta["val"]
            values[operand].meta.update(operand.meta)
            if isinstance(example, torch.Tensor) and operand not in self._weights:
                values[operand].meta["val"] = border.crossing_example(example)
                arguments[position] = border.to_crossing(self._outer, arguments[position], example)
                values[operand] = border.from_crossing(inner, values[operand], example)
        arguments += self._carry_sizes(inner, nodes)
        for node in nodes:
            values[node] = inner.node_copy(node, values.__getitem__)
        inner.output([border.to_crossing(inner, values[node], node.meta["val"]) for node in results])

        weights = [position for position, operand in enumerate(operands) if operand in self._weights]
        segment = Segment(self._compiler, GraphModule(self._module, inner), weights)
        call = self._outer.call_function(segment.run, tuple(arguments))
        for position, node in enumerate(results):
            field = self._outer.call_function(operator.getitem, (call, position))
            self._values[node] = border.from_crossing(self._outer, field, node.meta["val"])

    def _carry_sizes(self, inner: Graph, nodes: list[Node]) -> list[Node]:
        """irc reads open extents off its inputs' shapes, so a size that is no input's axis comes as an empty tensor."""
        inputs = inner.find_nodes(op="placeholder")
        axes = {_symbol_of(size) for node in inputs for tensor in tensors_of(node) for size in tensor.shape}
        tensors = [tensor for node in [*inputs, *nodes] for tensor in tensors_of(node)]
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
