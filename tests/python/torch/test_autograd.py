"""irc's gradients against PyTorch's: of operators in autograd, and of whole layers."""

import irc_compiler as irc
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional

OPS = irc.define("""
op ad.rms_norm(%x: Tensor[(B..., K), T], %gain: Tensor[(K), T], epsilon: float = 1e-6f) -> Tensor[(B..., K), T] {
  %x * rsqrt(mean(%x * %x, axis=[-1], keepdims=True) + epsilon) * %gain
}
op ad.twice(%x: Tensor[(N), T]) -> Tensor[(N), T] { %x * 2 }
op ad.twice(%x: Tensor[(M, N), T]) -> Tensor[(M, N), T] { %x * %x }
op ad.from_bits(%x: Tensor[S, float32]) -> Tensor[S, float32] {
  reinterpret(reinterpret(%x, dtype=int32) + 1, dtype=float32)
}
op ad.block(%x: auto, %w1: auto, %w2: auto, %skip: auto, %gamma: auto, %beta: auto) -> auto {
  %0 = nn.conv2d(%x, %w1, strides=[2], padding=[1]);
  %centred = %0 - mean(%0, axis=[0, 2, 3], keepdims=True);
  %normal = %centred * rsqrt(mean(%centred * %centred, axis=[0, 2, 3], keepdims=True) + 1e-5f);
  %1 = nn.relu(nn.bias_add(%normal * expand_dims(%gamma, axis=1, num_newaxis=2), %beta));
  %2 = nn.relu(nn.conv2d(%1, %w2, padding=[1]) + nn.conv2d(%x, %skip, strides=[2]));
  nn.max_pool2d(%2, pool_size=[3], strides=[2], padding=[1])
}
op ad.encoder(%x: Tensor[(B, L, D), T], %qkv: auto, %out: auto, %up: auto, %down: auto, %gamma: auto, %beta: auto)
    -> auto {
  %heads = transpose(reshape(nn.dense(%x, %qkv), newshape=[B, L, 12, D / 4]), axes=[0, 2, 1, 3]);
  %parts = split(%heads, indices_or_sections=3, axis=1);
  %seen = transpose(nn.attention(%parts.0, %parts.1, %parts.2, causal=True), axes=[0, 2, 1, 3]);
  %y = nn.layer_norm(%x + nn.dense(reshape(%seen, newshape=[B, L, D]), %out), %gamma, %beta);
  %y + nn.dense(nn.gelu(nn.dense(%y, %up)), %down)
}
""")
rms_norm = OPS["ad.rms_norm"]


def operands(*shapes, dtype=torch.float32):
    torch.manual_seed(0)
    return [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]


def assert_same_gradients(ours, theirs, inputs, tolerance=1e-4):
    wanted = [each for each in inputs if each.requires_grad]
    expected = theirs(*inputs)
    weights = torch.randn_like(expected)
    got = torch.autograd.grad(ours(*inputs), wanted, weights)
    for found, right in zip(got, torch.autograd.grad(expected, wanted, weights), strict=True):
        torch.testing.assert_close(found, right, rtol=0, atol=tolerance * right.abs().max().item())


def torch_rms_norm(x, gain):
    return functional.rms_norm(x, gain.shape, gain, 0.25)


