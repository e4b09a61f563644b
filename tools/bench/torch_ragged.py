"""Times users' operators whose terms data picks beside each way to say them in PyTorch, and checks their answers.

    PYTHONPATH=build/python python tools/bench/torch_ragged.py [--only REGEX]

Without --only, the table in docs/performance.md is rewritten.
"""

import argparse
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import irc_compiler as irc
import report
import torch
from torch import Tensor
from torch.nn import functional
from torch_models import THREADS, TOLERANCE, median_milliseconds

DEFINITIONS = """
op my.segment_sum(%x: Tensor[(E, D), T], %ids: Tensor[(E), int64], segments: int) -> Tensor[(segments, D), T] {
  compute [s, d] { sum(e < E) { where(%ids[e] == s, %x[e, d], 0) } }
}

op my.count(%ids: Tensor[(N), int64], bins: int) -> Tensor[(bins), int64] {
  compute [b] { sum(n < N) { cast(%ids[n] == b, dtype=int64) } }
}

op my.histogram(%x: Tensor[(N), T], bins: int) -> Tensor[(bins), T] {
  compute [b] { sum(n < N) { cast(cast(%x[n] * bins, dtype=int64) == b, dtype=T) } }
}

op my.row_sums(%ptr: Tensor[(R + 1), int64], %x: Tensor[(E, D), T]) -> Tensor[(R, D), T] {
  compute [r, d] { sum(k < minimum(%ptr[r + 1] - %ptr[r], E)) { %x[%ptr[r] + k, d] } }
}

op my.csr_matmul(%ptr: Tensor[(R + 1), int64], %at: Tensor[(E), int64], %value: Tensor[(E), T], %x: Tensor[(N, D), T])
    -> Tensor[(R, D), T] {
  compute [r, d] { sum(k < minimum(%ptr[r + 1] - %ptr[r], E)) { %value[%ptr[r] + k] * %x[%at[%ptr[r] + k], d] } }
}

op my.moe(%x: Tensor[(L, D), T], %gate: Tensor[(E, D), T], %up: Tensor[(E, F, D), T], %down: Tensor[(E, D, F), T],
          top: int = 2) -> Tensor[(L, D), T] {
  %best = topk(nn.dense(%x, %gate), k=top);
  %share = nn.softmax(%best.0);
  %expert = %best.1;
  %hidden = nn.relu(compute [l < L, j < top, f < F] { sum(d < D) { %x[l, d] * %up[%expert[l, j], f, d] } });
  compute [l, d] { sum(j < top, f < F) { %share[l, j] * %hidden[l, j, f] * %down[%expert[l, j], d, f] } }
}
"""

Call = Callable[[], Tensor]


@dataclass
class Case:
    ours: Call
    forms: dict[str, Call]
    """The first gives the reference."""


def compiled(op: str, inputs: dict[str, Tensor], weights: dict[str, Tensor] | None = None, **attributes: int) -> Call:
    operands = inputs | (weights or {})
    types = {name: f"Tensor[{tuple(x.shape)}, {str(x.dtype).removeprefix('torch.')}]" for name, x in operands.items()}
    signature = ", ".join(f"%{name}: {each}" for name, each in types.items())
    arguments = ", ".join([*(f"%{name}" for name in operands), *(f"{key}={n}" for key, n in attributes.items())])
    module = irc.parse(f"{DEFINITIONS}\ndef @main({signature}) {{ {op}({arguments}) }}")
    return partial(irc.compile(module, params=weights or {}, threads=THREADS), *inputs.values())


def segment_sum(rows: int, width: int, segments: int) -> Case:
    x, ids = torch.randn(rows, width), torch.randint(segments, (rows,))
    wide = ids[:, None].expand(rows, width)
    forms = {
        "index_add_": lambda: torch.zeros(segments, width).index_add_(0, ids, x),
        "scatter_add_": lambda: torch.zeros(segments, width).scatter_add_(0, wide, x),
    }
    return Case(compiled("my.segment_sum", {"x": x, "ids": ids}, segments=segments), forms)


def count(size: int, bins: int) -> Case:
    ids, ones = torch.randint(bins, (size,)), torch.ones(size, dtype=torch.int64)
    forms = {
        "bincount": lambda: torch.bincount(ids, minlength=bins),
        "scatter_add_": lambda: torch.zeros(bins, dtype=torch.int64).scatter_add_(0, ids, ones),
    }
    return Case(compiled("my.count", {"ids": ids}, bins=bins), forms)


def histogram(size: int, bins: int) -> Case:
    x = torch.rand(size)
    forms = {
        "histc": lambda: torch.histc(x, bins, 0, 1),
        "bincount": lambda: torch.bincount((x * bins).long(), minlength=bins),
    }
    return Case(compiled("my.histogram", {"x": x}, bins=bins), forms)


def row_starts(rows: int, entries: int) -> Tensor:
    return torch.cat([torch.tensor([0]), torch.randint(entries, (rows - 1,)).sort()[0], torch.tensor([entries])])


