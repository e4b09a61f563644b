"""The operators of training.relay and `ltq`, beside the same functions in PyTorch's operators."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

DEFINITIONS = Path(__file__).with_name("training.relay")
Tensors = tuple[Tensor, ...]


@dataclass
class Case:
    operator: str
    reference: Callable[..., Any]
    #: The operands for some sizes. Those that require a gradient get one.
    operands: Callable[..., list[Tensor]]
    sizes: tuple[int, ...]
    attrs: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        bits = f" {self.attrs['num_bits']} bits" if self.attrs else ""
        return f"{self.operator}{bits} {'x'.join(map(str, self.sizes))}"


def as_tuple(result: Any) -> Tensors:
    return result if isinstance(result, tuple) else (result,)


def both_passes(forward: Callable[..., Any], operands: list[Tensor], incoming: Tensors) -> Tensors:
    """The results, and then the gradients."""
    results = as_tuple(forward(*operands))
    return *results, *torch.autograd.grad(results, [each for each in operands if each.requires_grad], incoming)


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, requires_grad=True)


def between(low: float, high: float, *shape: int) -> Tensor:
    return torch.empty(shape).uniform_(low, high).requires_grad_()


def ltq(x: Tensor, a: Tensor, start: Tensor, scale1: Tensor, scale2: Tensor) -> Tensor:
    """As N2UQ trains it: a chain of selections for the stairs, and another for the ramp."""
    x, widths, step = x * scale1, torch.where(a > 1e-3, a, 1e-3), 2 / len(a)
    stairs = ramp = torch.zeros(())
    edge, threshold = start, start + widths[0] / 2
    for i, width in enumerate(widths):
        threshold = threshold + (widths[i - 1] / 2 + width / 2) if i else threshold
        stairs = torch.where(x > threshold, step * (i + 1), stairs)
        ramp = torch.where(x > edge, step / width * (x - edge) + step * i, ramp)
        edge = edge + width
    ramp = torch.where(x > edge, 2.0, ramp)
    return (stairs + ramp - ramp.detach()) * scale2


def ltq_case(bits: int) -> Case:
    count = 2**bits - 1

    def operands(*shape: int) -> list[Tensor]:
        scalars = [between(-0.1, 0.1, 1), between(0.8, 1.2, 1), between(0.8, 1.2, 1)]
        return [normal(*shape), between(1 / count, 3 / count, count), *scalars]

    return Case("ltq", ltq, operands, (8, 64, 56, 56), {"num_bits": bits})


def rms_norm(x: Tensor, gain: Tensor) -> Tensor:
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * gain


def rms_norm_operands(*shape: int) -> list[Tensor]:
    return [normal(*shape), normal(shape[-1])]


def rotary(x: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    front, back = x.chunk(2, -1)
    return x * cosines + torch.cat([-back, front], -1) * sines


def rotary_operands(*shape: int) -> list[Tensor]:
    angles = torch.randn(shape[-2:])
    return [normal(*shape), angles.cos(), angles.sin()]


def learned_step(x: Tensor, step: Tensor) -> Tensor:
    level = (x / step[:, None, None]).clamp(-8, 7)
    return (level + (level.round() - level).detach()) * step[:, None, None]


def modulated_norm(x: Tensor, skip: Tensor, scale: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
    total = x + skip
    return total, functional.layer_norm(total, total.shape[-1:], eps=1e-6) * (scale + 1) + shift


def response_norm(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    energy = (x * x).sum((1, 2), keepdim=True).sqrt()
    return gamma * (x * (energy / (energy.mean(3, keepdim=True) + 1e-6))) + beta + x


def capped_loss(logits: Tensor, labels: Tensor) -> Tensor:
    capped = torch.tanh(logits / 30) * 30
    partition = capped.logsumexp(1)
    return partition - capped.gather(1, labels[:, None])[:, 0] + 1e-4 * partition * partition


def window_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    back = torch.arange(q.shape[1])[:, None] - torch.arange(q.shape[1])
    mask = (back >= 0) & (back < 32)
    return functional.scaled_dot_product_attention(q[None], k[None], v[None], mask, scale=1 / 8)[0]


def causal_filter(x: Tensor, taps: Tensor) -> Tensor:
    padded = functional.pad(x, (0, 0, len(taps) - 1, 0))
    terms = [padded.narrow(1, len(taps) - 1 - k, x.shape[1]) * tap for k, tap in enumerate(taps)]
    return functional.silu(sum(terms[1:], terms[0]))


def pixel_filter(x: Tensor, taps: Tensor) -> Tensor:
    height, width = taps.shape[-2:]
    terms = [x[..., r : r + height, s : s + width] * taps[:, None, r, s] for r in range(3) for s in range(3)]
    return sum(terms[1:], terms[0])


def spline(x: Tensor, knots: Tensor) -> Tensor:
    left = x.detach().floor().long().clamp(0, len(knots) - 2)
    return knots[left] + (x - left) * (knots[left + 1] - knots[left])


CASES = [
    *map(ltq_case, (2, 3, 4)),
    Case("my.rms_norm", rms_norm, rms_norm_operands, (1, 128, 768)),
    Case("my.rms_norm", rms_norm, rms_norm_operands, (3, 333, 1000)),
    Case("my.rms_norm", rms_norm, rms_norm_operands, (8, 512, 1024)),
    Case("my.rotary", rotary, rotary_operands, (1, 12, 128, 64)),
    Case("my.rotary", rotary, rotary_operands, (2, 32, 333, 80)),
    Case(
        "my.learned_step",
        learned_step,
        lambda n, c, h, w: [normal(n, c, h, w), between(0.1, 0.4, c)],
        (8, 64, 56, 56),
    ),
    Case(
        "my.snake",
        lambda x, alpha: x + torch.sin(x * alpha) ** 2 / alpha,
        lambda n, c, length: [normal(n, c, length), between(0.5, 2, c, 1)],
        (4, 96, 4000),
    ),
    Case(
        "my.swiglu",
        lambda gate, x: functional.silu(gate) * x,
        lambda *shape: [normal(*shape), normal(*shape)],
        (512, 2816),
    ),
    Case(
        "my.modulated_norm",
        modulated_norm,
        lambda b, length, d: [normal(b, length, d), normal(b, length, d), normal(b, 1, d), normal(b, 1, d)],
        (4, 256, 1152),
    ),
    Case(
        "my.response_norm",
        response_norm,
        lambda *shape: [normal(*shape), normal(shape[-1]), normal(shape[-1])],
        (8, 28, 28, 384),
    ),
    Case("my.capped_loss", capped_loss, lambda n, v: [normal(n, v), torch.randint(v, (n,))], (128, 32000)),
    Case("my.window_attention", window_attention, lambda *shape: [normal(*shape) for _ in "qkv"], (8, 512, 64)),
    Case("my.causal_filter", causal_filter, lambda b, t, d: [normal(b, t, d), normal(4, d)], (2, 1024, 768)),
    Case(
        "my.pixel_filter",
        pixel_filter,
        lambda n, c, h, w: [normal(n, c, h + 2, w + 2), normal(n, 3, 3, h, w)],
        (4, 32, 64, 64),
    ),
    Case(
        "my.laplace_kernel",
        lambda a, b, width: torch.exp(-(a[:, None] - b).abs().sum(-1) / width),
        lambda m, n, k: [normal(m, k), normal(n, k), between(k, 2 * k)],
        (256, 384, 64),
    ),
    Case(
        "my.nearest",
        lambda a, b: (a[:, None] - b).square().sum(-1).amin(1),
        lambda m, n, k: [normal(m, k), normal(n, k)],
        (2048, 1024, 3),
    ),
    Case(
        "my.max_plus",
        lambda a, b: (a[:, :, None] + b).amax(1),
        lambda m, k, n: [normal(m, k), normal(k, n)],
        (128, 192, 256),
    ),
    Case(
        "my.neighbours",
        lambda x, ids, weights: functional.embedding_bag(ids, x, per_sample_weights=weights, mode="sum"),
        lambda n, k, d: [normal(n, d), torch.randint(n, (n, k)), normal(n, k)],
        (4096, 16, 64),
    ),
    Case("my.spline", spline, lambda n, d: [between(-1, 16, n, d), normal(16)], (1024, 768)),
]
