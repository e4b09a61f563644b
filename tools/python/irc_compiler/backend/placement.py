"""Decides which nodes of an ATen graph irc runs, and in which segment.

Each node gets a level, which is odd for irc and even for PyTorch, and no lower than those of its operands. A level of
irc is one segment. Views and arithmetic on sizes cost nothing, so they have no side, and are repeated wherever they are
needed. That also gives outputs the aliasing that they have in eager mode.
"""

import operator
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from .. import _core, aten
from .border import is_dense

Side = Literal["irc", "torch", "free"]


class Placement:
    def __init__(self, graph: Graph, compiler: _core.Compiler) -> None:
        self.refusals: dict[str, str] = {}
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        self._sides = {node: self._side_of(node, compiler) for node in graph.nodes if not _is_field(node)}
        self._assign_levels()
        # What follows may rely on such a result's strides, which only PyTorch can give it.
        while gapped := [node for node in self._results if not all(map(is_dense, tensors_of(node)))]:
            for node in map(_source_of, gapped):
                self._sides[node] = self._refuse(node, "its result has gaps in memory")
            self._assign_levels()

    def results_among(self, nodes: list[Node]) -> list[Node]:
        """Those of a segment's nodes that a later level reads."""
        return [node for node in nodes if node in self._results]

    def _assign_levels(self) -> None:
        levels: dict[Node, int] = {}
        own: dict[int, list[Node]] = defaultdict(list)
        # PyTorch's nodes keep their order, on which random numbers and effects depend.
        torch_level = 0
        for node in self._positions:
            level = max((levels[operand] for operand in node.all_input_nodes), default=0)
            if self._side(node) == "irc":
                level |= 1
            elif self._side(node) == "torch":
                level = torch_level = max(level + level % 2, torch_level)
            levels[node] = level
            if self._side(node) != "free":
                own[level].append(node)
        # The nodes of each level, with the free ones that they need.
        self.levels = {level: self._with_free_operands(own[level]) for level in sorted(own)}
        self._results = {
            operand: None
            for level, nodes in self.levels.items()
            for node in nodes
            for operand in node.all_input_nodes
            if levels[operand] != level and self._side(operand) == "irc"
        }

    def _with_free_operands(self, nodes: Iterable[Node]) -> list[Node]:
        found, waiting = set(nodes), list(nodes)
        while waiting:
            for operand in waiting.pop().all_input_nodes:
                if self._side(operand) == "free" and operand not in found:
                    found.add(operand)
                    waiting.append(operand)
        return sorted(found, key=self._positions.__getitem__)

    def _side(self, node: Node) -> Side:
        return self._sides[_source_of(node)]

    def _side_of(self, node: Node, compiler: _core.Compiler) -> Side:
        if node.op == "get_attr":
            return "free"
        if node.op != "call_function":
            return "torch"
        gives_tensors = bool(tensors_of(node))
        if not gives_tensors and (node.is_impure() or not _reads_only_sizes(node)):
            return "torch"
        if reason := aten.refusal(node, compiler):
            return self._refuse(node, reason) if gives_tensors else "torch"
        is_view = getattr(node.target, "is_view", False) or node.target is torch.ops.aten._unsafe_view.default
        return "irc" if gives_tensors and not is_view else "free"

    def _refuse(self, node: Node, reason: str) -> Side:
        self.refusals.setdefault(str(node.target), reason)
        return "torch"


def tensors_of(node: Node) -> list[torch.Tensor]:
    return [value for value in tree_leaves(node.meta.get("val")) if isinstance(value, torch.Tensor)]


def _is_field(node: Node) -> bool:
    return node.target is operator.getitem


def _source_of(node: Node) -> Node:
    return _source_of(node.all_input_nodes[0]) if _is_field(node) else node


def _reads_only_sizes(node: Node) -> bool:
    return not any(map(tensors_of, node.all_input_nodes)) or str(node.target).startswith("aten.sym_")
