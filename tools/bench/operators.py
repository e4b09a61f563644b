"""Every operator family on a small and a large input. Both sides read the same ONNX file."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np
from cases import Graph, Recipes
from onnx import TensorProto

Shape = tuple[int, ...]
Family = Callable[[Graph, Shape], object]
SIZES = {"small": (1, 16, 16, 16), "large": (8, 64, 56, 56)}
SCALE, ZERO = 0.03125, np.uint8(128)


def unary(kind: str, *constants: Any, dtype: str = "float32", **attributes: Any) -> Family:
    return lambda g, s: g.op(kind, g.input(*s, dtype=dtype), *constants, **attributes)


def positive(kind: str, *constants: Any) -> Family:
    return lambda g, s: g.op(kind, g.given(np.abs(g.values(*s)) + np.float32(0.1)), *constants)


def binary(kind: str, dtype: str = "float32", **attributes: Any) -> Family:
    return lambda g, s: g.op(kind, g.input(*s, dtype=dtype), g.input(*s, dtype=dtype), **attributes)


def rows(g: Graph, s: Shape) -> str:
    """As many elements, in the long rows of a transformer."""
    return g.input(s[0] * s[1], s[2] * s[3])


def per_channel(kind: str, count: int, **attributes: Any) -> Family:
    return lambda g, s: g.op(kind, g.input(*s), *(np.abs(g.values(s[1])) for _ in range(count)), **attributes)


def indices(g: Graph, limit: int, *shape: int) -> str:
    return g.given(g.random.integers(0, limit, shape))


def side(s: Shape) -> int:
    return 8 * s[1] if s[0] > 1 else 4 * s[1]


def dense(g: Graph, count: int, width: int) -> None:
    g.op("Gemm", g.input(count, width), g.values(width, width), g.values(width), transB=1)
    g.operations = 2 * count * width * width


def matmul(g: Graph, batch: int, size: int) -> None:
    g.op("MatMul", g.input(batch, size, size), g.input(batch, size, size))
    g.operations = 2 * batch * size**3


def conv(g: Graph, s: Shape, kind: str, size: int, group: int = 1) -> None:
    g.op(kind, g.input(1, *s[1:]), g.values(s[1], s[1] // group, size, size), group=group, pads=[size // 2] * 4)
    g.operations = 2 * prod(s[1:]) * s[1] * size * size if group == 1 else 0


def quantized_add(g: Graph, s: Shape) -> None:
    operands = [g.op("DequantizeLinear", g.input(*s, dtype="uint8"), scale, ZERO) for scale in (0.031, 0.043)]
    g.op("QuantizeLinear", g.op("Add", *operands), 0.057, ZERO)
    g.tolerance = 1e-2  # Either side may be one step from the float graph.


def integer_matmul(g: Graph, s: Shape) -> None:
    # Weights of 7 bits: on AVX2, ONNX Runtime's sums saturate with more.
    g.op("MatMulInteger", g.input(side(s), side(s), dtype="uint8"), g.values(side(s), side(s), dtype="int8") // 2)


FAMILIES: dict[str, Family] = {
    "add": binary("Add"),
    "add, per channel": lambda g, s: g.op("Add", g.input(*s), g.input(s[1], 1, 1)),
    "add, int32": binary("Add", "int32"),
    "divide": binary("Div"),
    "maximum": binary("Max"),
    "greater": binary("Greater"),
    "bitwise_xor, uint8": binary("BitwiseXor", "uint8"),
    "floor_mod, int32": unary("Mod", np.int32(7), dtype="int32"),
    "where": lambda g, s: g.op("Where", g.given(g.values(*s) > 0), g.input(*s), g.input(*s)),
    "relu": unary("Relu"),
    "prelu": lambda g, s: g.op("PRelu", g.input(*s), g.values(s[1], 1, 1)),
    "clip": unary("Clip", 0.0, 1.0),
    "round": unary("Round"),
    "sqrt": positive("Sqrt"),
    "power": positive("Pow", 1.7),
    "log": positive("Log"),
    "exp": unary("Exp"),
    "sin": unary("Sin"),
    "tanh": unary("Tanh"),
    "erf": unary("Erf"),
    "sigmoid": unary("Sigmoid"),
    "gelu": unary("Gelu"),
    "cast to float16": unary("Cast", to=TensorProto.FLOAT16),
    "cast from int8": unary("Cast", dtype="int8", to=TensorProto.FLOAT),
    "sum, all": positive("ReduceSum"),
    "sum, rows": lambda g, s: g.op("ReduceSum", rows(g, s), [1]),
    "sum, columns": lambda g, s: g.op("ReduceSum", rows(g, s), [0]),
    "mean, channels": unary("ReduceMean", [1]),
    "max, last axis": unary("ReduceMax", [3]),
    "argmax, rows": lambda g, s: g.op("ArgMax", rows(g, s), axis=1),
    "cumsum, rows": lambda g, s: g.op("CumSum", rows(g, s), np.int64(1)),
    "softmax, rows": lambda g, s: g.op("Softmax", rows(g, s)),
    "softmax, channels": unary("Softmax", axis=1),
    "log_softmax": lambda g, s: g.op("LogSoftmax", rows(g, s)),
    "layer_norm": lambda g, s: g.op("LayerNormalization", rows(g, s), g.values(s[2] * s[3]), g.values(s[2] * s[3])),
    "batch_norm": per_channel("BatchNormalization", 4),
    "instance_norm": per_channel("InstanceNormalization", 2),
    "lrn": unary("LRN", size=5),
    "max_pool2d": unary("MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]),
    "avg_pool2d": unary("AveragePool", kernel_shape=[3, 3], pads=[1, 1, 1, 1]),
    "global_avg_pool2d": unary("GlobalAveragePool"),
    "resize, nearest": unary("Resize", "", np.float32([1, 1, 2, 2]), mode="nearest"),
    "resize, linear": unary("Resize", "", np.float32([1, 1, 2, 2]), mode="linear"),
    "transpose, matrix": lambda g, s: g.op("Transpose", rows(g, s)),
    "transpose, to NHWC": unary("Transpose", perm=[0, 2, 3, 1]),
    "transpose, outer axes": unary("Transpose", perm=[0, 2, 1, 3]),
    "depth_to_space": unary("DepthToSpace", blocksize=2),
    "reshape": unary("Reshape", [-1]),
    "concatenate, channels": binary("Concat", axis=1),
    "concatenate, last axis": binary("Concat", axis=3),
    "split": unary("Split", outputs=2, num_outputs=2, axis=1),
    "strided_slice": lambda g, s: g.op("Slice", g.input(*s), [1, 1], list(s[2:]), [2, 3], [2, 2]),
    "pad": unary("Pad", [0, 0, 1, 1, 0, 0, 1, 1]),
    "pad, reflect": unary("Pad", [0, 0, 2, 2, 0, 0, 2, 2], mode="reflect"),
    "tile": unary("Tile", [1, 1, 1, 2]),
    "broadcast_to": lambda g, s: g.op("Expand", g.input(s[1], 1, s[3]), list(s)),
    "take, rows": lambda g, s: g.op("Gather", rows(g, s), indices(g, s[1], s[0] * s[1])),
    "gather": lambda g, s: g.op("GatherElements", g.input(*s), indices(g, s[3], *s), axis=3),
    "one_hot": lambda g, s: g.op("OneHot", indices(g, s[3], *s[:3]), np.int64(s[3]), np.float32([0, 1])),
    "quantize": unary("QuantizeLinear", SCALE, ZERO),
    "dequantize": unary("DequantizeLinear", SCALE, ZERO, dtype="uint8"),
    "add, quantized": quantized_add,
    "dense, one row": lambda g, s: dense(g, 1, 2 * side(s)),
    "dense": lambda g, s: dense(g, side(s) // 2, side(s)),
    "dense, int8": integer_matmul,
    "matmul": lambda g, s: matmul(g, 1, side(s)),
    "batch_matmul": lambda g, s: matmul(g, 12, 2 * s[1]),
    "conv2d 1x1": lambda g, s: conv(g, s, "Conv", 1),
    "conv2d 3x3": lambda g, s: conv(g, s, "Conv", 3),
    "conv2d, depthwise": lambda g, s: conv(g, s, "Conv", 3, s[1]),
    "conv2d_transpose": lambda g, s: conv(g, s, "ConvTranspose", 3),
}


def build(family: Family, shape: Shape, g: Graph) -> None:
    family(g, shape)


def recipes() -> Recipes:
    return {
        f"{name} ({size})": partial(build, family, shape)
        for name, family in FAMILIES.items()
        for size, shape in SIZES.items()
    }
