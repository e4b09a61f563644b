"""Checks that each layer includes only those that docs/architecture.md lists before it, and what is installed."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MOST_PUBLIC_HEADERS = 45


def listed_layers() -> list[str]:
    section = (ROOT / "docs/architecture.md").read_text().split("## Layers")[1].split("\n## ")[0]
    return [name for row in re.findall(r"^\| (`.+?) \|", section, re.M) for name in re.findall(r"`(\w+)`", row)]


def faults_in(path: Path, root: Path, layers: list[str]) -> Iterator[str]:
    layer = path.relative_to(root).parts[0]
    if layer == "irc.h":
        layer = layers[-1]
    if layer not in layers:
        yield f"{path}: the manual lists no layer {layer}"
        return
    for name in re.findall(r'^#include "(.+)"', path.read_text(), re.M):
        used = name.removeprefix("irc/").split("/")[0] if "/" in name and not (path.parent / name).exists() else layer
        if used not in layers[: layers.index(layer) + 1] or ".." in name:
            yield f"{path}: {layer} may not include {name}"
        if root.name == "irc" and not name.startswith("irc/"):
            yield f"{path}: {name} is not installed"


def main() -> int:
    layers = listed_layers()
    roots = [ROOT / "lib", ROOT / "include/irc"]
    sources = [(path, root) for root in roots for path in root.rglob("*") if path.suffix in (".h", ".cpp")]
    faults = [fault for path, root in sources for fault in faults_in(path, root, layers)]
    public = [path for path, root in sources if root == roots[1]]
    if len(public) > MOST_PUBLIC_HEADERS:
        faults.append(f"{len(public)} headers are installed")
    faults += [f"{path}: the planner is private" for path in public if path.parent.name in ("stage", "plan")]
    print("\n".join(faults) or f"{len(sources)} files keep to {len(layers)} layers")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
