"""PyTorch's own decompositions, for the operators that irc has no definition of."""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._ops import OpOverload
from torch.fx import GraphModule
from torch.fx.experimental import _config as shape_config
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, make_fx
from torch.utils import _pytree as pytree

from .. import _core
from .library import LIBRARY
from .sizes import Symbolic
from .values import Refusal, first_line

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


@functools.cache
def _library_names() -> frozenset[str]:
    text = "".join(path.read_text() for path in LIBRARY)
    return frozenset(re.findall(r"^(?:inline )?op ([\w.]+)\(", text, re.MULTILINE))


def decompositions(compiler: _core.Compiler | None = None) -> dict[OpOverload, Callable[..., Any]]:
    """The table for AOTAutograd, `make_fx` and `run_decompositions`. It leaves whole what the library defines, or
    what `compiler` does."""
    defined = frozenset(compiler.operator_names()) if compiler else _library_names()
    return {
        op: function
        for op, function in _core_aten_decompositions_post_autograd().items()
        if isinstance(op, OpOverload) and not defined & {str(op), str(op.overloadpacket)}
    }


def mutates(node: torch.fx.Node) -> bool:
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def is_traced(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor | Symbolic)


def decomposed(target: OpOverload, leaves: Sequence[Any], tree: pytree.TreeSpec, result: Any) -> GraphModule | None:
    """One call as a graph of other operators, if PyTorch has one. `leaves` and `tree` are the examples of its
    `(args, kwargs)`, and the graph takes those that are `is_traced`."""
    is_composite = target.has_kernel_for_dispatch_key(_COMPOSITE)
    function = target.decompose if is_composite else decomposition_table.get(target)
    mode = detect_fake_mode([*leaves, *pytree.tree_leaves(result)])
    if function is None or mode is None:
        return None

    def call(*traced: Any) -> Any:
        rest = iter(traced)
        args, kwargs = pytree.tree_unflatten([next(rest) if is_traced(each) else each for each in leaves], tree)
        # A graph's lists are immutable, and some decompositions change theirs.
        results = function(*[list(each) if isinstance(each, list) else each for each in args], **kwargs)
        # A named tuple would become a node.
        return tuple(results) if isinstance(results, tuple) else results

    with contextlib.ExitStack() as stack:
        for context in (disable_proxy_modes_tracing(), mode, torch.no_grad(), enable_python_dispatcher()):
            stack.enter_context(context)
        if mode.shape_env:
            stack.enter_context(mode.shape_env.ignore_fresh_unbacked_symbols())
            # Strides are of no interest, so their cases for a size of 1 need not be told apart.
            stack.enter_context(shape_config.patch(backed_size_oblivious=True))
            # Nothing would check them, and the graph holds only while they do.
            stack.enter_context(mode.shape_env.error_on_new_guards())
        # An operand that is given twice must be two inputs.
        inputs = [each.detach() if isinstance(each, torch.Tensor) else each for each in leaves if is_traced(each)]
        try:
            graph = make_fx(call)(*inputs)
            return make_fx(torch.func.functionalize(graph))(*inputs) if any(map(mutates, graph.graph.nodes)) else graph
        except Exception as failure:
            raise Refusal(f"PyTorch cannot decompose it: {first_line(failure)}") from failure