def our_rms_norm(x, gain):
    return rms_norm(x, gain, epsilon=0.25)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_definition_trains(dtype):
    x, gain = operands((8, 3), (8,), dtype=dtype)
    assert_same_gradients(our_rms_norm, torch_rms_norm, [x.T, gain], 8 * torch.finfo(dtype).eps)
    assert_same_gradients(our_rms_norm, torch_rms_norm, [x.T.detach(), gain], 8 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("backend", ["aot_eager", "irc"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_it_trains_under_torch_compile(backend, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(lambda *xs: our_rms_norm(*xs).sin(), backend=backend, dynamic=dynamic, fullgraph=True)
    for rows in (3, 5):
        assert_same_gradients(compiled, lambda *xs: torch_rms_norm(*xs).sin(), operands((rows, 8), (8,)))


def test_its_node_has_its_name():
    assert our_rms_norm(*operands((2, 8), (8,))).grad_fn.name() == "ad.rms_normBackward"


def test_a_repeated_call_is_still_seen_by_tracers_and_on_other_devices():
    inputs = operands((2, 8), (8,))
    for _ in range(2):
        assert_same_gradients(our_rms_norm, torch_rms_norm, inputs)
    for before_dispatch in (False, True):
        assert "irc.ad_rms_norm" in make_fx(our_rms_norm, pre_dispatch=before_dispatch)(*inputs).code
    assert our_rms_norm(*(each.to("meta") for each in inputs)).is_meta


def test_many_shapes_share_open_code():
    for rows in range(2, 14):
        assert_same_gradients(our_rms_norm, torch_rms_norm, operands((rows, rows + 1), (rows + 1,)))


def test_second_derivatives_and_pytorchs_own_checks():
    inputs = operands((2, 3), (3,), dtype=torch.float64)
    assert torch.autograd.gradgradcheck(our_rms_norm, inputs)
    torch.library.opcheck(torch.ops.irc.ad_rms_norm.default, (*inputs, 0.5))


def test_tuples_integers_and_overloads():
    ops, ids = irc.ops, torch.tensor([2, 0, 2])
    assert_same_gradients(
        lambda *xs: ops["concatenate"](xs, axis=1), lambda *xs: torch.cat(xs, 1), operands((2, 3), (2, 1))
    )
    assert_same_gradients(lambda x: ops["topk"](x, k=2)[0], lambda x: x.topk(2)[0], operands((3, 5)))
    assert_same_gradients(lambda x: ops["take"](x, ids, axis=0), lambda x: x[ids], operands((3, 5)))
    assert_same_gradients(OPS["ad.twice"], lambda x: 2 * x, operands((3,)))
    assert_same_gradients(OPS["ad.twice"], lambda x: x * x, operands((3, 2)))


@pytest.mark.parametrize(
    ("name", "attrs", "theirs"),
    [
        ("nn.relu", {}, functional.relu),
        ("nn.leaky_relu", {"alpha": 0.25}, lambda x: functional.leaky_relu(x, 0.25)),
        ("nn.elu", {"alpha": 0.5}, lambda x: functional.elu(x, 0.5)),
        ("nn.hard_swish", {}, functional.hardswish),
        ("nn.hard_sigmoid", {"alpha": 1 / 6}, functional.hardsigmoid),
        ("nn.mish", {}, functional.mish),
        ("clip", {"a_min": -3, "a_max": 1}, lambda x: x.clamp(-3, 1)),
        ("max", {}, torch.amax),
        ("cummin", {"axis": 0}, lambda x: x.cummin(0)[0]),
        ("cumprod", {"axis": 0}, lambda x: x.cumprod(0)),
        ("asinh", {}, torch.asinh),
    ],
)
def test_ties_and_kinks(name, attrs, theirs):
    x = torch.tensor([3.0, 3.0, 1.0, 0.0, -3.0, -3.0, 0.0, 0.5], requires_grad=True)
    assert_same_gradients(lambda x: irc.ops[name](x, **attrs), theirs, [x])


@pytest.mark.parametrize("compiles", [False, True])
def test_a_missing_gradient_is_an_error_and_never_a_zero(compiles):
    def call(x):
        return OPS["ad.from_bits"](x)

    result = (torch.compile(call, backend="aot_eager") if compiles else call)(*operands((3,)))
    with pytest.raises(irc.Error, match="ad.from_bits has no gradient"):
        result.sum().backward()


def test_a_resnet_block():
    def block(x, w1, w2, skip, gamma, beta):
        y = functional.batch_norm(functional.conv2d(x, w1, None, 2, 1), None, None, gamma, beta, training=True).relu()
        y = (functional.conv2d(y, w2, None, 1, 1) + functional.conv2d(x, skip, None, 2)).relu()
        return functional.max_pool2d(y, 3, 2, 1)

    inputs = operands((2, 8, 12, 11), (16, 8, 3, 3), (16, 16, 3, 3), (16, 8, 1, 1), (16,), (16,))
    assert_same_gradients(OPS["ad.block"], block, inputs)


def test_an_lstm():
    def ours(x, h, c, *weights):
        return irc.ops["nn.recurrent"](x, (h, c), weights, cell="lstm", bidirectional=True)[0]

    def theirs(x, h, c, *weights):
        return torch.lstm(x, (h, c), weights, True, 1, 0.0, True, True, False)[0]

    assert_same_gradients(
        ours, theirs, operands((6, 3, 5), (2, 3, 4), (2, 3, 4), *[(16, 5), (16, 4), (16,), (16,)] * 2)
    )


def test_an_encoder_layer():
    def layer(x, qkv, out, up, down, gamma, beta):
        q, k, v = (x @ qkv.T).unflatten(-1, (12, -1)).transpose(1, 2).chunk(3, 1)
        seen = functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        y = functional.layer_norm(x + seen @ out.T, gamma.shape, gamma, beta)
        return y + functional.gelu(y @ up.T) @ down.T

    x, *weights = operands((2, 9, 32), (96, 32), (32, 32), (64, 32), (32, 64), (32,), (32,))
    assert_same_gradients(OPS["ad.encoder"], layer, [x, *(0.2 * each for each in weights)])


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_ltq_has_the_gradient_of_its_ramp(bits):
    count = 2**bits - 1

    def spelled_out(x, a, start, scale1, scale2):
        widths = a.clamp(min=1e-3)
        along = ((x * scale1)[..., None] - (start + widths.cumsum(0) - widths)) / widths
        ramp = along.clamp(0, 1).sum(-1)
        return ((along > 0.5).sum(-1) + ramp - ramp.detach()) * (2 / count) * scale2

    (x,) = operands((4, 8, 9))
    a = (0.5 + torch.rand(count)) * 2 / count
    a[1:2] = -1
    learned = [each.requires_grad_() for each in (a, torch.tensor([-0.1]), torch.tensor([1.1]), torch.tensor([0.9]))]
    assert_same_gradients(lambda *xs: irc.ops["ltq"](*xs, num_bits=bits), spelled_out, [x, *learned])
