"""Runs the suites. `__main__` starts this file in the Python that has the peers."""

import argparse
import os
import re
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import indexing
import layers
import operators
import options
import report
import seeds
import user_ops
from cases import Case, Graph, Recipes, model_cases, operations_of, tolerance_of
from measure import Bench, Row, busy_cpus

COPY_BYTES = 64_000_000


@dataclass(frozen=True)
class Suite:
    recipes: Callable[[], Recipes] | None
    """With none, the cases are the files in --models."""
    peers: list[str]
    seconds: float
    is_sweep: bool = False
    """The page then gets only a summary and the worst rows."""


SUITES = {
    "seeds": Suite(seeds.recipes, ["onnxruntime", "openvino", "jax"], 0.5),
    "operators": Suite(operators.recipes, ["onnxruntime"], 0.1, is_sweep=True),
    "layers": Suite(layers.recipes, ["onnxruntime"], 0.25, is_sweep=True),
    "indexing": Suite(indexing.recipes, ["onnxruntime"], 0.25),
    "user-ops": Suite(user_ops.recipes, ["onnxruntime"], 0.5),
    "models": Suite(None, ["onnxruntime", "openvino"], 0.5),
}


def cases_of(suite: Suite, args: argparse.Namespace, folder: Path) -> list[Case]:
    wanted = re.compile(args.only or "").search
    if not suite.recipes:
        cases = [case for case in model_cases(args.models) if wanted(case.name)]
        for case in cases:
            case.tolerance, case.operations = tolerance_of(case.onnx), operations_of(case)
        return cases
    cases = []
    for name, recipe in suite.recipes().items():
        if wanted(name):
            graph = Graph()
            recipe(graph)
            cases.append(graph.save(name, folder))
    return cases


def busy_table(bench: Bench, cases: list[Case], seconds: float) -> str:
    alone = [bench.irc(case, seconds, 1) for case in cases]
    with busy_cpus():
        busy = [bench.irc(case, seconds, bench.args.threads) for case in cases]
    lines = []
    for case, one, shared in zip(cases, alone, busy, strict=True):
        ratio = "" if one.failure or shared.failure else f"{shared.median_us / one.median_us:.2f}x"
        lines.append([case.name, report.time_cell(one), report.time_cell(shared), report.number(shared.p90_us), ratio])
    header = ["case", "idle, one thread", "busy", "busy, 90th percentile", "busy / idle"]
    return "\nWith another process spinning on each CPU:\n\n" + report.table(header, lines)


def resources_table(bench: Bench, rows: list[Row], peers: list[str], seconds: float) -> str:
    lines = []
    for row in rows:
        one = min((bench.irc(row.case, seconds, 1) for _ in range(bench.args.rounds)), key=lambda each: each.median_us)
        own = row.timings["irc"]
        scaling = "" if one.failure or own.failure else f"{one.median_us / own.median_us:.2f}x"
        memory = [f"{row.timings[who].peak_bytes / 1e6:.0f}" for who in ("irc", *peers)]
        lines.append([row.case.name, report.time_cell(one), scaling, *memory])
    header = [
        "case",
        "irc, one thread",
        "gain from threads",
        "irc MB",
        *(f"{options.PEERS[name]} MB" for name in peers),
    ]
    return "\nThreads, and each process's peak memory, compiling included:\n\n" + report.table(header, lines)


def run_suite(name: str, bench: Bench) -> bool:
    """Whether irc ran every case and was right."""
    suite, args = SUITES[name], bench.args
    cases = cases_of(suite, args, bench.folder)
    if not cases:
        print(f"{name}: no cases", file=sys.stderr)
        return bool(args.only)
    peers, seconds = args.peers or suite.peers, suite.seconds / (5 if args.quick else 1)
    rows = bench.run(cases, peers, seconds, in_turn=not suite.recipes)
    for row in rows:
        # A copy says nothing about a model whose arithmetic could not be counted.
        if not suite.recipes and not row.case.operations:
            row.limit_us = 0
    conditions = report.conditions(
        args.threads, peers, bench.peak_gflops, COPY_BYTES / bench.limit("copy", COPY_BYTES)[0] / 1e3
    )
    text = f"{conditions}\n{report.comparison(rows, peers)}"
    if not suite.recipes and not args.quick:
        text += resources_table(bench, rows, peers, seconds)
    if name == "seeds" and (busy := [case for case in cases if case.name in seeds.BUSY]):
        text += busy_table(bench, busy, seconds)

    print(f"\n## {name}\n\n{text}", flush=True)
    (bench.folder / f"{name}.md").write_text(text)
    for row in rows:
        for who, timing in row.timings.items():
            if timing.failure:
                print(f"{row.case.name}: {who}: {timing.failure[:400]}", file=sys.stderr)
    if not args.no_write:
        report.publish(name, f"{conditions}\n{report.sweep(rows, peers)}" if suite.is_sweep else text)
        if not suite.recipes:
            import chart  # Only this needs matplotlib.

            chart.draw(rows, peers, report.PAGE.with_name("models.svg"))
    return not any(row.timings["irc"].failure for row in rows)


def main() -> int:
    args = options.parse()
    # Every contender gets the same CPUs, also those that cannot be told a number of threads.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.threads])
    with tempfile.TemporaryDirectory() as scratch:
        folder = (args.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        bench = Bench(args, folder)
        results = [run_suite(name, bench) for name in args.suites]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
