"""Runs PyTorch's OpInfo samples through irc, one ATen call at a time, and counts the right, refused and wrong ones.

    PYTHONPATH=build/python python tests/python/torch/opinfo.py [--dtypes float32,int64] [--symbolic] [NAME...]

A composite operator is tried as `torch.export` keeps it, and so is each call that it makes, as AOTAutograd sees them.
A 16-bit result is "closer" if it differs from PyTorch's, but agrees with what PyTorch finds in float32.
"""

import argparse
import operator
import random
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import irc_compiler as irc
import torch
from irc_compiler import aten
from irc_compiler._definitions import new_compiler
from irc_compiler.aten.calls import arguments_of
from irc_compiler.aten.complex import has_complex
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Graph, GraphModule
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

# Relative to the largest finite magnitude in a result, or to 1.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
UNINITIALISED = ("empty", "new_empty")


@dataclass
class Call:
    target: OpOverload
    args: Sequence[Any]
    kwargs: dict[str, Any]
    result: Any

    def __str__(self) -> str:
        described = pytree.tree_map_only(torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}", (self.args, self.kwargs))
        return f"{self.target}{described}"


class Recorder(TorchDispatchMode):
    """Keeps each functional call. In inference mode it sees composite operators whole."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __torch_dispatch__(self, target: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = NotImplemented
        if target.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
            with self:
                result = target.decompose(*args, **kwargs)
        if result is NotImplemented:
            result = target(*args, **kwargs)
        if not target._schema.is_mutable and any(map(torch.is_tensor, pytree.tree_leaves(result))):
            self.calls.append(Call(target, *pytree.tree_map_only(torch.Tensor, _kept, (args, kwargs, result))))
        return result


def _kept(tensor: torch.Tensor) -> torch.Tensor:
    """A copy that later calls cannot change, with the same place in its memory."""
    if tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg() or tensor.is_quantized:
        return tensor
    copy = torch.empty(0, dtype=tensor.dtype)
    return copy.set_(tensor.untyped_storage().clone(), tensor.storage_offset(), tensor.shape, tensor.stride())


def calls_of(info: Any, dtype: torch.dtype, most_samples: int | None = None) -> Iterator[list[Call]]:
    """The calls of each sample, of which the last gives its result."""
    torch.manual_seed(0)
    samples = list(info.sample_inputs("cpu", dtype))
    if most_samples is not None and len(samples) > most_samples:
        samples = random.Random(0).sample(samples, most_samples)
    for sample in samples:
        try:
            with torch.inference_mode(), Recorder() as recorder:
                info.op(sample.input, *sample.args, **sample.kwargs)
        except Exception:  # Some samples cannot run under a dispatch mode.
            continue
        yield recorder.calls


def graph_of(
    call: Call, results: Sequence[int] | None, symbolic: bool
) -> tuple[GraphModule, torch.fx.Node, list[torch.Tensor]]:
    """A graph of that one node, which gives these of its `results`; the node; and the graph's inputs."""
    mode, graph, inputs = FakeTensorMode(shape_env=ShapeEnv() if symbolic else None), Graph(), []

    def converted(view: OpOverload, operand: torch.fx.Node) -> torch.fx.Node:
        node = graph.call_function(view, (operand,))
        node.meta["val"] = view(operand.meta["val"].resolve_conj().contiguous())
        return node

    def placeholder(tensor: torch.Tensor) -> torch.fx.Node:
        if tensor.is_complex() and tensor.layout == torch.strided:
            return converted(torch.ops.aten.view_as_complex.default, placeholder(_real(tensor)))
        node = graph.placeholder(f"x{len(inputs)}")
        node.meta["val"] = mode.from_tensor(tensor, static_shapes=not symbolic)
        inputs.append(tensor.resolve_neg().contiguous() if tensor.layout == torch.strided else tensor)
        return node

    args, kwargs = pytree.tree_map_only(torch.Tensor, placeholder, (tuple(call.args), call.kwargs))
    node = graph.call_function(call.target, args, kwargs)
    if symbolic:
        fake_args, fake_kwargs = pytree.tree_map_only(torch.fx.Node, lambda each: each.meta["val"], (args, kwargs))
        with mode, enable_python_dispatcher():
            node.meta["val"] = call.target(*fake_args, **fake_kwargs)
    else:
        node.meta["val"] = pytree.tree_map_only(torch.Tensor, mode.from_tensor, call.result)
    outputs = [node] if results is None else [graph.call_function(operator.getitem, (node, i)) for i in results]
    for output, i in zip(outputs, results or (), strict=False):
        output.meta["val"] = node.meta["val"][i]
    to_real = torch.ops.aten.view_as_real.default
    graph.output([converted(to_real, each) if each.meta["val"].is_complex() else each for each in outputs])
    return GraphModule({}, graph), node, inputs


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj().resolve_neg().contiguous()) if tensor.is_complex() else tensor


