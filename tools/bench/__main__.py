"""Times irc beside its peers, and rewrites the tables in docs/performance.md: python3 tools/bench --help"""

import os
import subprocess
import sys
from pathlib import Path

import options

# OpenVINO's only dependency beside these is its telemetry, which is left out.
PACKAGES = ["numpy", "onnx", "onnxruntime", "jax", "matplotlib", "packaging"]
WITHOUT_DEPENDENCIES = ["openvino"]


def own_environment() -> Path:
    folder = options.ROOT / ".venv-bench"
    python, ready = folder / "bin" / "python", folder / "ready"
    if not ready.exists():
        print(f"installing the peers into {folder}", flush=True)
        if subprocess.run([sys.executable, "-m", "venv", "--clear", folder]).returncode:
            sys.exit("error: cannot make a virtual environment; run: tools/setup.sh install python3-venv")
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PACKAGES], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-deps", *WITHOUT_DEPENDENCIES], check=True)
        ready.touch()
    return python


def main() -> None:
    python = str(options.parse().python or own_environment())
    os.execvp(python, [python, str(Path(__file__).with_name("suites.py")), *sys.argv[1:]])


main()
