"""Fills FOLDER/text, FOLDER/tensors and FOLDER/onnx with first inputs for the fuzzers, and writes FOLDER/text.dict.

python3 tests/fuzz/write_seeds.py FOLDER [MORE_FOLDERS_TO_SEARCH...]
"""

import io
import json
import re
import struct
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
ONNX_TEST_DATA = Path("/usr/share/libonnx-testdata")
MAX_BYTES = 4096
TARGETS = {".relay": "text", ".onnx": "onnx", ".npy": "tensors", ".npz": "tensors", ".pb": "tensors"}


SYNTAX = [
    *("def @main(", "fn (", "op f(", "raisable ", "commutative ", 'pattern "a.b"(', "rewrite r(", "} => {", ") -> "),
    *(
        "let ",
        "if (",
        "} else {",
        "require ",
        "free_var ",
        "compute [i...] {",
        "sum(k < K) {",
        "where(",
        "len(",
        "const(",
    ),
    *(
        "Tensor[",
        "Tensor[S, T]",
        "(B..., K)",
        "...",
        "auto",
        ": const",
        ": int = ",
        ": float",
        ": [int]",
        ": any",
        "builtin.",
    ),
    *("bool", "int8", "uint8", "int32", "int64", "uint64", "float16", "bfloat16", "float32", "float64", "True", "None"),
    *(
        "0",
        "-1",
        "2147483648",
        "9223372036854775807",
        "-9223372036854775808",
        "1e308f",
        "inff",
        "nanf",
        "i64",
        "[]",
        "()",
    ),
    *("%0", "%x", '%"', ".0", "&&", "||", "==", "?", "|", "/* ty=", "*/", "# ty=", "///", "v0.0.4", "\u00a0", "\u201c"),
    *("<<", ">>", "&", "^", "argmax(k < K) {", "surrogate(", "inline ", "auto...", "given(", " for i < ", "[t - 1]"),
    *("extent n = 1..", " typical ", "loop(", "steps=", "carried=", "scanned=", "conditional=True", "extent="),
    *("meta[relay.Constant][0]", "#[metadata]", "Primitive=1", 'Composite="a.b"', 'Compiler="a"'),
]


def dictionary() -> str:
    """The syntax, and the names of the operators and attributes in the reference, in libFuzzer's format."""
    reference = (ROOT / "docs" / "operators.md").read_text()
    words = {*SYNTAX, *re.findall(r'[a-z][\w.]+\(|"\w+"', reference)}
    words |= {name + "=" for name in re.findall(r"(\w+): \S+ = ", reference)}
    return "".join('"' + "".join(f"\\x{byte:02x}" for byte in word.encode()) + '"\n' for word in sorted(words))


def field(number: int, payload: bytes) -> bytes:
    """A length-delimited protobuf field."""
    length, size = bytearray(), len(payload)
    while size > 0x7F:
        length.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + payload


def with_weights(model: Path) -> bytes:
    """One of ONNX's test models, with its inputs after the first as initializers, so that they can decide shapes."""
    graph_field, initializer_field = 7, 5
    inputs = sorted(model.parent.glob("test_data_set_0/input_*.pb"))[1:]
    graph = b"".join(field(initializer_field, path.read_bytes()) for path in inputs)
    # Protobuf merges a message that is given twice.
    return model.read_bytes() + field(graph_field, graph)


def tensor_files() -> Iterator[bytes]:
    """Files of each format that the folders may lack: .npy, .npz, .safetensors and .params."""
    data = struct.pack("<6f", *range(6))
    header = b"{'descr': '<f4', 'fortran_order': True, 'shape': (2, 3), }\n"
    array = b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header + data
    yield array
    yield b"\x93NUMPY\x03\x00" + struct.pack("<I", len(header)) + header.replace(b"<", b">") + data
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", method) as archive:
            archive.writestr("x.npy", array)
        yield content.getvalue()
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
    for path in (path for folder in folders for path in folder.rglob("*") if path.is_file()):
        if path.suffix == ".test":
            for part in re.findall(
                r"^//--- \S+\.relay\n(.*?)(?=^//---|\Z)", path.read_text(), re.DOTALL | re.MULTILINE
            ):
                yield "text", part.encode()
        elif path.suffix in TARGETS and path.stat().st_size <= MAX_BYTES:
            yield TARGETS[path.suffix], with_weights(path) if path.suffix == ".onnx" else path.read_bytes()


if __name__ == "__main__":
    output, *more = map(Path, sys.argv[1:])
    for number, (target, content) in enumerate(seeds([ROOT / "examples", ROOT / "tests", ONNX_TEST_DATA, *more])):
        (output / target).mkdir(parents=True, exist_ok=True)
        if len(content) <= MAX_BYTES:
            (output / target / f"seed-{number}").write_bytes(content)
    (output / "text.dict").write_text(dictionary())
