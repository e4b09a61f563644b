"""The three seed kernels, at their usual sizes and at odd ones."""

from functools import partial

import numpy as np
from cases import Graph, Recipes, dims
from onnx import TensorProto


def ltq(g: Graph, bits: int, shape: tuple[int, ...]) -> None:
    """The peers get the friendliest spelling: the forward chain alone, with its thresholds worked out."""
    count = 2**bits - 1
    widths = ((0.5 + g.random.random(count)) * 2 / count).astype("float32")
    start, scale1, scale2 = -0.0625, 1.125, 0.875
    scaled = g.op("Mul", g.input(*shape), scale1)
    threshold, below = np.float32(start), np.float32(0)
    level: str | float = 0.0
    for step, half in enumerate(widths / np.float32(2), 1):
        threshold, below = threshold + (below + half), half
        level = g.op("Where", g.op("Greater", scaled, threshold), 2 * step / count, level)
    g.op("Mul", level, scale2)
    g.params["a"] = widths
    g.relay(f"ltq(%x, %a, {start}f, {scale1}f, {scale2}f, num_bits={bits})")


def rsqrt(g: Graph, shape: tuple[int, ...]) -> None:
    real = g.op("Mul", g.op("Add", g.op("Cast", g.input(*shape, dtype="int8"), to=TensorProto.FLOAT), 128.0), 0.125)
    steps = g.op("Round", g.op("Div", g.op("Reciprocal", g.op("Sqrt", real)), 0.015625))
    g.op("Cast", g.op("Clip", g.op("Sub", steps, 128.0), -128.0, 127.0), to=TensorProto.INT8)
    g.relay("qnn.rsqrt(%x, 0.125f, -128, 0.015625f, -128)")


def multihead_q(g: Graph, batch: int, tokens: int, width: int, heads: int) -> None:
    product = g.op("MatMul", g.input(batch, tokens, width), g.weight("w", g.values(width, width)))
    split = g.op("Reshape", g.op("Add", product, g.weight("bias", g.values(width))), [batch, tokens, heads, -1])
    g.op("Transpose", split, perm=[0, 2, 1, 3])
    g.operations = 2 * batch * tokens * width * width
    g.relay(f"nn.multihead_q(%x, %w, %bias, heads={heads})")


PROJECTIONS = [(1, 1, 768, 12), (1, 128, 768, 12), (8, 128, 768, 12), (1, 7, 384, 12), (1, 77, 1000, 10)]
BUSY = ["ltq 4 bits 1x64x56x56", "qnn.rsqrt 1x3x224x224", "nn.multihead_q 1x1x768", "nn.multihead_q 1x128x768"]


def recipes() -> Recipes:
    found: Recipes = {}
    for bits, shape in [(4, (1, 64, 56, 56)), (4, (32, 64, 56, 56)), (2, (1, 37, 53, 29)), (6, (1, 37, 53, 29))]:
        found[f"ltq {bits} bits {dims(*shape)}"] = partial(ltq, bits=bits, shape=shape)
    for shape in [(1, 3, 224, 224), (32, 3, 224, 224), (1, 5, 131, 67)]:
        found[f"qnn.rsqrt {dims(*shape)}"] = partial(rsqrt, shape=shape)
    for batch, tokens, width, heads in PROJECTIONS:
        name = f"nn.multihead_q {dims(batch, tokens, width)}"
        found[name] = partial(multihead_q, batch=batch, tokens=tokens, width=width, heads=heads)
    return found
