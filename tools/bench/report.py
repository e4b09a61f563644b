"""Markdown tables, and their place in docs/performance.md."""

import platform
import re
import statistics
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from measure import Row, Timing
from options import PEERS, ROOT

PAGE = ROOT / "docs" / "performance.md"
WORST_ROWS = 10


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def time_cell(timing: Timing) -> str:
    if not timing.failure:
        return number(timing.median_us)
    return "wrong" if timing.failure.startswith("wrong") else "failed"


def table(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *lines, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    text = ""
    for first, *rest in (header, rule, *lines):
        cells = [first.ljust(widths[0]), *(cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))]
        text += f"| {' | '.join(cells)} |\n"
    return text


def comparison(rows: Sequence[Row], peers: Sequence[str]) -> str:
    header = ["case", "irc", *(PEERS[name] for name in peers), "speed-up", "limit", "of limit", "kernels", "compile ms"]
    lines = []
    for row in rows:
        own = row.timings["irc"]
        cells = [row.case.name, *(time_cell(row.timings[who]) for who in ("irc", *peers))]
        cells.append(f"{row.speed_up(peers):.2f}x" if row.speed_up(peers) else "")
        known = row.limit_us and not own.failure
        cells += [number(row.limit_us), f"{row.limit_us / own.median_us:.0%}"] if known else ["", ""]
        lines.append(cells + (["", ""] if own.failure else [str(own.kernels), f"{own.compile_ms:.0f}"]))
    return table(header, lines)


def summary(speed_ups: Sequence[float]) -> str:
    return (
        f"Of {len(speed_ups)} cases, {sum(each >= 1 for each in speed_ups)} are at least as fast as the peer. "
        f"The speed-ups have a geometric mean of {statistics.geometric_mean(speed_ups):.2f}x and a median of "
        f"{statistics.median(speed_ups):.2f}x. These are the lowest:\n\n"
    )


def sweep(rows: Sequence[Row], peers: Sequence[str]) -> str:
    """A summary and the worst rows, of which failures come first."""
    worst = sorted(rows, key=lambda row: row.speed_up(peers) or 0)[:WORST_ROWS]
    return summary([each for row in rows if (each := row.speed_up(peers))]) + comparison(worst, peers)


def version_of(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "(not installed)"


def conditions(threads: int, peers: Sequence[str], peak_gflops: float, copy_gbs: float) -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = ", ".join(f"{name} {version_of(name)}" for name in peers)
    return (
        f"Median microseconds a call, threads: {threads}. {found[1] if found else platform.machine()}: "
        f"{peak_gflops:.0f} GFLOP/s in float32, and a 64 MB copy at {copy_gbs:.1f} GB/s. Peers: {versions}.\n"
    )


def publish(suite: str, text: str) -> None:
    start, end = f"<!-- bench: {suite} -->\n", f"<!-- end of bench: {suite} -->"
    before, found, rest = PAGE.read_text().partition(start)
    if not found or end not in rest:
        raise SystemExit(f"error: {PAGE} lacks the lines {start.strip()} and {end}")
    PAGE.write_text(before + start + text + rest[rest.index(end) :])
