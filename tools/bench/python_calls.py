"""Times a call of a tiny kernel by each route from Python, beside the same call in C++.

    PYTHONPATH=build/python python tools/bench/python_calls.py

Needs torch. The table in docs/performance.md is rewritten.
"""

import json
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from typing import Any

import irc_compiler as irc
import report
import torch

OPERATOR = "op my.axpy(%x: Tensor[S, T], %y: Tensor[S, T], a: float = 1f) -> Tensor[S, T] { %x * a + %y }"
MAIN = "def @main(%x: Tensor[(64), float32], %y: Tensor[(64), float32]) { my.axpy(%x, %y, a=2f) }"


def microseconds(call: Callable[[], Any], calls: int = 2000) -> float:
    call()
    return sorted(timeit.repeat(call, number=calls, repeat=9))[4] / calls * 1e6


def microseconds_in_cpp() -> float:
    with tempfile.NamedTemporaryFile("w", suffix=".relay") as file:
        print(OPERATOR, MAIN, file=file, flush=True)
        printed = subprocess.check_output([sys.executable, "-m", "irc_compiler", "bench", file.name, "--json"])
    return float(json.loads(printed)["median_us"])


@torch.no_grad()
def main() -> None:
    axpy = irc.define(OPERATOR)["my.axpy"]
    model = irc.compile(irc.parse(MAIN))
    array, tensor = torch.ones(64).numpy(), torch.ones(64)
    compiled = torch.compile(lambda x, y: axpy(x, y, a=2.0), backend="irc")
    routes: dict[str, Callable[[], Any]] = {
        "A model, on NumPy arrays": lambda: model(array, array),
        "A model, on torch tensors": lambda: model(tensor, tensor),
        "An operator, on NumPy arrays": lambda: axpy(array, array, a=2.0),
        "An operator, through `torch.ops.irc`": lambda: axpy(tensor, tensor, a=2.0),
        "`torch.compile`, with Dynamo's guards": lambda: compiled(tensor, tensor),
    }
    times = {"C++, into its own memory": microseconds_in_cpp()} | {
        name: microseconds(each) for name, each in routes.items()
    }
    text = report.table(["call", "microseconds"], [[name, report.number(time)] for name, time in times.items()])
    print(text)
    report.publish("python calls", text)


if __name__ == "__main__":
    main()