def row_sums(rows: int, entries: int, width: int) -> Case:
    starts, x, each = row_starts(rows, entries), torch.randn(entries, width), torch.arange(entries)
    matrix = torch.sparse_csr_tensor(starts, each, torch.ones(entries), (rows, entries))
    forms = {
        "embedding_bag": lambda: functional.embedding_bag(each, x, starts, mode="sum", include_last_offset=True),
        "segment_reduce": lambda: torch.segment_reduce(x, "sum", offsets=starts),
        "sparse CSR": lambda: matrix @ x,
    }
    return Case(compiled("my.row_sums", {"ptr": starts, "x": x}), forms)


def csr_matmul(rows: int, entries: int, width: int) -> Case:
    starts, at = row_starts(rows, entries), torch.randint(rows, (entries,))
    value, x = torch.randn(entries), torch.randn(rows, width)
    matrix = torch.sparse_csr_tensor(starts, at, value, (rows, rows))
    bag = partial(functional.embedding_bag, mode="sum", per_sample_weights=value, include_last_offset=True)
    forms = {"embedding_bag": lambda: bag(at, x, starts), "sparse CSR": lambda: matrix @ x}
    if width == 1:
        forms["sparse CSR mv"] = lambda: torch.mv(matrix, x[:, 0])[:, None]
    return Case(compiled("my.csr_matmul", {"ptr": starts, "at": at, "value": value, "x": x}), forms)


def moe(tokens: int, width: int, hidden: int, experts: int, top: int, is_constant: bool) -> Case:
    x, gate = torch.randn(tokens, width), torch.randn(experts, width) / width**0.5
    up, down = torch.randn(experts, hidden, width) / width**0.5, torch.randn(experts, width, hidden) / hidden**0.5

    def routed(through: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        scores, picks = (x @ gate.T).topk(top)
        order = picks.flatten().argsort()
        results = through(x[order // top], picks.flatten().bincount(minlength=experts))
        return torch.zeros_like(x).index_add_(0, order // top, results.mul_(scores.softmax(-1).flatten()[order, None]))

    def in_a_loop(rows: Tensor, counts: Tensor) -> Tensor:
        groups = enumerate(rows.split(counts.tolist()))
        return torch.cat([(group @ up[e].T).relu_() @ down[e].T for e, group in groups if len(group)])

    def grouped(rows: Tensor, counts: Tensor) -> Tensor:
        product = partial(functional.grouped_mm, offs=counts.cumsum(0, dtype=torch.int32))
        return product(product(rows, up.mT).relu_(), down.mT)

    weights = {"gate": gate, "up": up, "down": down}
    operands = ({"x": x}, weights) if is_constant else ({"x": x} | weights, {})
    forms: dict[str, Call] = {"mm for each expert": lambda: routed(in_a_loop), "grouped_mm": lambda: routed(grouped)}
    return Case(compiled("my.moe", *operands, top=top), forms)


def recipes() -> dict[str, Callable[[], Case]]:
    found: dict[str, Callable[[], Case]] = {}
    for rows, width, segments in [(100_000, 64, 10_000), (20_000, 256, 64), (5000, 32, 500), (1_000_000, 1, 5000)]:
        found[f"segment sum {rows}x{width} to {segments}"] = partial(segment_sum, rows, width, segments)
    for size, bins in [(1_000_000, 256), (1_000_000, 100_000), (20_000, 64)]:
        found[f"count {size} in {bins}"] = partial(count, size, bins)
    for size, bins in [(1_000_000, 256), (50_000, 2048)]:
        found[f"histogram {size} in {bins}"] = partial(histogram, size, bins)
    for rows, entries, width in [(10_000, 100_000, 64), (512, 20_000, 128)]:
        found[f"CSR sums {entries}x{width} to {rows}"] = partial(row_sums, rows, entries, width)
    for rows, entries, width in [(10_000, 160_000, 64), (2708, 10_556, 16), (20_000, 1_000_000, 1)]:
        found[f"CSR product, {entries} entries, {rows}x{width}"] = partial(csr_matmul, rows, entries, width)
    for shape in [(512, 512, 1024, 8, 2), (256, 256, 512, 8, 2), (128, 512, 256, 64, 6), (16, 512, 1024, 8, 2)]:
        name = "moe {}x{} by {}, {} experts, top {}".format(*shape)
        found[name] = partial(moe, *shape, is_constant=True)
        found[f"{name}, weights as inputs"] = partial(moe, *shape, is_constant=False)
    return found


def row(name: str, case: Case) -> list[str]:
    want = next(iter(case.forms.values()))().double()
    is_right = (case.ours() - want).norm() <= TOLERANCE * want.norm()
    times = median_milliseconds({"irc": case.ours} | case.forms, seconds=0.08)
    ours, best = times.pop("irc"), min(times, key=times.__getitem__)
    speed_up = f"{times[best] / ours:.2f}x" if is_right else "wrong"
    return [name, report.number(1e3 * ours), report.number(1e3 * times[best]), best, speed_up]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", metavar="REGEX", help="runs only the cases whose name matches")
    only = parser.parse_args().only
    warnings.filterwarnings("ignore", "Sparse")
    torch.manual_seed(0)
    torch.set_num_threads(THREADS)
    rows = [row(name, make()) for name, make in recipes().items() if re.search(only or "", name)]
    text = f"Median microseconds a call, threads: {THREADS}, torch {torch.__version__}.\n\n"
    text += report.table(["case", "irc", "PyTorch", "its best form", "speed-up"], rows)
    print(text)
    if not only:
        report.publish("ragged", text)


if __name__ == "__main__":
    main()
