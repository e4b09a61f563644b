"""Checks the format and runs the linters: clang-format, clang-tidy, ruff and mypy. Every warning is an error.

    python3 tools/lint.py [FILE...]

With no files it checks all that git knows. clang-tidy needs a configured build/. A C++ file that has passed is not
checked again until it, a header that it includes, its flags or the checks change, in any checkout.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "tools" / "python" / "irc_compiler"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "irc" / "lint"
PYTHON_TOOLS = ["ruff==0.8.6", "mypy==1.14.1"]
JOBS = 2
# clang-tidy spends most of its time in the standard headers, so files are checked together where they can be.
BATCH = 8


@dataclass(frozen=True)
class Unit:
    """A C++ source, with the flags that the build compiles it with."""

    path: Path
    flags: tuple[str, ...]


def capture(*command: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=ROOT, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def passes(*command: str | Path) -> bool:
    done = capture(*command)
    if done.returncode:
        print(done.stdout, flush=True)
    return done.returncode == 0


def units_of(files: Sequence[Path]) -> list[Unit]:
    flags = {}
    for entry in json.loads((ROOT / "build" / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        flags[Path(entry["file"]).resolve()] = tuple(words[1 : words.index("-o")])
    sources = [path for path in files if path.suffix == ".cpp"]
    for path in sources:
        if path not in flags:
            print(f"note: {path.relative_to(ROOT)} is not part of this build, so clang-tidy leaves it out")
    return [Unit(path, flags[path]) for path in sources if path in flags]


def stamp_of(unit: Unit, checks: str) -> Path:
    """The file whose presence says that `unit` has passed `checks`."""
    rule = capture("clang++-19", *unit.flags, "-MM", unit.path).stdout
    words = shlex.split(rule.replace("\\\n", ""))[1:]
    digest = hashlib.sha256(" ".join([checks, *unit.flags, *words]).replace(str(ROOT), "").encode())
    for word in words:
        if Path(word).is_file():
            digest.update(Path(word).read_bytes())
    return CACHE / "passed" / digest.hexdigest()


def tidy_together(units: Sequence[Unit], stamps: dict[Unit, Path]) -> bool:
    flags = units[0].flags
    with tempfile.NamedTemporaryFile("w", suffix=".cpp") as joined:
        joined.writelines(f'#include "{unit.path}"  // NOLINT(bugprone-suspicious-include)\n' for unit in units)
        joined.flush()
        source = joined.name if len(units) > 1 else units[0].path
        # Two files may each have a private helper of one name.
        if len(units) > 1 and capture("clang++-19", *flags, "-fsyntax-only", source).returncode:
            half = len(units) // 2
            return tidy_together(units[:half], stamps) & tidy_together(units[half:], stamps)
        if not passes("clang-tidy-19", "--quiet", "--config-file=.clang-tidy", source, "--", *flags):
            return False
    for unit in units:
        stamps[unit].touch()
    return True


def tidy(files: Sequence[Path]) -> bool:
    checks = capture("clang-tidy-19", "--version").stdout.splitlines()[0] + (ROOT / ".clang-tidy").read_text()
    units = units_of(files)
    (CACHE / "passed").mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(JOBS) as pool:
        stamps = dict(zip(units, pool.map(lambda unit: stamp_of(unit, checks), units), strict=True))
        groups = defaultdict(list)
        for unit in units:
            if not stamps[unit].exists():
                groups[unit.path.parent, unit.flags].append(unit)
        batches = [group[at : at + BATCH] for group in groups.values() for at in range(0, len(group), BATCH)]
        print(f"clang-tidy: {sum(map(len, batches))} of {len(units)} files have changed", flush=True)
        return all(list(pool.map(lambda batch: tidy_together(batch, stamps), batches)))


def lint_python(files: Sequence[Path]) -> bool:
    environment = CACHE / "-".join(PYTHON_TOOLS).replace("==", "")
    python, ready = environment / "bin" / "python", environment / "ready"
    if not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", environment], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PYTHON_TOOLS], check=True)
        ready.touch()
    results = [passes(python, "-m", "ruff", "check", *files), passes(python, "-m", "ruff", "format", "--diff", *files)]
    if any(path.is_relative_to(PACKAGE) for path in files):
        results.append(passes(python, "-m", "mypy", PACKAGE))
    # Each folder of scripts is a program of its own, whose modules may share names with another's.
    scripts = [path for path in files if not path.is_relative_to(PACKAGE) and not path.is_relative_to(ROOT / "tests")]
    for folder in sorted({path.parent for path in scripts}):
        program = [path for path in scripts if path.parent == folder]
        results.append(passes(python, "-m", "mypy", "--scripts-are-modules", *program))
    return all(results)


def main(names: Sequence[str]) -> int:
    files = [Path(name).resolve() for name in names]
    if not files:
        listed = subprocess.check_output(["git", "ls-files", "-z", "-co", "--exclude-standard"], cwd=ROOT, text=True)
        files = [ROOT / name for name in sorted(listed.split("\0")) if (ROOT / name).is_file()]
    cpp = [path for path in files if path.suffix in (".cpp", ".h", ".c")]
    python = [path for path in files if path.suffix in (".py", ".pyi")]
    results = []
    if cpp:
        results += [passes("clang-format-19", "--dry-run", "--Werror", *cpp), tidy(cpp)]
    if python:
        results.append(lint_python(python))
    print("lint: passed" if all(results) else "lint: failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