def difference(found: torch.Tensor, wanted: torch.Tensor) -> str | None:
    finite = wanted[wanted.isfinite()].double().abs()
    scale = max(float(finite.max()), 1) if finite.numel() else 1
    tolerance = TOLERANCES.get(wanted.dtype, 0)
    try:
        torch.testing.assert_close(found, wanted, rtol=0, atol=tolerance * scale, equal_nan=True)
    except AssertionError as failure:
        return " ".join(str(failure).split())
    return None


def _comparable(call: Call, results: list[torch.Tensor]) -> list[torch.Tensor]:
    """Without what PyTorch leaves unspecified, such as which of several equal elements is picked."""
    if call.target._opname.startswith(UNINITIALISED):
        return [torch.zeros_like(each) for each in results]
    name = call.target._opname
    if name not in ("sort", "argsort", "topk", "kthvalue", "median") or results[-1].dtype != torch.int64:
        return results
    arguments = arguments_of(call.target, call.args, call.kwargs)
    data, dim, indices = arguments["self"], arguments.get("dim"), results[-1]
    if arguments.get("stable") or dim is None or data.dim() == 0 or (len(results) == 1 and name != "argsort"):
        return results
    picked = [*results[:-1], data.gather(dim, indices if indices.dim() == data.dim() else indices.unsqueeze(dim))]
    if name in ("sort", "argsort"):
        return [*picked, indices.sort(dim).values]
    return picked if arguments.get("sorted", True) else [each.sort(dim).values for each in picked]


