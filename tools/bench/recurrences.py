"""Times the operators of examples/recurrences.relay beside loops in PyTorch, eager and under Inductor.

    PYTHONPATH=build/python python tools/bench/recurrences.py [--only REGEX]

Needs torch. Inductor compiles a run of steps, since it would unroll a whole sequence. Without --only, the table in
docs/performance.md is rewritten.
"""

import argparse
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import irc_compiler as irc
import report
import torch
from torch import Tensor
from torch_models import THREADS, TOLERANCE, median_milliseconds

DEFINITIONS = Path(__file__).parents[2] / "examples" / "recurrences.relay"
RUN = 16
#: Takes the state and some steps of the operands, and gives the next state and the results of those steps.
Steps = Callable[..., tuple[Tensor, Tensor]]


def scan_steps(h: Tensor, a: Tensor, x: Tensor, dt: Tensor, b: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    results = []
    for x_t, dt_t, b_t, c_t in zip(x, dt, b, c, strict=True):
        h = torch.exp(dt_t[:, None] * a) * h + (dt_t * x_t)[:, None] * b_t
        results.append((h * c_t).sum(1))
    return h, torch.stack(results)


def scan(steps: Steps, x: Tensor, dt: Tensor, a: Tensor, b: Tensor, c: Tensor) -> Tensor:
    h, results = torch.zeros_like(a, requires_grad=a.requires_grad), []
    for run in zip(x.split(RUN), dt.split(RUN), b.split(RUN), c.split(RUN), strict=True):
        h, y = steps(h, a, *run)
        results.append(y)
    return torch.cat(results)


def scan_operands(length: int, width: int, states: int) -> list[Tensor]:
    vectors = [torch.randn(length, states) for _ in "bc"]
    return [torch.randn(length, width), torch.rand(length, width), -torch.rand(width, states), *vectors]


def attention_steps(memory: Tensor, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """In the chunked form, which is PyTorch's fastest: matrix products within a run."""
    return memory + k.mT @ v, q @ memory + (q @ k.mT).tril() @ v


def attention(steps: Steps, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    memory, results = torch.zeros(len(q), k.shape[2], v.shape[2], requires_grad=q.requires_grad), []
    for run in zip(*(each.split(4 * RUN, 1) for each in (q, k, v)), strict=True):
        memory, y = steps(memory, *run)
        results.append(y)
    return torch.cat(results, 1)


def attention_operands(*shape: int) -> list[Tensor]:
    return [torch.randn(shape) for _ in "qkv"]


def both_passes(forward: Callable[..., Tensor], operands: list[Tensor]) -> list[Tensor]:
    result = forward(*operands)
    return [result, *(torch.autograd.grad(result, operands, result.detach()) if result.requires_grad else ())]


def row(name: str, contenders: dict[str, Callable[..., Tensor]], operands: list[Tensor]) -> list[str]:
    calls = {who: partial(both_passes, forward, operands) for who, forward in contenders.items()}
    pairs = zip(calls["irc"](), calls["eager"](), strict=True)
    error = max(((got - want).norm() / want.norm()).item() for got, want in pairs)
    calls["Inductor"]()
    times = median_milliseconds(dict(calls))
    speed_ups = [f"{times[peer] / times['irc']:.2f}x" for peer in ("eager", "Inductor")]
    return [name, *map(report.number, times.values()), *speed_ups, f"{error:.0e}" if error <= TOLERANCE else "wrong"]


def rows(only: str) -> Iterator[list[str]]:
    cases: list[tuple[str, Callable[..., Tensor], Steps, Callable[..., list[Tensor]], tuple[int, ...]]] = [
        ("my.selective_scan", scan, scan_steps, scan_operands, (1024, 768, 16)),
        ("my.selective_scan", scan, scan_steps, scan_operands, (80, 200, 4)),
        ("my.linear_attention", attention, attention_steps, attention_operands, (8, 1024, 64)),
    ]
    for operator, loop, steps, operands, sizes in cases:
        for trains in (False, True):
            name = f"{operator} {'x'.join(map(str, sizes))}{', with gradients' if trains else ''}"
            if not re.search(only, name):
                continue
            torch.manual_seed(0)
            contenders: dict[str, Callable[..., Tensor]] = {
                "irc": irc.ops[operator],
                "eager": partial(loop, steps),
                "Inductor": partial(loop, torch.compile(steps, dynamic=False)),
            }
            yield row(name, contenders, [each.requires_grad_(trains) for each in operands(*sizes)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", metavar="REGEX", default="", help="runs only the cases whose name matches")
    only = parser.parse_args().only
    torch.set_num_threads(THREADS)
    irc.define(DEFINITIONS)
    text = f"Median milliseconds, threads: {THREADS}, torch {torch.__version__}.\n\n"
    text += report.table(["case", "irc", "eager", "Inductor", "over eager", "over Inductor", "error"], list(rows(only)))
    print(text)
    if not only:
        report.publish("recurrences", text)


if __name__ == "__main__":
    main()
