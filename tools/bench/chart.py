"""The chart of the models' speed-ups, beside docs/performance.md."""

from collections.abc import Sequence
from pathlib import Path

from measure import Row


def draw(rows: Sequence[Row], peers: Sequence[str], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    shown = sorted((row for row in rows if row.speed_up(peers)), key=lambda row: row.speed_up(peers))
    # Text stays text, and the same figures give the same file.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "irc", "font.size": 9}):
        figure = Figure(figsize=(7, 0.8 + 0.22 * len(shown)), layout="constrained")
        axes = figure.subplots()
        bars = axes.barh([row.case.name for row in shown], [row.speed_up(peers) for row in shown], color="#3b6ea5")
        axes.bar_label(bars, fmt="%.2fx", padding=3)
        axes.axvline(1, color="#555555", linewidth=0.8)
        axes.set_xlabel("the best peer's time over irc's")
        axes.margins(x=0.08, y=0.01)
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(path, metadata={"Date": None})
