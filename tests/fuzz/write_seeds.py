"""Fills FOLDER/text, FOLDER/tensors and FOLDER/onnx with first inputs for the fuzzers.

python3 tests/fuzz/write_seeds.py FOLDER [MORE_FOLDERS_TO_SEARCH...]
"""

import json
import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ONNX_TEST_DATA = Path("/usr/share/libonnx-testdata")
MAX_BYTES = 4096
TARGETS = {".relay": "text", ".onnx": "onnx", ".npy": "tensors", ".npz": "tensors", ".pb": "tensors"}


def tensor_files() -> Iterator[bytes]:
    """One file of each format that the folders may lack: .npy, .safetensors and .params."""
    data = struct.pack("<6f", *range(6))
    header = b"{'descr': '<f4', 'fortran_order': True, 'shape': (2, 3), }\n"
    yield b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + data
    header = json.dumps({"x": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, len(data)]}}).encode()
    yield struct.pack("<Q", len(header)) + header + data
    record = struct.pack("<QQiiiBBHqqq", 0xDD5E40F096B4A13F, 0, 1, 0, 2, 2, 32, 1, 2, 3, len(data)) + data
    yield struct.pack("<QQQQcQ", 0xF7E58D4F05049CB7, 0, 1, 1, b"x", 1) + record


def seeds(folders: list[Path]) -> Iterator[tuple[str, bytes]]:
    for content in tensor_files():
        yield "tensors", content
    for page in (ROOT / "docs").glob("*.md"):
        for snippet in re.findall(r"^```relay\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
            yield "text", snippet.encode()
    for path in (path for folder in folders for path in folder.rglob("*")):
        if path.suffix in TARGETS and path.stat().st_size <= MAX_BYTES:
            yield TARGETS[path.suffix], path.read_bytes()


if __name__ == "__main__":
    output, *more = map(Path, sys.argv[1:])
    for number, (target, content) in enumerate(seeds([ROOT / "examples", ROOT / "tests", ONNX_TEST_DATA, *more])):
        (output / target).mkdir(parents=True, exist_ok=True)
        (output / target / f"seed-{number}").write_bytes(content)
