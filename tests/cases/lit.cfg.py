"""Configures LLVM's test runner, lit, which runs the `// RUN:` lines of each .relay, .stages and .test file here.

On those lines `irc`, `FileCheck`, `not`, `split-file` and the example programs are on the path, and:
  %s, %S, %t   the file, its folder, and a scratch path of its own
  %examples    the examples folder
  %plugins     the folder of the built plug-ins
  %cc, %clang  the C compiler of this build, and one that cross-compiles
  %python      a Python with NumPy, for files that say `// REQUIRES: numpy`
  %onnx        the folder of ONNX's own test data
  %status N    runs the rest of the command, and succeeds only if its exit status is N
  %snippets PAGE LANGUAGE [N]   prints the code blocks of a page of the manual, or only number N
"""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import lit.formats

# lit defines these two before it runs this file.
config: Any = globals()["config"]
params: dict[str, str] = globals()["lit_config"].params

here = Path(__file__).resolve().parent
build = Path(params["build"]).resolve()

config.name = "irc"
config.suffixes = [".relay", ".stages", ".test"]
config.excludes = ["Inputs"]
config.test_format = lit.formats.ShTest(execute_external=True)
config.test_source_root = str(here)
config.test_exec_root = str(build / "tests" / "cases")
config.environment["PATH"] = os.pathsep.join([str(build / "bin"), params["llvm_tools"], os.environ["PATH"]])
config.substitutions += [
    ("%examples", str(here.parents[1] / "examples")),
    ("%onnx", params.get("onnx_data", "")),
    ("%plugins", str(build / "lib")),
    ("%cc", params.get("cc", "cc")),
    ("%clang", params.get("clang", "clang-19")),
    ("%snippets", f"bash {here / 'snippets.sh'}"),
    ("%status", f"bash {here / 'status.sh'}"),
]
config.available_features.update(path.stem for path in (build / "lib").glob("*.so"))

if platform.machine() == "x86_64" and shutil.which("qemu-aarch64") and Path("/usr/aarch64-linux-gnu/include").exists():
    config.available_features.add("qemu")

if " avx2 " in Path("/proc/cpuinfo").read_text():
    config.available_features.add("avx2")

config.available_features.update(program for program in ("chromium", "dot", "script") if shutil.which(program))

for python in (sys.executable, "/usr/bin/python3"):
    if Path(python).exists() and subprocess.run([python, "-c", "import numpy"], capture_output=True).returncode == 0:
        config.available_features.add("numpy")
        config.substitutions.append(("%python", python))
        break
