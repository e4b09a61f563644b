"""Times an operator's forward and backward pass in PyTorch's autograd, beside eager PyTorch and Inductor.

    PYTHONPATH=build/python python tools/bench/training.py [--only REGEX]

Needs torch. The results and all gradients are checked against eager PyTorch's. Without --only, the table in
docs/performance.md is rewritten.
"""

import argparse
import re
from collections.abc import Callable
from functools import partial

import irc_compiler as irc
import report
import torch
from torch_models import THREADS, TOLERANCE, median_milliseconds
from training_cases import CASES, DEFINITIONS, Case, Tensors, as_tuple, both_passes


def steps_of(case: Case) -> dict[str, Callable[[], Tensors]]:
    torch.manual_seed(0)
    torch.compiler.reset()
    operands = case.operands(*case.sizes)
    incoming = tuple(map(torch.randn_like, as_tuple(case.reference(*operands))))
    contenders = {
        "irc": partial(irc.ops[case.operator], **case.attrs),
        "eager": case.reference,
        "Inductor": torch.compile(case.reference, dynamic=False),
    }
    return {name: partial(both_passes, forward, operands, incoming) for name, forward in contenders.items()}


def row(case: Case) -> list[str]:
    steps = steps_of(case)
    pairs = zip(steps["irc"](), steps["eager"](), strict=True)
    error = max(((got - want).norm() / want.norm()).item() for got, want in pairs)
    times = median_milliseconds(dict(steps), seconds=0.15)
    speed_ups = [f"{times[peer] / times['irc']:.2f}x" for peer in ("eager", "Inductor")]
    verdict = f"{error:.0e}" if error <= TOLERANCE else "wrong"
    return [case.name, *map(report.number, times.values()), *speed_ups, verdict]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", metavar="REGEX", help="runs only the cases whose name matches")
    only = parser.parse_args().only
    torch.set_num_threads(THREADS)
    irc.define(DEFINITIONS)
    rows = [row(case) for case in CASES if re.search(only or "", case.name)]
    text = f"Median milliseconds for both passes, threads: {THREADS}, torch {torch.__version__}.\n\n"
    text += report.table(["case", "irc", "eager", "Inductor", "over eager", "over Inductor", "error"], rows)
    print(text)
    if not only:
        report.publish("training", text)


if __name__ == "__main__":
    main()
