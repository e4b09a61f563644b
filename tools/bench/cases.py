"""What is timed: a case is one function, as files for irc and for the peers."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

FLOAT_TOLERANCE = 1e-4
# One value that rounds to the other side of a threshold spreads through a quantized network.
QUANTIZED_TOLERANCE = 0.08


@dataclass
class Case:
    name: str
    model: Path
    """What irc compiles."""
    onnx: Path
    """What the peers run."""
    inputs: Path
    params: Path | None = None
    expected: Path | None = None
    """Without it, the first peer's answer is the reference."""
    tolerance: float = FLOAT_TOLERANCE
    operations: int = 0
    """Floating-point operations, where they are the limit; otherwise the limit is a copy."""


class Graph:
    """Builds an ONNX graph with seeded data, and optionally the same function in irc's text."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: dict[str, np.ndarray] = {}
        self.constants: dict[str, np.ndarray] = {}
        self.params: dict[str, np.ndarray] = {}
        self.text: tuple[str, str] | None = None
        self.operations = 0
        self.tolerance = FLOAT_TOLERANCE

    def values(self, *shape: int, dtype: str = "float32") -> np.ndarray:
        if np.dtype(dtype).kind == "f":
            return self.random.standard_normal(shape, "float32").astype(dtype)
        return self.random.integers(-128, 128, shape).astype(dtype)

    def input(self, *shape: int, dtype: str = "float32") -> str:
        return self.given(self.values(*shape, dtype=dtype))

    def given(self, value: np.ndarray) -> str:
        name = "xyzuv"[len(self.inputs)]
        self.inputs[name] = value
        return name

    def weight(self, name: str, value: np.ndarray) -> str:
        """A constant that the text can name too."""
        self.params[name] = self.constants[name] = value
        return name

    def op(self, kind: str, *operands: Any, outputs: int = 1, **attributes: Any) -> str:
        """An operand is a value's name, or a constant: an array, a float32 number or a list of int64."""
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                name = f"c{len(self.constants)}"
                self.constants[name] = np.asarray(operand, "float32" if isinstance(operand, float) else None)
                operand = name
            names.append(operand)
        results = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(helper.make_node(kind, names, results, **attributes))
        return results[0]

    def relay(self, body: str, definitions: str = "") -> None:
        """Gives irc this body for @main, over the inputs and weights, instead of the ONNX graph."""
        self.text = definitions, body

    def save(self, name: str, folder: Path) -> Case:
        """The outputs are those of the last node."""
        stem = "".join(c if c.isalnum() else "_" for c in name)
        path = folder / f"{stem}.onnx"
        case = Case(name, path, path, folder / f"{stem}.inputs.npz", None, None, self.tolerance, self.operations)
        inputs = [
            helper.make_tensor_value_info(key, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for key, value in self.inputs.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(key) for key in self.nodes[-1].output]
        constants = [numpy_helper.from_array(value, key) for key, value in self.constants.items()]
        graph = helper.make_graph(self.nodes, stem, inputs, outputs, constants)
        model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])
        onnx.save(onnx.shape_inference.infer_shapes(model, strict_mode=True), path)
        np.savez(case.inputs, **self.inputs)
        if self.text:
            definitions, body = self.text
            signature = ", ".join(
                f"%{key}: Tensor[({', '.join(map(str, value.shape))}), {value.dtype}]"
                for key, value in (self.inputs | self.params).items()
            )
            case.model = folder / f"{stem}.relay"
            case.model.write_text(f"{definitions}\ndef @main({signature}) {{\n  {body}\n}}\n")
            if self.params:
                case.params = folder / f"{stem}.params.npz"
                np.savez(case.params, **self.params)
        return case


Recipes = dict[str, Callable[[Graph], object]]


def dims(*shape: int) -> str:
    return "x".join(map(str, shape))


def model_cases(folder: Path) -> list[Case]:
    """NAME.SPELLING.onnx is another spelling of NAME.onnx; only irc runs it, and the peers keep the plain one."""
    cases = []
    for path in sorted(folder.resolve().glob("*.onnx"), key=lambda path: path.stem):
        base = path.stem if path.with_suffix(".inputs.npz").exists() else path.stem.rpartition(".")[0]
        plain, inputs, expected = (path.with_name(base + end) for end in (".onnx", ".inputs.npz", ".expected.npz"))
        if plain.exists() and inputs.exists():
            cases.append(Case(path.stem, path, plain, inputs, expected=expected if expected.exists() else None))
    return cases


def tolerance_of(model: Path) -> float:
    """A network is quantized if it has a step function beside its contractions."""
    kinds = {node.op_type for node in onnx.load(model, load_external_data=False).graph.node}
    steps = kinds & {"QuantizeLinear", "DynamicQuantizeLinear", "Round"} or {"Greater", "Where"} <= kinds
    contracts = any("Conv" in kind or "MatMul" in kind or kind == "Gemm" for kind in kinds)
    return QUANTIZED_TOLERANCE if steps and contracts else FLOAT_TOLERANCE


def operations_of(case: Case) -> int:
    """Of the convolutions and matrix products, by the direct algorithm, at the shapes of the case's inputs."""
    model, inputs = onnx.load(case.onnx, load_external_data=False), np.load(case.inputs)
    for port in (port for port in model.graph.input if port.name in inputs):
        for dimension, extent in zip(port.type.tensor_type.shape.dim, inputs[port.name].shape, strict=True):
            dimension.dim_value = extent
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {constant.name: list(constant.dims) for constant in graph.initializer}
    for value in (*graph.input, *graph.value_info, *graph.output):
        shapes[value.name] = [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]
    total = 0
    for node in graph.node:
        if node.op_type not in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
            continue
        data, weight, result = (shapes.get(name) for name in (node.input[0], node.input[1], node.output[0]))
        if not (data and weight and result and all(data + weight + result)):
            return 0
        if node.op_type in ("Gemm", "MatMul"):
            total += math.prod(result) * (data[-1] if node.op_type == "MatMul" else math.prod(data) // result[0])
        else:
            total += math.prod(result if node.op_type == "Conv" else data) * math.prod(weight[1:])
    return 2 * total
