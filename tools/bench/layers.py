"""Single layers in the shapes of real networks that the usual image models never show. Both sides read one file."""

from collections.abc import Callable, Iterator
from math import prod, sqrt

import numpy as np
from cases import Graph, Recipes, dims

Shape = tuple[int, ...]
PerAxis = int | Shape
Layer = tuple[str, Callable[[Graph], object]]


def per_axis(value: PerAxis, rank: int) -> list[int]:
    return [value] * rank if isinstance(value, int) else list(value)


def weights(g: Graph, *shape: int, terms: int) -> np.ndarray:
    """Scaled so that a sum of so many terms stays near 1."""
    return g.values(*shape) / np.float32(sqrt(terms))


def window_name(kind: str, data: Shape, channels: int, kernel: list[int], **options: PerAxis) -> str:
    words = [f"{kind} {dims(*data)} to {channels} k{dims(*kernel)}"]
    words += [f"{letter}{dims(*per_axis(value, 1))}" for letter, value in options.items() if value != 1]
    return " ".join(words)


def conv(
    data: Shape,
    channels: int,
    kernel: PerAxis,
    stride: PerAxis = 1,
    dilation: PerAxis = 1,
    groups: int = 1,
    pad: PerAxis | None = None,
) -> Layer:
    """With a bias. Without `pad`, a stride of 1 keeps the size."""
    rank = len(data) - 2
    sizes, strides, dilations = (per_axis(value, rank) for value in (kernel, stride, dilation))
    reaches = [(size - 1) * step for size, step in zip(sizes, dilations, strict=True)]
    pads = [reach // 2 for reach in reaches] if pad is None else per_axis(pad, rank)

    def build(g: Graph) -> None:
        terms = data[1] // groups * prod(sizes)
        operands = g.input(*data), weights(g, channels, data[1] // groups, *sizes, terms=terms), g.values(channels)
        g.op("Conv", *operands, strides=strides, dilations=dilations, group=groups, pads=pads * 2)
        places = [(n + 2 * p - r - 1) // s + 1 for n, p, r, s in zip(data[2:], pads, reaches, strides, strict=True)]
        g.operations = 2 * data[0] * channels * prod(places) * terms

    return window_name("conv", data, channels, sizes, s=stride, d=dilation, g=groups), build


def depthwise(data: Shape, kernel: PerAxis, stride: PerAxis = 1, dilation: PerAxis = 1) -> Layer:
    return conv(data, data[1], kernel, stride, dilation, data[1])


def patches(data: Shape, channels: int, kernel: PerAxis) -> Layer:
    return conv(data, channels, kernel, kernel, pad=0)


def transposed(
    data: Shape,
    channels: int,
    kernel: PerAxis,
    stride: PerAxis,
    pad: PerAxis = 0,
    extra: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Layer:
    """With a bias. `extra` is the output padding."""
    rank = len(data) - 2
    sizes, strides, pads, extras, dilations = (per_axis(each, rank) for each in (kernel, stride, pad, extra, dilation))

    def build(g: Graph) -> None:
        filters = weights(g, data[1], channels // groups, *sizes, terms=data[1] // groups)
        window = {"strides": strides, "pads": pads * 2, "output_padding": extras, "dilations": dilations}
        g.op("ConvTranspose", g.input(*data), filters, g.values(channels), group=groups, outputs=1, **window)
        g.operations = 2 * prod(data) * channels // groups * prod(sizes)

    return window_name("transposed", data, channels, sizes, s=stride, d=dilation, g=groups), build


def dense(rows: int, depth: int, columns: int) -> Layer:
    def build(g: Graph) -> None:
        g.op("Gemm", g.input(rows, depth), weights(g, columns, depth, terms=depth), g.values(columns), transB=1)
        g.operations = 2 * rows * depth * columns

    return f"dense {dims(rows, depth)} to {columns}", build


def matmul(a: Shape, b: Shape) -> Layer:
    """Both operands are inputs."""

    def build(g: Graph) -> None:
        g.op("MatMul", g.input(*a), g.input(*b))
        g.operations = 2 * prod(np.broadcast_shapes(a[:-2], b[:-2])) * a[-2] * a[-1] * b[-1]

    return f"matmul {dims(*a)} by {dims(*b)}", build


def einsum(equation: str, constants: tuple[int, ...] = (), **extents: int) -> Layer:
    """`constants` are the positions of the operands that are weights."""

    def build(g: Graph) -> None:
        shapes = [[extents[letter] for letter in term] for term in equation.partition("->")[0].split(",")]
        operands = [g.values(*shape) if at in constants else g.input(*shape) for at, shape in enumerate(shapes)]
        g.op("Einsum", *operands, equation=equation)

    return f"einsum {equation} {dims(*extents.values())}", build


def recurrent(kind: str, data: Shape, hidden: int, direction: str = "forward", **options: int) -> Layer:
    """`data` is steps, batch and features."""
    directions, width = 2 if direction == "bidirectional" else 1, {"RNN": 1, "GRU": 3, "LSTM": 4}[kind] * hidden

    def build(g: Graph) -> None:
        matrices = [weights(g, directions, width, depth, terms=depth) for depth in (data[2], hidden)]
        bias = weights(g, directions, 2 * width, terms=hidden)
        g.op(kind, g.input(*data), *matrices, bias, outputs=1, hidden_size=hidden, direction=direction, **options)
        g.operations = 2 * directions * data[0] * data[1] * width * (data[2] + hidden)

    return " ".join([f"{kind.lower()} {dims(*data)} to {hidden} {direction}", *options]), build


def pool(kind: str, data: Shape, kernel: PerAxis, stride: PerAxis, pad: PerAxis = 0) -> Layer:
    sizes, strides, pads = (per_axis(value, len(data) - 2) for value in (kernel, stride, pad))

    def build(g: Graph) -> None:
        g.op(kind, g.input(*data), kernel_shape=sizes, strides=strides, pads=pads * 2)

    return f"{kind.lower()} {dims(*data)} k{dims(*sizes)} s{dims(*strides)}", build


def audio() -> Iterator[Layer]:
    # Speech encoders on the waveform, and on mel bins.
    yield conv((1, 1, 16000), 512, 10, 5, pad=0)
    yield conv((1, 512, 799), 512, 3, 2, pad=0)
    yield conv((1, 512, 199), 512, 2, 2, pad=0)
    yield conv((1, 768, 99), 768, 128, groups=16)
    yield conv((1, 80, 3000), 384, 3)
    yield conv((1, 384, 1500), 384, 3, 2)
    yield conv((1, 1, 16000), 80, 251, pad=0)
    yield conv((1, 1, 400, 80), 256, 3, 2, pad=0)
    yield conv((1, 1, 49, 10), 64, (10, 4), 2)
    yield conv((1, 32, 81, 100), 32, (21, 11), (2, 1))
    # Short-time Fourier transforms, filter banks and resamplers.
    yield conv((1, 1, 48000), 402, 400, 160)
    yield conv((1, 1, 640), 258, 256, 128, pad=0)
    yield conv((1, 1, 48000), 4, 63, 4)
    yield conv((2, 1, 48000), 1, 41, 3)
    # Vocoders, their discriminators, and codecs.
    for kernel, dilation in ((3, 1), (7, 3), (11, 5)):
        yield conv((1, 256, 400), 256, kernel, dilation=dilation)
        yield conv((1, 32, 12800), 32, kernel, dilation=dilation)
    yield conv((1, 32, 25600), 1, 7)
    yield conv((1, 1, 24000), 32, 7)
    yield conv((1, 64, 4000), 128, 8, 4)
    yield conv((1, 256, 600), 512, 16, 8)
    yield conv((1, 64, 4096), 256, 41, 4, groups=16)
    yield conv((1, 1024, 256), 1024, 41, 4, groups=256)
    yield conv((1, 32, 911, 3), 128, (5, 1), (3, 1))
    yield conv((1, 2, 44100), 48, 8, 4)
    yield conv((1, 512, 3200), 128, 1)


def dilated() -> Iterator[Layer]:
    for dilation in (2, 64, 512):
        yield conv((1, 64, 4096), 128, 2, dilation=dilation)
    yield conv((1, 512, 200), 512, 3, dilation=3)
    for dilation in (6, 12, 18):
        yield conv((1, 320, 33, 33), 256, 3, dilation=dilation)
    yield conv((1, 256, 28, 28), 256, 3, dilation=2)
    yield conv((1, 32, 64, 128), 32, 3, dilation=16)
    yield conv((1, 128, 32, 64), 128, (3, 1), dilation=(8, 1))
    yield conv((1, 128, 32, 64), 128, (1, 3), dilation=(1, 8))
    yield conv((1, 21, 32, 32, 32), 21, 3, dilation=4)


def volumes() -> Iterator[Layer]:
    yield conv((1, 1, 48, 48, 48), 32, 3)
    yield conv((1, 4, 32, 64, 64), 16, 3)
    yield conv((1, 32, 24, 24, 24), 32, 3)
    yield conv((1, 32, 32, 32, 32), 64, 3, 2)
    yield conv((1, 256, 4, 7, 7), 256, 3)
    yield conv((1, 320, 4, 4, 4), 320, 3)
    yield conv((1, 16, 24, 24, 24), 16, 5)
    yield conv((1, 32, 48, 48, 48), 3, 1)
    yield conv((1, 32, 24, 32, 48), 1, 3)
    yield conv((1, 3, 8, 112, 112), 64, (3, 7, 7), (1, 2, 2))
    yield conv((1, 3, 16, 112, 112), 8, (5, 7, 7), (1, 2, 2))
    yield conv((1, 64, 8, 28, 28), 144, (1, 3, 3))
    yield conv((1, 144, 8, 28, 28), 64, (3, 1, 1))
    yield conv((1, 8, 32, 56, 56), 16, (7, 1, 1), (4, 1, 1))
    yield patches((1, 3, 8, 112, 112), 768, (2, 16, 16))
    yield patches((1, 16, 32, 32, 32), 32, 2)


def images() -> Iterator[Layer]:
    yield patches((1, 3, 224, 224), 768, 32)
    yield patches((1, 3, 224, 224), 384, 14)
    yield patches((1, 3, 224, 224), 96, 4)
    yield patches((1, 64, 56, 56), 64, 8)
    yield conv((1, 3, 227, 227), 96, 11, 4, pad=0)
    yield conv((1, 3, 320, 320), 32, 6, 2, pad=2)
    yield conv((1, 128, 17, 17), 192, (1, 7))
    yield conv((1, 128, 17, 17), 192, (7, 1))
    yield conv((1, 48, 35, 35), 64, 5)
    yield conv((1, 1, 128, 128), 64, 9)
    yield conv((1, 32, 128, 128), 3, 9)
    yield conv((1, 64, 256, 256), 3, 3)
    yield conv((1, 2, 56, 56), 1, 7)
    yield conv((1, 3, 720, 1280), 3, 1)
    yield conv((1, 1, 720, 1280), 2, 3)
    yield conv((1, 256, 20, 20), 255, 1)
    yield conv((1, 256, 19, 19), 256, 3)
    yield conv((1, 512, 2, 40), 512, 2, pad=0)
    yield conv((1, 4, 64, 64), 320, 3)
    yield conv((1, 320, 64, 64), 4, 3)
    yield conv((1, 256, 56, 56), 512, 1, 2)
    yield conv((64, 64, 7, 7), 64, 3)


def grouped() -> Iterator[Layer]:
    for channels, side in ((128, 56), (256, 28), (512, 14), (1024, 7)):
        yield conv((1, channels, side, side), channels, 3, groups=32)
    yield conv((1, 256, 56, 56), 256, 3, 2, groups=32)
    yield conv((1, 240, 28, 28), 60, 1, groups=3)
    yield conv((1, 384, 28, 28), 384, 1, groups=8)
    yield conv((1, 96, 27, 27), 256, 5, groups=2)
    yield conv((1, 152, 14, 14), 152, 3, groups=19)
    yield conv((1, 120, 28, 28), 120, 3, groups=5)
    yield conv((1, 64, 56, 56), 32, 3, groups=32)
    yield conv((1, 768, 128), 3072, 1, groups=4)
    yield conv((1, 128, 8, 14, 14), 128, 3, groups=32)


def per_channel() -> Iterator[Layer]:
    yield depthwise((1, 96, 56, 56), 7)
    yield depthwise((1, 768, 7, 7), 7)
    yield depthwise((1, 240, 28, 28), 5, 2)
    yield depthwise((1, 256, 32, 32), 9)
    yield depthwise((1, 512, 14, 14), 13)
    yield depthwise((1, 64, 28, 28), 31)
    yield depthwise((1, 96, 28, 28), (51, 5))
    yield depthwise((1, 64, 64, 64), (1, 21))
    yield depthwise((1, 64, 64, 64), (21, 1))
    yield depthwise((1, 64, 56, 56), 7, dilation=3)
    yield depthwise((1, 728, 33, 33), 3, dilation=2)
    yield depthwise((1, 58, 28, 28), 3)
    yield depthwise((1, 3, 256, 256), 11)
    yield depthwise((1, 128, 64, 64), 4, 2)
    yield depthwise((1, 256, 250), 31)
    yield depthwise((1, 512, 200), 75)
    yield depthwise((1, 1536, 512), 4)
    yield depthwise((1, 512, 3200), 3, dilation=128)
    yield depthwise((1, 54, 13, 40, 40), 3)
    yield depthwise((1, 24, 13, 80, 80), (5, 1, 1))
    yield depthwise((1, 48, 16, 16, 16), 7)
    yield conv((1, 32, 56, 56), 64, 3, groups=32)
    yield conv((1, 3, 224, 224), 24, 7, 2, groups=3)
    yield conv((1, 8, 64, 128), 16, (64, 1), groups=8, pad=0)


def upsampling() -> Iterator[Layer]:
    yield transposed((1, 512, 50), 256, 16, 8, 4)
    yield transposed((1, 128, 3200), 64, 4, 2, 1)
    yield transposed((1, 256, 300), 128, 10, 5, 3, 1)
    yield transposed((1, 256, 300), 128, 11, 5, 3)
    yield transposed((1, 96, 2000), 48, 8, 4)
    yield transposed((1, 48, 8000), 2, 8, 4)
    yield transposed((1, 512, 2000), 1, 16, 8)
    yield transposed((1, 1026, 100), 1, 1024, 256)
    yield transposed((1, 402, 300), 1, 400, 160, 200)
    yield transposed((1, 4, 6000), 1, 63, 4, 31, 3)
    yield transposed((1, 80, 20), 80, 1024, 256)
    yield transposed((1, 64, 4000), 64, 12, 2, 5, groups=64)
    yield transposed((1, 100, 1, 1), 512, 4, 1)
    yield transposed((1, 512, 4, 4), 256, 4, 2, 1)
    yield transposed((16, 64, 32, 32), 3, 4, 2, 1)
    yield transposed((1, 256, 16, 12), 256, 4, 2, 1)
    yield transposed((1, 256, 32, 32), 128, 3, 2, 1, 1)
    yield transposed((1, 128, 32, 32), 128, 3, 2)
    yield transposed((1, 128, 16, 16), 64, 5, 2, 2, 1)
    yield transposed((1, 128, 64, 64), 64, 2, 2)
    yield transposed((20, 256, 14, 14), 256, 2, 2)
    yield transposed((1, 96, 24, 24), 96, 4, 4)
    yield transposed((1, 24, 160, 160), 1, 2, 2)
    yield transposed((1, 21, 32, 32), 21, 16, 8, 4)
    yield transposed((1, 56, 64, 64), 1, 9, 3, 4, 2)
    yield transposed((1, 2, 48, 64), 2, 4, 2, 1)
    yield transposed((1, 64, 64, 64), 64, 4, 2, 1, groups=64)
    yield transposed((1, 128, 28, 28), 128, 3, 2, 1, 1, groups=4)
    yield transposed((1, 64, 32, 32), 64, 3, 2, 2, 1, dilation=2)
    yield transposed((1, 64, 32, 32), 64, 3, 1, 1)
    yield transposed((1, 64, 100, 39), 32, (2, 3), (1, 2))
    yield transposed((1, 128, 8, 8, 8), 64, 2, 2)
    yield transposed((1, 64, 12, 16, 16), 32, 3, 2, 1, 1)
    yield transposed((1, 128, 8, 8, 8), 64, 4, 2, 1)
    yield transposed((1, 64, 8, 28, 28), 32, (1, 2, 2), (1, 2, 2))


def tiny() -> Iterator[Layer]:
    yield conv((1, 1, 28, 28), 6, 5)
    yield conv((1, 6, 14, 14), 16, 5, pad=0)
    yield conv((1, 3, 12, 12), 10, 3, pad=0)
    yield conv((1, 4, 84, 84), 32, 8, 4, pad=0)
    yield conv((1, 96, 1, 1), 4, 1)
    yield conv((1, 128, 3, 3), 256, 3, pad=0)
    yield conv((1, 256, 2, 2), 24, 3)
    yield conv((1, 1, 256), 1, 5)
    yield conv((1, 9, 128), 16, 5)
    yield conv((1, 129, 4), 128, 3)
    for shape in ((1, 4, 64), (1, 17, 6), (1, 64, 1), (3, 13, 7), (8, 64, 64), (1, 784, 10)):
        yield dense(*shape)
    yield matmul((4, 4), (4, 4))
    yield matmul((17, 3), (3, 3))


def products() -> Iterator[Layer]:
    # Tall: points, rays and tables of features.
    for shape in ((100_000, 3, 64), (65_536, 32, 3), (16_384, 63, 256), (50_000, 128, 1), (200_000, 13, 2)):
        yield dense(*shape)
    # Few rows against large weights.
    for shape in ((1, 384, 30_522), (1, 9216, 512), (2, 2048, 2048), (5, 768, 3072), (17, 1280, 1000), (77, 4096, 8)):
        yield dense(*shape)
    yield dense(2708, 1433, 16)
    yield matmul((64, 50_000), (50_000, 64))
    yield matmul((3, 100_000), (100_000, 3))
    yield matmul((1, 4096), (4096, 1024))
    yield matmul((4096, 1024), (1024, 1))
    yield matmul((1024, 1), (1, 1024))
    yield matmul((1024, 3), (3, 1024))
    yield matmul((100, 32), (32, 25_600))
    yield matmul((257, 257), (257, 257))
    # Batched: transforms, windows of attention, one step of decoding, interactions of features.
    yield matmul((10_000, 3, 3), (10_000, 3, 3))
    yield matmul((6890, 4, 4), (6890, 4, 1))
    yield matmul((192, 49, 32), (192, 32, 49))
    yield matmul((192, 49, 49), (192, 49, 32))
    yield matmul((32, 1, 128), (32, 128, 1024))
    yield matmul((32, 1, 1024), (32, 1024, 128))
    yield matmul((8, 4, 1, 64), (8, 1, 64, 512))
    yield matmul((512, 27, 16), (512, 16, 27))
    yield matmul((8, 1024, 40), (8, 40, 77))
    yield matmul((8, 32, 4096), (8, 4096, 32))
    yield matmul((4096, 1, 64), (4096, 64, 1))
    yield matmul((25, 25), (64, 25, 300))


def contractions() -> Iterator[Layer]:
    yield einsum("bi,oij,bj->bo", (1,), b=64, o=32, i=128, j=128)
    yield einsum("bxi,oij,byj->boxy", (1,), b=2, o=16, x=48, y=48, i=129, j=129)
    yield einsum("bi,ij,bj->b", (1,), b=2048, i=128, j=128)
    yield einsum("ti,ir,ro->to", (1, 2), t=128, i=768, r=8, o=768)
    yield einsum("abc,ia,jb,kc->ijk", a=16, b=16, c=16, i=64, j=64, k=64)
    yield einsum("ir,jr,kr->ijk", i=64, j=64, k=64, r=16)
    yield einsum("hnd,hmd,hme->hne", h=8, n=512, m=512, d=32, e=32)
    yield einsum("nctv,vw->nctw", (1,), n=2, c=64, t=150, v=25, w=25)
    yield einsum("ikc,jkc->ijc", i=64, j=64, k=64, c=32)
    yield einsum("bhwc,hkc->bhwk", (1,), b=12, h=14, w=14, k=14, c=64)


def sequences() -> Iterator[Layer]:
    yield recurrent("GRU", (50, 1, 64), 256, linear_before_reset=1)
    yield recurrent("GRU", (50, 1, 64), 256)
    yield recurrent("GRU", (32, 16, 128), 128, "bidirectional", linear_before_reset=1)
    yield recurrent("GRU", (1, 1, 114), 96, "reverse")
    yield recurrent("LSTM", (26, 1, 512), 256, "bidirectional")
    yield recurrent("LSTM", (35, 20, 200), 200)
    yield recurrent("LSTM", (1, 1, 640), 640)
    yield recurrent("LSTM", (100, 1, 8), 32)
    yield recurrent("RNN", (64, 4, 128), 256)


def pools() -> Iterator[Layer]:
    yield pool("MaxPool", (1, 256, 20, 20), 13, 1, 6)
    yield pool("MaxPool", (1, 64, 8, 56, 56), (1, 3, 3), (1, 2, 2), (0, 1, 1))
    yield pool("MaxPool", (1, 32, 32, 32, 32), 2, 2)
    yield pool("MaxPool", (1, 128, 8000), 3, 3)
    yield pool("MaxPool", (1, 256, 8, 100), 2, (2, 1))
    yield pool("AveragePool", (1, 1, 48000), 4, 2, 2)
    yield pool("AveragePool", (1, 512, 60, 60), 20, 20)
    yield pool("AveragePool", (1, 1, 352, 352), 31, 1, 15)


FAMILIES = [
    audio,
    dilated,
    volumes,
    images,
    grouped,
    per_channel,
    upsampling,
    tiny,
    products,
    contractions,
    sequences,
    pools,
]


def recipes() -> Recipes:
    return dict(layer for family in FAMILIES for layer in family())
