"""Runs irc, the peers and the machine's own limits, one process at a time, and checks the answers."""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import numpy as np
from cases import Case

HERE = Path(__file__).resolve().parent
TIMEOUT_SECONDS = 300


@dataclass
class Timing:
    median_us: float = float("inf")
    p90_us: float = 0
    compile_ms: float = 0
    kernels: int = 0
    peak_bytes: int = 0
    """The most memory that its process held."""
    failure: str = ""
    """Why the time does not count: the run failed, or its answer is wrong."""


@dataclass
class Row:
    case: Case
    timings: dict[str, Timing] = field(default_factory=dict)
    """By "irc" or a peer's name."""
    limit_us: float = 0

    def keep_best(self, who: str, timing: Timing) -> None:
        earlier = self.timings.get(who)
        if not earlier or timing.failure or (not earlier.failure and timing.median_us < earlier.median_us):
            self.timings[who] = timing

    def speed_up(self, peers: Sequence[str]) -> float:
        """Over the best peer; 0 if irc or all of them failed."""
        best = min((self.timings[name].median_us for name in peers if not self.timings[name].failure), default=0)
        return 0 if self.timings["irc"].failure else best / self.timings["irc"].median_us


def relative_error(got_file: Path, want_file: Path) -> float:
    """The worst `norm(got - want) / norm(want)` of the outputs; infinite if their names, shapes or NaNs differ."""
    got, want = np.load(got_file), np.load(want_file)
    if sorted(got.files) != sorted(want.files):
        return float("inf")
    worst = 0.0
    for name in want.files:
        a, b = got[name].astype("float64"), want[name].astype("float64")
        finite = np.isfinite(b)
        if a.shape != b.shape or not np.array_equal(a[~finite], b[~finite], True) or not np.isfinite(a[finite]).all():
            return float("inf")
        worst = max(worst, float(np.linalg.norm(a[finite] - b[finite]) / (np.linalg.norm(b[finite]) or 1)))
    return worst


@contextmanager
def busy_cpus() -> Iterator[None]:
    """Keeps every CPU that the benchmark uses busy with other work."""
    spin = "import os\nparent = os.getppid()\nprint(flush=True)\nwhile os.getppid() == parent: sum(range(99999))"
    spinners = []
    try:
        for cpu in os.sched_getaffinity(0):
            spinners.append(subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE))
            os.sched_setaffinity(spinners[-1].pid, {cpu})
        for spinner in spinners:
            assert spinner.stdout
            spinner.stdout.readline()
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


class Bench:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.args, self.folder = args, folder
        self.limits = folder / "machine-limits"
        compiler = shutil.which("clang++-19") or "c++"
        flags = ["-std=c++20", "-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
        subprocess.run([compiler, *flags, HERE / "MachineLimits.cpp", "-o", self.limits], check=True)
        self.peak_gflops = self.limit("peak")[0]

    def limit(self, kind: str, *sizes: int) -> list[float]:
        command = [str(word) for word in (self.limits, self.args.threads, kind, *sizes)]
        return [float(word) for word in subprocess.check_output(command).split()]

    def outputs(self, model: Path, who: str) -> Path:
        return self.folder / f"{model.stem}.{who}.npz"

    def irc(self, case: Case, seconds: float, threads: int) -> Timing:
        command = [self.args.irc, "bench", case.model, "--json", "--inputs", case.inputs]
        command += ["-o", self.outputs(case.model, "irc"), "--threads", str(threads), "--seconds", str(seconds)]
        command += ["--params", case.params] if case.params else []
        command += shlex.split(self.args.irc_args)
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            return Timing(failure=f"no result within {TIMEOUT_SECONDS} s")
        if done.returncode:
            return Timing(failure=f"exit status {done.returncode}: {done.stderr.strip()}")
        report = json.loads(done.stdout)
        return Timing(*(report[key] for key in ("median_us", "p90_us", "compile_ms", "kernels", "peak_bytes")))

    def peer(self, name: str, cases: list[Case], seconds: float) -> list[Timing]:
        command = [sys.executable, str(HERE / "peer.py"), name, str(self.args.threads), str(seconds)]
        for case in {case.onnx: case for case in cases}.values():
            command += map(str, (case.onnx, case.inputs, self.outputs(case.onnx, name)))
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, env=os.environ | {"JAX_PLATFORMS": "cpu"})
        results = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        timings = {result.pop("model"): result for result in results}
        lost = {"failure": f"its process ended with status {done.returncode}"}
        return [Timing(**timings.get(str(case.onnx), lost)) for case in cases]

    def check(self, row: Row) -> Path | None:
        """Marks the wrong answers, and gives the file of the right one."""
        case = row.case
        files = {who: self.outputs(case.model if who == "irc" else case.onnx, who) for who in row.timings}
        ran = [who for who, timing in row.timings.items() if not timing.failure]
        reference = case.expected or next((files[who] for who in ran if who != "irc"), None)
        for who in ran:
            if not reference:
                row.timings[who].failure = "no peer ran, so there is nothing to check the answer against"
            elif (error := relative_error(files[who], reference)) > (self.args.tolerance or case.tolerance):
                row.timings[who].failure = f"wrong answer: the relative error is {error:.2g}"
        return reference

    def run(self, cases: list[Case], peers: list[str], seconds: float, in_turn: bool) -> list[Row]:
        """With `in_turn` each case gets new processes, and all contenders run it before the next case."""
        rows = [Row(case) for case in cases]
        for _ in range(self.args.rounds):
            print(f"timing irc, {', '.join(peers)} on {len(cases)} cases", file=sys.stderr, flush=True)
            batches = [list(group) for _, group in groupby(rows, lambda row: row.case.onnx if in_turn else None)]
            for batch in batches:
                for row in batch:
                    row.keep_best("irc", self.irc(row.case, seconds, self.args.threads))
                for name in peers:
                    for row, timing in zip(batch, self.peer(name, [row.case for row in batch], seconds), strict=True):
                        row.keep_best(name, timing)
        # A copy reads and writes each of its bytes, so half of a case's bytes make the same traffic.
        sizes = []
        for row in rows:
            files = filter(None, (row.case.inputs, row.case.params, self.check(row)))
            sizes.append(sum(array.nbytes for file in files for array in np.load(file).values()) // 2)
        copies = dict(zip(sorted({*sizes}), self.limit("copy", *sorted({*sizes})), strict=True))
        for row, size in zip(rows, sizes, strict=True):
            row.limit_us = max(copies[size], row.case.operations / self.peak_gflops / 1e3)
        return rows
