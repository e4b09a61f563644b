"""compare.py MODEL TOLERANCE "BUILD OPTIONS" RUNNER...: checks a built library against the interpreter."""

import subprocess
import sys
from pathlib import Path

import numpy as np

model, tolerance, options, *runner = sys.argv[1:]
subprocess.run(["irc", "build", model, "-o", "model.so", *options.split()], check=True)

# The header lists each input as "inputs[0]  x: Tensor[(1, 3), int8]".
random = np.random.default_rng(0)
inputs = {}
for line in Path("model.h").read_text().splitlines():
    if line.startswith(" *   inputs["):
        name, written = line.split("]  ", 1)[1].split(": Tensor[(")
        shape, dtype = written.rstrip("]").split("), ")
        values = random.normal(0, 1 if dtype.startswith("float") else 50, [int(n) for n in shape.split(", ")])
        inputs[name] = values.astype(dtype)
np.savez("inputs.npz", **inputs)
subprocess.run(["irc", "run", model, "--inputs", "inputs.npz", "--interpret", "-o", "want.npz"], check=True)
want = np.load("want.npz")["out0"]

data = b"".join(value.tobytes() for value in inputs.values())
result = subprocess.run([*runner, "./model.so", "model"], input=data, stdout=subprocess.PIPE, check=True).stdout
got = np.frombuffer(result, want.dtype).reshape(want.shape)
np.testing.assert_allclose(got, want, rtol=0, atol=float(tolerance) * float(np.abs(want).max()))
