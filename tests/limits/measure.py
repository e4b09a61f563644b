"""Runs irc on the models of inputs.py, with 2 GB of address space.

python3 tests/limits/measure.py refusals build/bin/irc    fails unless each excessive model gets its diagnostic
python3 tests/limits/measure.py growth build/bin/irc      prints each large model's cost, and that at ten times its size
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from inputs import EXCESSIVE, LARGE, Model

MEMORY_KIB = 2_000_000_000 // 1024


@dataclass
class Run:
    status: int
    errors: str
    seconds: float
    megabytes: float


def write(make: Callable[[], Model], folder: Path) -> None:
    model = make()
    if isinstance(model, str):
        (folder / "model.relay").write_text(model)
    else:
        (folder / "model.onnx").write_bytes(model)


def run(command: list[str], make: Callable[[], Model]) -> Run:
    """The time is CPU time, and the memory is the peak."""
    with tempfile.TemporaryDirectory() as folder:
        # In another process, because a child's peak starts at its parent's.
        writer = multiprocessing.get_context("fork").Process(target=write, args=(make, Path(folder)))
        writer.start()
        writer.join()
        (name,) = os.listdir(folder)
        shell = ["bash", "-c", f'ulimit -v {MEMORY_KIB} && exec "$@"', "bash"]
        with subprocess.Popen(
            [*shell, *command, name], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            assert process.stderr is not None
            errors = process.stderr.read()
            _, status, usage = os.wait4(process.pid, 0)
    return Run(os.waitstatus_to_exitcode(status), errors, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def refusals(irc: str) -> bool:
    passed = True
    for name, (message, make) in EXCESSIVE.items():
        result = run([irc, "check"], make)
        first = result.errors.partition("\n")[0]
        print(f"{name:36}{result.seconds:6.2f} s {result.megabytes:5.0f} MB  {first[:140]}", flush=True)
        # After the file's name comes a line, or the name of a node.
        located = first.startswith(("model.relay:", "model.onnx:")) and not first.split(":")[1].startswith(" ")
        if result.status != 1 or not located or message not in first:
            print(f"FAILED: expected status 1, a place and '{message}', but got {result.status}:\n{result.errors}")
            passed = False
    return passed


def growth(command: list[str], scale: float) -> bool:
    passed = True
    print("| Model | Size | Time | Memory | Time at 10 times the size | Memory |\n|---|---:|---:|---:|---:|---:|")
    for name, (usual, make) in LARGE.items():
        size = round(usual * scale)
        runs = [run(command, partial(make, count)) for count in (size, 10 * size)]
        cells = [
            f"{r.seconds:.2f} s | {r.megabytes:.0f} MB" if r.status == 0 else f"{r.errors[:140]!r} |" for r in runs
        ]
        print(f"| {name} | {size:,} | {' | '.join(cells)} |", flush=True)
        passed = passed and all(r.status == 0 for r in runs)
    return passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["refusals", "growth"])
    parser.add_argument("irc", type=os.path.abspath)
    parser.add_argument("--command", default="opt", help="for growth: irc's arguments before the file")
    parser.add_argument("--scale", type=float, default=1, help="for growth: a factor on every size")
    args = parser.parse_args()
    if args.what == "refusals":
        sys.exit(0 if refusals(args.irc) else 1)
    sys.exit(0 if growth([args.irc, *args.command.split()], args.scale) else 1)