def _rounded_once(call: Call) -> Call:
    """The call with the result that PyTorch finds in float32. Some of its 16-bit kernels round every step."""

    def widened(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor

    args, kwargs = pytree.tree_map_only(torch.Tensor, widened, (call.args, call.kwargs))
    result = pytree.tree_map(lambda wide, own: wide.to(own.dtype), call.target(*args, **kwargs), call.result)
    return replace(call, result=result)


@dataclass
class Tally:
    """Outcomes by ATen operator."""

    compiled_each: int = 0
    symbolic: bool = False
    counts: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    wrong: list[str] = field(default_factory=list)
    refusals: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def __post_init__(self) -> None:
        self._compiler = new_compiler({"threads": 1}, with_aten=True)
        self._seen: set[str] = set()
        self._compiled: Counter[tuple[str, torch.dtype]] = Counter()

    def is_defined(self, name: str) -> bool:
        packet = name.rpartition(".")[0]
        return any(self._compiler.find(each) for each in (name, packet, packet.replace("aten.", "complex.")))

    def run(self, info: Any, dtype: torch.dtype, most_samples: int | None = None) -> None:
        for calls in calls_of(info, dtype, most_samples):
            for call in calls:
                # The steps within composite operators repeat a great deal.
                if call is calls[-1] or str(call) not in self._seen:
                    self.add(call, dtype)

    def add(self, call: Call, dtype: torch.dtype) -> None:
        self._seen.add(str(call))
        if has_complex(call.args) and torch.Tag.nondeterministic_seeded not in call.target.tags:
            # Within a dispatch mode, composite operators lose their lazy conjugations.
            call = replace(call, result=call.target(*call.args, **call.kwargs))
        outcome, reason = self._try(call, dtype)
        if outcome == "wrong" and dtype.is_floating_point and dtype.itemsize == 2:
            outcome = "closer" if self._try(_rounded_once(call), dtype)[0] == "right" else outcome
        self.counts[str(call.target)][outcome] += 1
        if outcome == "wrong":
            self.wrong.append(f"{call}: {reason}")
        elif outcome == "refused":
            self.refusals[str(call.target)][reason] += 1

    def _try(self, call: Call, dtype: torch.dtype) -> tuple[str, str]:
        choices: list[list[int] | None] = [None]
        if not torch.is_tensor(call.result):
            every = [i for i, each in enumerate(call.result) if torch.is_tensor(each)]
            choices = [every, every[:1]]  # A definition may give only the first.
        for results in choices:
            try:
                graph, node, inputs = graph_of(call, results, self.symbolic)
            except Exception:
                return "untraceable", ""
            reason = aten.refusal(node, self._compiler)
            if reason is None:
                break
        else:
            return "refused", str(reason)
        wanted = _comparable(
            call, list(map(_real, [call.result] if results is None else [call.result[i] for i in results]))
        )
        try:
            module = aten.import_graph(graph, self._compiler)
            runs = [self._compiler.interpret(module, *inputs)]
            if self._compiled[str(call.target), dtype] < self.compiled_each and wanted[0].numel() > 1:
                self._compiled[str(call.target), dtype] += 1
                self.counts[str(call.target)]["compiled"] += 1
                runs.append(self._compiler.compile(module)(*inputs))
        except irc.Error as failure:
            return "wrong", str(failure)
        for run in runs:
            found = _comparable(call, [torch.as_tensor(each) for each in (run if isinstance(run, tuple) else [run])])
            for pair in zip(found, wanted, strict=True):
                if reason := difference(*pair):
                    return "wrong", reason
        return "right", ""


def main() -> int:
    from torch.testing._internal.common_methods_invocations import op_db

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help="the OpInfo entries to run; by default all")
    parser.add_argument("--dtypes", default="float32,int64,bool")
    parser.add_argument("--samples", type=int, help="at most so many samples of each entry and dtype")
    parser.add_argument("--compiled", type=int, default=2, help="calls of each operator and dtype to compile as well")
    parser.add_argument("--symbolic", action="store_true", help="leave the operands' sizes open")
    parser.add_argument("--refusals", action="store_true", help="list the reasons for refusals")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    tally = Tally(options.compiled, options.symbolic)
    for info in op_db:
        for dtype in [getattr(torch, name) for name in options.dtypes.split(",")]:
            if (not options.names or info.name in options.names) and dtype in info.supported_dtypes("cpu"):
                earlier = len(tally.wrong)
                tally.run(info, dtype, options.samples)
                print(*(f"WRONG {each}\n" for each in tally.wrong[earlier:]), sep="", end="", flush=True)
    for name, reasons in sorted(tally.refusals.items()) if options.refusals else []:
        for reason, count in reasons.most_common():
            print(f"refused {name} ({count} of {tally.counts[name].total()}): {reason}")
    groups = defaultdict(list)
    for name, counts in tally.counts.items():
        taken = counts["right"] + counts["wrong"] > 0
        groups["defined" if tally.is_defined(name) else "decomposed" if taken else "not taken"].append(counts)
    for group, members in sorted(groups.items()):
        total = sum(members, Counter())
        outcomes = ", ".join(
            f"{total[each]} {each}" for each in ("right", "refused", "wrong", "closer", "untraceable", "compiled")
        )
        print(f"{group}: {len(members)} operators, {outcomes}")
    return 1 if tally.wrong else 0


if __name__ == "__main__":
    sys.exit(main())
