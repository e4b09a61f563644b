"""The back end of `torch.compile(model, backend="irc")`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._subclasses.fake_tensor import unset_fake_temporarily

from .. import _core, aten
from .._definitions import new_compiler
from .._errors import warn
from .._options import Options, Paths, TargetOptions, require_known
from .partition import partition


class BackendOptions(TargetOptions, total=False):
    libs: Paths | None
    plugins: Paths | None


def compile_graph(
    graph: torch.fx.GraphModule, inputs: Sequence[Any], options: BackendOptions | None = None, **ignored: Any
) -> Callable[..., Any]:
    """`options` are those of `irc_compiler.compile`. A `mode` is for Inductor, and changes nothing here."""
    require_known(options or {}, BackendOptions)
    settings: Options = {"threads": torch.get_num_threads(), **(options or {})}
    compiler = new_compiler(settings, with_aten=True)
    lower = functools.partial(_lower, compiler, set())
    compiled: Callable[..., Any] = aot_autograd(
        fw_compiler=lambda forward, _: lower(forward, set()),
        inference_compiler=lambda forward, _: lower(forward, _weight_positions()),
        decompositions=aten.decompositions(compiler),
    )(graph, inputs)
    return compiled


def _weight_positions() -> set[int]:
    """The parameters and buffers among the inputs of the graph in hand, but for those that it changes."""
    facts = torch._guards.TracingContext.get().fw_metadata
    return set(facts.static_input_indices) - set(facts.mutated_inp_runtime_indices)


def _lower(compiler: _core.Compiler, told: set[str], graph: torch.fx.GraphModule, weights: set[int]) -> Any:
    with unset_fake_temporarily():
        parts, refusals = partition(graph, weights, compiler)
    news = {name: reason for name, reason in refusals.items() if name not in told}
    told.update(news)
    if news:
        warn("irc leaves these operators to PyTorch:\n" + "\n".join(f"  {name}: {why}" for name, why in news.items()))

    def run(arguments: list[Any]) -> Any:
        held = arguments.copy()
        arguments.clear()
        return parts.forward(*held)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
