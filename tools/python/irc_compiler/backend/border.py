"""How a tensor crosses between PyTorch and irc: as real numbers, in their order in memory.

So nothing is copied, and strides are as in eager mode. An `example` is of the tensor as the graph has it.
"""

from typing import Any

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

aten = torch.ops.aten


def is_dense(example: torch.Tensor) -> bool:
    is_plain = statically_known_true(example.storage_offset() == 0) and not example.is_conj()
    return is_plain and _memory_order(example) is not None


def crossing_example(example: torch.Tensor) -> torch.Tensor:
    for operator, *arguments in _steps(example):
        example = operator(example, *arguments)
    return example


def to_crossing(graph: Graph, node: Node, example: torch.Tensor) -> Node:
    for operator, *arguments in _steps(example):
        example = operator(example, *arguments)
        node = _call(graph, operator, (node, *arguments), example)
    return node


def from_crossing(graph: Graph, node: Node, example: torch.Tensor) -> Node:
    order = _memory_order(example) or []
    if example.is_complex():
        node = _call(graph, aten.view_as_complex.default, (node,), example.permute(order) if order else example)
    if order != sorted(order):
        node = _call(graph, aten.permute.default, (node, sorted(range(len(order)), key=order.__getitem__)), example)
    return node


def _steps(example: torch.Tensor) -> list[tuple[Any, ...]]:
    order = _memory_order(example) or []
    steps: list[tuple[Any, ...]] = [] if order == sorted(order) else [(aten.permute.default, order)]
    if example.is_conj():
        steps.append((aten.resolve_conj.default,))
    if example.is_complex():
        steps.append((aten.view_as_real.default,))
    return steps


def _memory_order(example: torch.Tensor) -> list[int] | None:
    """The permutation that makes the tensor contiguous, if there is one."""
    if is_contiguous_or_false(example):
        return list(range(example.dim()))
    order = list(example.dim_order())
    return order if is_contiguous_or_false(example.permute(order)) else None


def _call(graph: Graph, operator: Any, arguments: tuple[Any, ...], result: torch.Tensor) -> Node:
    node = graph.call_function(operator, arguments)
    node.meta["val"] = result
    return node
