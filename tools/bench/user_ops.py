"""Operators as a user would define them, beside the same function spelled in ONNX's operators."""

from functools import partial

import numpy as np
import seeds
from cases import Graph, Recipes, dims

PROJECT = """
op my.project(%x: Tensor[(B, M, K), T], %w: Tensor[(K, N), T], %bias: Tensor[(N), T], heads: int = 12)
    -> Tensor[(B, heads, M, N / heads), T] {
  compute [b, h, m, d] {
    let n = h * (N / heads) + d;
    sum(k < K) { %x[b, m, k] * %w[k, n] } + %bias[n]
  }
}"""

RSQRT = """
op my.qrsqrt(%q: Tensor[S, int8]) -> Tensor[S, int8] {
  compute [i...] {
    let real = (cast(%q[i...], dtype="float32") + 128f) * 0.125f;
    cast(minimum(round(rsqrt(real) / 0.015625f) - 128f, 127f), dtype="int8")
  }
}"""

SOFTSIGN = """
op my.softsign(%x: Tensor[S, T]) -> Tensor[S, T] {
  compute [i...] { %x[i...] / (abs(%x[i...]) + 1) }
}"""

RMS_NORM = """
op my.rms_norm(%x: Tensor[(B..., K), T], %gain: Tensor[(K), T], epsilon: float = 1e-6f) -> Tensor[(B..., K), T] {
  %0 = mean(%x * %x, axis=[-1], keepdims=True);
  %x * rsqrt(%0 + epsilon) * %gain
}"""

ROTARY = """
op my.rotary(%x: Tensor[(B, H, L, D), T], %c: Tensor[(L, D), T], %s: Tensor[(L, D), T]) -> Tensor[(B, H, L, D), T] {
  compute [b, h, t, d] {
    let turned = where(d < D / 2, -%x[b, h, t, d + D / 2], %x[b, h, t, d - D / 2]);
    %x[b, h, t, d] * %c[t, d] + turned * %s[t, d]
  }
}"""

STENCIL = """
op my.stencil(%x: Tensor[(N, C, H, W), T], %k: Tensor[(3, 3), T]) -> Tensor[(N, C, H, W), T] {
  compute [n, c, y, x] {
    sum(r < 3, s < 3) {
      where(y + r >= 1 && y + r <= H && x + s >= 1 && x + s <= W, %x[n, c, y + r - 1, x + s - 1], 0) * %k[r, s]
    }
  }
}"""

DISTANCES = """
op my.distances(%a: Tensor[(M, K), T], %b: Tensor[(N, K), T]) -> Tensor[(M, N), T] {
  compute [m, n] { sum(k < K) { (%a[m, k] - %b[n, k]) * (%a[m, k] - %b[n, k]) } }
}"""


def project(g: Graph, batch: int, tokens: int, width: int, heads: int) -> None:
    seeds.multihead_q(g, batch, tokens, width, heads)
    g.relay(f"my.project(%x, %w, %bias, heads={heads})", PROJECT)


def rsqrt(g: Graph, *shape: int) -> None:
    seeds.rsqrt(g, shape)
    g.relay("my.qrsqrt(%x)", RSQRT)


def dense_softsign(g: Graph, rows: int, width: int) -> None:
    g.op("Softsign", g.op("Gemm", g.input(rows, width), g.weight("w", g.values(width, width)), transB=1))
    g.operations = 2 * rows * width * width
    g.relay("my.softsign(nn.dense(%x, %w))", SOFTSIGN)


def rms_norm(g: Graph, *shape: int) -> None:
    x = g.input(*shape)
    root = g.op("Sqrt", g.op("Add", g.op("ReduceMean", g.op("Mul", x, x), [-1]), 1e-6))
    g.op("Mul", g.op("Div", x, root), g.weight("gain", g.values(shape[-1])))
    g.relay("my.rms_norm(%x, %gain)", RMS_NORM)


def rotary(g: Graph, *shape: int) -> None:
    x, half = g.input(*shape), shape[-1] // 2
    angles = g.values(*shape[-2:])
    front, back = g.op("Slice", x, [0], [half], [3]), g.op("Slice", x, [half], [2 * half], [3])
    turned = g.op("Concat", g.op("Neg", back), front, axis=3)
    g.op("Add", g.op("Mul", x, g.weight("c", np.cos(angles))), g.op("Mul", turned, g.weight("s", np.sin(angles))))
    g.relay("my.rotary(%x, %c, %s)", ROTARY)


def stencil(g: Graph, *shape: int) -> None:
    """The peer gets a depthwise convolution, which is far faster there than nine slices."""
    g.params["k"] = g.values(3, 3)
    g.op("Conv", g.input(*shape), np.tile(g.params["k"], (shape[1], 1, 1, 1)), group=shape[1], pads=[1, 1, 1, 1])
    g.relay("my.stencil(%x, %k)", STENCIL)


def distances(g: Graph, rows: int, columns: int, depth: int) -> None:
    apart = g.op("Sub", g.op("Unsqueeze", g.input(rows, depth), [1]), g.input(columns, depth))
    g.op("ReduceSumSquare", apart, [2], keepdims=0)
    g.operations = 3 * rows * columns * depth
    g.relay("my.distances(%x, %y)", DISTANCES)


def recipes() -> Recipes:
    found: Recipes = {}
    for batch, tokens, width, heads in seeds.PROJECTIONS:
        for name, make in [("nn.multihead_q (built in)", seeds.multihead_q), ("my.project", project)]:
            found[f"{name} {dims(batch, tokens, width)}"] = partial(
                make, batch=batch, tokens=tokens, width=width, heads=heads
            )
    return found | {
        "my.qrsqrt 1x3x224x224": lambda g: rsqrt(g, 1, 3, 224, 224),
        "nn.dense, my.softsign 128x768": lambda g: dense_softsign(g, 128, 768),
        "my.rms_norm 1x128x768": lambda g: rms_norm(g, 1, 128, 768),
        "my.rms_norm 3x333x1000": lambda g: rms_norm(g, 3, 333, 1000),
        "my.rotary 1x12x128x64": lambda g: rotary(g, 1, 12, 128, 64),
        "my.rotary 2x32x333x80": lambda g: rotary(g, 2, 32, 333, 80),
        "my.stencil 1x1x512x512": lambda g: stencil(g, 1, 1, 512, 512),
        "my.stencil 1x32x111x111": lambda g: stencil(g, 1, 32, 111, 111),
        "my.distances 256x256x64": lambda g: distances(g, 256, 256, 64),
        "my.distances 333x1000x37": lambda g: distances(g, 333, 1000, 37),
    }
