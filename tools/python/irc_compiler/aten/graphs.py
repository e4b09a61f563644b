"""Functional graphs of ATen operators, as AOTAutograd and `make_fx` give them."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from .. import _core
from .._errors import Error, error
from .calls import arguments_of, tensor_arguments
from .complex import has_complex
from .sizes import Number, Symbolic, plain, specialise
from .values import COMPLEX_PORT, Refusal, Tensor, Undefined
from .walker import Failure, Walker, example_of, live_nodes


def import_graph(
    graph: GraphModule,
    compiler: _core.Compiler,
    constants: Mapping[str, torch.Tensor] = MappingProxyType({}),
    output_names: Sequence[str] | None = None,
) -> _core.Module:
    """The placeholders that `constants` does not name are the parameters. A symbolic number is one only if no tensor's
    shape gives it, and is then a scalar tensor. So is a number among the outputs."""
    walker = Walker(compiler, output_names)
    outputs = walk(walker, graph, constants)
    return module_of(walker, compiler, outputs)


def refusal(node: Node, compiler: _core.Compiler) -> str | None:
    """Why `import_graph` would not take this node, or None. It makes PyTorch specialise on each size that the operator
    needs fixed, so it is for a graph whose guards are still to be installed."""
    while True:
        walker = Walker(compiler, warns=False)
        reason = _refusal(node, walker)
        needed = re.search(r"needs a fixed value for '(\w+)'", reason or "")
        if not needed or not specialise(walker.sizes.named[needed[1]]):
            return reason


def _refusal(node: Node, walker: Walker) -> str | None:
    if node.op == "output":
        return None
    try:
        if node.op == "placeholder":
            walker.stand_in(node.name, example_of(node))
            return None
        values = {
            each: walker.evaluate(each, {})
            if each.op == "get_attr" and not isinstance(each.meta.get("val"), torch.Tensor)
            else walker.stand_in(each.name, example_of(each))
            for each in node.all_input_nodes
        }
        walker.evaluate(node, values)
    except Refusal as refused:
        return str(refused)
    return f"{_name_of(walker.failures[0].node)}: {walker.failures[0].refusal}" if walker.failures else None


def walk(walker: Walker, graph: GraphModule, constants: Mapping[str, Any]) -> list[Any]:
    """The values of the flattened outputs."""
    placeholders = graph.graph.find_nodes(op="placeholder")
    live = live_nodes(graph.graph, walker.replaced)
    # A number may come before the tensor that has it as a size.
    for node in placeholders:
        if node.name not in constants and isinstance(example := node.meta.get("val"), torch.Tensor):
            for axis, size in enumerate(example.shape):
                walker.sizes.of_input(size, f"{node.name}_{axis}")
    inputs = []
    for node in placeholders:
        location = walker.locations.of(node)
        walker.builder.set_location(location)
        try:
            if node.name not in constants:
                inputs.append(_parameter(walker, node))
            elif isinstance(constants[node.name], torch.Tensor):
                inputs.append(walker.constant(node.name, constants[node.name]) if node in live else None)
            else:
                inputs.append(constants[node.name])
        except Refusal as refused:
            raise Error(location.error(f"the input '{node.name}': {refused}")) from None
    outputs = walker.run(graph, inputs)
    if walker.failures:
        raise Error(_report(walker.failures))
    return pytree.tree_leaves(outputs)


def module_of(walker: Walker, compiler: _core.Compiler, outputs: Sequence[Any]) -> _core.Module:
    """It gives those of `outputs` that are tensors or numbers."""
    kept = [each for each in outputs if isinstance(each, Tensor | Number)]
    if has_complex(kept):
        raise error(COMPLEX_PORT)
    values = [each.value if isinstance(each, Tensor) else walker.sizes.tensor(each) for each in kept]
    return compiler.module_of(walker.builder, walker.builder.tuple(values))


def _parameter(walker: Walker, node: Node) -> Any:
    example = plain(example_of(node))
    if isinstance(example, torch.Tensor):
        return walker.parameter(node.name, example)
    if not isinstance(example, Symbolic):
        return example
    derived = walker.sizes.formula_of_shapes(example)
    return walker.scalar_parameter(node.name, example) if derived is None else derived


def _name_of(node: Node) -> str:
    is_operator = isinstance(node.target, torch._ops.OperatorBase)
    return str(node.target).removesuffix(".default") if is_operator else getattr(node.target, "__name__", node.name)


def _definition_to_fill(node: Node) -> str:
    assert isinstance(node.target, OpOverload)
    arguments = arguments_of(node.target, node.args, node.kwargs)
    tensors = [name for name in tensor_arguments(node.target) if arguments[name] is not None]

    def example(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [example(each) for each in value]
        return value if isinstance(value, bool | int | float | str) else 1 if isinstance(value, Node) else None

    attrs = {name: example(value) for name, value in arguments.items() if name not in tensors and value is not None}
    namespace, name = node.target._schema.name.split("::")
    return _core.definition_to_fill(namespace, name, tensors, attrs, len(node.target._schema.returns))


def _report(failures: Sequence[Failure]) -> str:
    """One diagnostic for all of them."""
    groups = defaultdict(list)
    for failure in failures:
        groups[_name_of(failure.node), str(failure.refusal)].append(failure)
    names = list(dict.fromkeys(name for name, _ in groups))
    undefined = {_name_of(each.node): each.node for each in failures if isinstance(each.refusal, Undefined)}
    hint = "\n".join(map(_definition_to_fill, undefined.values()))
    if hint:
        hint = f"fill in the result and the body, and give the file in `libs`:\n{hint}"
    text = failures[0].location.error(f"unsupported operator{'s' if len(names) > 1 else ''}: {', '.join(names)}", hint)
    for (name, reason), group in groups.items():
        count = "1 node" if len(group) == 1 else f"{len(group)} nodes, first here"
        text += group[0].location.note(f"{name}: {reason} ({count})")
    return text
