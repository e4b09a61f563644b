"""In-place operators that can be read as their functional forms, which saves tracing a program again."""

from collections import defaultdict
from collections.abc import Iterator

import torch
from torch._ops import OpOverload
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from .decomposing import mutates


def functional_forms(module: GraphModule) -> dict[Node, OpOverload] | None:
    """The functional operator for each in-place one. None if the graph says less than it does: if a change shows
    through another node, or autocast converts operands."""
    forms = {}
    for inner in module.modules():
        if not isinstance(inner, GraphModule):
            continue
        places = {node: place for place, node in enumerate(inner.graph.nodes)}
        aliases = _aliases(inner) if any(map(mutates, places)) else {}
        for node, place in places.items():
            if node.target is torch.ops.higher_order.wrap_with_autocast and node.args[0] == "cpu" and node.args[2]:
                return None
            if not mutates(node):
                continue
            earlier = [each for each in aliases[node] if places[each] < place]
            is_seen = any(
                each.op != "call_function" or max(map(places.__getitem__, each.users), default=0) > place
                for each in earlier
            )
            form = _functional_form(node.target)
            if is_seen or form is None:
                return None
            forms[node] = form
    return forms


def _aliases(module: GraphModule) -> dict[Node, list[Node]]:
    """For each node, those that may share its memory."""
    groups: dict[Node, list[Node]] = {}
    by_storage: dict[int, list[Node]] = defaultdict(list)
    for node in module.graph.nodes:
        related = _viewed(node)
        for storage in _storages(node):
            related = related + by_storage[storage][:1]
            by_storage[storage].append(node)
        groups[node] = [node]
        for other in related:
            larger, smaller = sorted((groups[other], groups[node]), key=len, reverse=True)
            if larger is not smaller:
                larger.extend(smaller)
                groups.update(dict.fromkeys(smaller, larger))
    return groups


def _viewed(node: Node) -> list[Node]:
    """The inputs that it may give a view of. Its example tells more, but not after the program has been saved."""
    if not isinstance(node.target, OpOverload):
        return node.all_input_nodes if any(True for _ in _storages(node)) else []
    if any(each.alias_info for each in node.target._schema.returns) or "dropout" in node.target._opname:
        return node.all_input_nodes[:1]
    return []


def _storages(node: Node) -> Iterator[int]:
    for example in pytree.tree_leaves(node.meta.get("val")):
        if isinstance(example, torch.Tensor) and example.layout == torch.strided:
            yield example.untyped_storage()._cdata


def _functional_form(target: OpOverload) -> OpOverload | None:
    """`add.Tensor` for `add_.Tensor`, and `__and__.Tensor` for `__iand__.Tensor`."""
    name, arguments = target._opname, target._schema.arguments
    if [each.is_write for each in arguments] != [True] + [False] * (len(arguments) - 1) or target.namespace != "aten":
        return None
    packet = getattr(torch.ops.aten, f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_"), None)
    types = [str(each.type) for each in arguments]
    for form in [getattr(packet, overload) for overload in packet.overloads()] if packet else []:
        if not form._schema.is_mutable and [str(each.type) for each in form._schema.arguments] == types:
            return form
    return None
