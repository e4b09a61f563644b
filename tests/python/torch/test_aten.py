"""Programs from `torch.export`."""

import inspect
import re
from pathlib import Path

import irc_compiler as irc
import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
from irc_compiler import aten
from irc_compiler._definitions import new_compiler
from torch import nn
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree


class Function(nn.Module):
    def __init__(self, function, layer=None):
        super().__init__()
        self.function, self.layer = function, layer

    def forward(self, *xs):
        return self.function(*xs) if self.layer is None else self.function(self.layer, *xs)


def exported(model, *inputs, axes=None):
    """`axes` has a dict of `Dim`s for each input."""
    model = model if isinstance(model, nn.Module) else Function(model)
    shapes = None if axes is None else (tuple(axes),) if isinstance(model, Function) else tuple(axes)
    return torch.export.export(model.eval(), inputs, dynamic_shapes=shapes)


def assert_same(found, wanted):
    torch.testing.assert_close(pytree.tree_leaves(found), pytree.tree_leaves(wanted), rtol=1e-5, atol=1e-5)


def operators_of(module, *passes):
    return re.findall(r"^\s+(?:%\S+ = )?([a-z][\w.]*)\(", module.run_passes(*passes).text(summarise=True), re.MULTILINE)


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def test_layers_stay_whole():
    class Layers(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.group, self.norm = nn.Conv2d(3, 4, 3), nn.GroupNorm(2, 4), nn.LayerNorm(6)
            self.linear = nn.Linear(6, 6)

        def forward(self, x):
            y = F.gelu(self.linear(self.norm(F.hardswish(self.group(self.conv(x))))))
            return F.scaled_dot_product_attention(y, y, y, is_causal=True)

    model, x = Layers(), torch.randn(2, 3, 7, 8)
    module = irc.load(exported(model, x))
    for name in ("conv2d", "group_norm", "hardswish", "layer_norm", "linear", "gelu", "scaled_dot_product_attention"):
        assert f" = aten.{name}(" in str(module).partition("def @main")[2]
    whole = {"nn.conv2d", "nn.group_norm", "nn.hard_swish", "nn.layer_norm", "nn.dense", "nn.gelu", "nn.softmax"}
    assert whole <= set(operators_of(module, "fold-constants"))
    assert_same(irc.compile(module)(x), model(x))
    assert_same(irc.parse(str(module)).interpret(x), model(x))


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: Function(
            lambda layer, x: layer(x), nn.LSTM(8, 5, 2, batch_first=True, bidirectional=True, proj_size=3)
        ),
        lambda: Function(lambda layer, x: layer(x), nn.GRU(8, 5, bias=False)),
        lambda: Function(lambda layer, x: layer(x, x, x), nn.MultiheadAttention(8, 2, batch_first=True)),
        lambda: Function(lambda layer, x: layer(x), nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)),
        lambda: Function(lambda x: torch.cat((-x[..., 4:], x[..., :4]), -1)),
    ],
)
def test_sequence_layers(make, decomposed):
    model, x = make(), torch.randn(2, 3, 8)
    program = exported(model, x)
    assert_same(irc.load(program.run_decompositions() if decomposed else program).interpret(x), model(x))


def test_the_lstm_that_aot_autograd_sees():
    model, x = nn.LSTM(4, 5, batch_first=True, bidirectional=True).eval(), torch.randn(2, 3, 4)
    weights = dict(model.named_parameters())
    graph = make_fx(lambda x, weights: torch.func.functional_call(model, weights, x))(x, weights)
    compiler = new_compiler({}, with_aten=True)
    assert_same(compiler.interpret(aten.import_graph(graph, compiler), x, *weights.values()), model(x))


@pytest.mark.parametrize("ends", [[0, 1, 1, 3], [7, 7, 8, 13], [1, 40, 47, 60]])
def test_grouped_products(ends):
    inputs = (
        torch.randn(ends[-1], 16).bfloat16(),
        torch.randn(4, 16, 8).bfloat16(),
        torch.tensor(ends, dtype=torch.int32),
    )
    model = irc.compile(exported(torch._grouped_mm, *inputs))
    torch.testing.assert_close(model(*inputs), torch._grouped_mm(*inputs))


TURNS = torch.polar(torch.ones(6, 8), torch.arange(48.0).reshape(6, 8))


def spectral_layer(x):
    modes = torch.fft.rfft2(x)
    kept = torch.zeros_like(modes)
    kept[..., :8] = torch.einsum("bik,ik->bik", modes[..., :8], TURNS.conj())
    return torch.fft.irfft2(kept, norm="ortho")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.view_as_real(torch.view_as_complex(x.reshape(2, 6, 8, 2)) * TURNS).flatten(2),
        lambda x: torch.stft(x.flatten(1), 16, 4, window=torch.hann_window(16), return_complex=True).abs() ** 2,
        lambda x: torch.fft.fftn(x, dim=(1, 2)).real,
        lambda x: (torch.exp(1j * x) / (2 + x * 1j) - x).conj().imag,
        spectral_layer,
    ],
)
def test_complex_values_inside_a_model(function):
    x = torch.randn(2, 6, 16)
    assert_same(irc.compile(exported(function, x))(x), function(x))


def test_a_fraction_is_searched_among_integers():
    def function(edges):
        return torch.searchsorted(edges, 2.5), torch.bucketize(-0.5, edges, right=True)

    edges = torch.arange(4)
    assert_same(irc.load(exported(function, edges)).interpret(edges), function(edges))


SCALES, ZEROS = torch.tensor([0.02, 0.3, 0.007]), torch.tensor([3, -5, 0], dtype=torch.int32)


def through_codes(x, kind, *arguments):
    codes = getattr(torch.ops.quantized_decomposed, f"quantize_per_{kind}")(x, *arguments)
    return codes, getattr(torch.ops.quantized_decomposed, f"dequantize_per_{kind}")(codes, *arguments)


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 7, 0, 15),
        lambda x: torch.fake_quantize_per_tensor_affine(x, SCALES[:1], ZEROS[:1], -128, 127),
        lambda x: torch.fake_quantize_per_channel_affine(x, SCALES, ZEROS, 0, -128, 127),
        lambda x: through_codes(x, "tensor", 0.02, 9, 0, 255, torch.uint8),
        lambda x: through_codes(x, "channel", SCALES, ZEROS, 0, -127, 127, torch.int8),
    ],
)
def test_quantization_rounds_ties_as_pytorch_does(function, decomposed):
    x = torch.arange(-300, 300).expand(3, -1) * 0.01
    program = exported(function, x)
    assert_same(irc.compile(program.run_decompositions() if decomposed else program)(x), function(x))


def test_one_compile_serves_all_sizes():
    def function(x):
        y = F.interpolate(F.max_pool2d(x, 2, ceil_mode=True), size=x.shape[2:], mode="bilinear")
        return (x + y).flatten(2)[:, :, 1:] * torch.arange(x.shape[2] * x.shape[3] - 1) / x.shape[0]

    axes = {0: Dim("batch", max=8), 2: Dim.AUTO, 3: Dim.AUTO}
    model = irc.compile(exported(function, torch.randn(2, 3, 8, 10), axes=[axes]))
    assert str(next(iter(model.inputs.values())).shape[0]) == "batch"
    for shape in [(2, 3, 8, 10), (1, 3, 5, 7), (8, 3, 12, 6)]:
        x = torch.randn(shape)
        torch.testing.assert_close(model(x), function(x), rtol=1e-4, atol=1e-3)
    assert model.compile_count == 1
    with pytest.raises(irc.Error, match="batch"):
        model(torch.randn(9, 3, 8, 10))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.interpolate(x, scale_factor=0.7),
        lambda x: F.unfold(x, 3, stride=2),
        lambda x: F.pixel_shuffle(x, 2).chunk(2, -1),
        lambda x: F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], enable_gqa=True),
    ],
)
def test_open_images(function):
    model = irc.compile(exported(function, torch.randn(2, 4, 9, 10), axes=[{2: Dim.AUTO, 3: Dim.AUTO}]))
    x = torch.randn(2, 4, 20, 13)
    assert_same(model(x), function(x))


def test_refusal_fixes_only_the_sizes_that_an_operator_needs():
    graph = make_fx(lambda x, w: F.conv1d(x, w), tracing_mode="symbolic")(torch.ones(2, 3, 9), torch.ones(4, 3, 5))
    compiler = new_compiler({}, with_aten=True)
    assert [aten.refusal(node, compiler) for node in graph.graph.nodes] == [None] * len(graph.graph.nodes)
    inputs = torch.randn(6, 3, 7), torch.randn(4, 3, 5)
    assert_same(compiler.interpret(aten.import_graph(graph, compiler), *inputs), F.conv1d(*inputs))


@pytest.mark.parametrize("saved", [False, True])
def test_sizes_that_would_take_another_path_are_refused(saved, tmp_path):
    program = exported(lambda x: x + 1 if x.shape[0] % 3 == 1 else x - 1, torch.ones(4), axes=[{0: Dim.AUTO}])
    if saved:
        torch.export.save(program, tmp_path / "model.pt2")
        program = torch.export.load(tmp_path / "model.pt2")
    model = irc.compile(program)
    assert_same(model(torch.zeros(7)), torch.ones(7))
    with pytest.raises(irc.Error, match=r"traced for sizes with .*% 3 == 1"):
        model(torch.zeros(6))


def test_derived_axes_are_checked():
    half = Dim("half", max=50)
    program = exported(
        lambda x, y: x.sum() + y.sum(), torch.ones(8), torch.ones(5), axes=[{0: 2 * half}, {0: half + 1}]
    )
    model = irc.compile(program)
    assert model(torch.ones(12), torch.ones(7)) == 19
    for lengths in [(13, 7), (12, 6)]:
        with pytest.raises(irc.Error, match="traced for sizes"):
            model(*map(torch.ones, lengths))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[x > 0] * 2,
        lambda x: torch.where(x > 0),
        lambda x: torch.argwhere(x > 0),
        lambda x: x.repeat_interleave((x[:, 0] * 2).abs().long(), dim=0),
        lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
        lambda x: x * x.argmax().item(),
    ],
)
def test_results_that_depend_on_data(function):
    model = irc.compile(exported(function, torch.randn(3, 4)))
    for x in (torch.randn(3, 4) + 1, torch.randn(3, 4) - 1):
        assert_same(model(x), function(x))


def test_changes_in_place_show_through_views():
    def function(x):
        y = x * 2
        row = y[0]
        y.relu_()
        y[:, 1:] += 1
        return row, y

    x = torch.randn(3, 4)
    assert_same(irc.load(exported(function, x)).interpret(x), function(x))


def test_a_changed_input_is_left_alone_with_a_note():
    x = torch.ones(3)
    with pytest.warns(irc.Note, match="changes its input"):
        module = irc.load(exported(lambda x: x.add_(1) * 2, torch.ones(3)))
    assert module.interpret(x).tolist() == [4, 4, 4] and x.tolist() == [1, 1, 1]


class Cache(nn.Module):
    def __init__(self, first):
        super().__init__()
        self.register_buffer("rows", torch.full((4, 2), first))

    def forward(self, row, at):
        self.rows.index_copy_(0, at, row)
        return self.rows.sum(0)


def test_a_changed_buffer_becomes_the_state_of_a_session():
    with pytest.warns(irc.Note, match="session"):
        session = irc.compile(exported(Cache(0.0), torch.zeros(1, 2), torch.tensor([0]))).session()
    eager = Cache(0.0)
    for at in (0, 2, 0):
        inputs = torch.randn(1, 2), torch.tensor([at])
        assert_same(session(*inputs), eager(*inputs))
    with pytest.raises(irc.Error, match="changes 'rows', which does not start as zeros"):
        irc.load(exported(Cache(1.0), torch.zeros(1, 2), torch.tensor([0])))


def test_outputs_are_named_after_their_keys():
    module = irc.load(exported(lambda x: {"logits": x + 1, "past": [x * 2, None, x * 3]}, torch.ones(2)))
    assert list(module.outputs) == ["logits", "past.0", "past.2"]


def test_source_lines_reach_explanations_pictures_and_errors(tmp_path):
    class Lookup(nn.Module):
        def forward(self, table, ids):
            return F.embedding(ids, table).exp()

    place = f"test_aten.py:{inspect.getsourcelines(Lookup.forward)[1] + 1}"
    module = irc.load(exported(Lookup(), torch.ones(5, 2), torch.tensor([1, 2])))
    assert place in module.explain()
    module.view(tmp_path / "graph.html")
    assert place in (tmp_path / "graph.html").read_text()
    with pytest.raises(irc.Error, match=f"(?s){place}.*index 5"):
        irc.compile(module)(torch.ones(5, 2), torch.tensor([1, 5]))


def test_one_error_lists_all_that_is_missing_and_a_library_supplies_it(tmp_path):
    class Special(nn.Module):
        def forward(self, x):
            return torch.lgamma(x) + torch.digamma(x)

    program = exported(Special(), torch.ones(2))
    with pytest.raises(irc.Error, match=r"(?s)test_aten.py:\d+.*aten.lgamma, aten.digamma.*op aten.lgamma\(%self"):
        irc.load(program)
    (tmp_path / "more.relay").write_text(
        "op aten.lgamma(%self: auto) -> auto { %self * 10 }\nop aten.digamma(%self: auto) -> auto { %self + 2 }"
    )
    assert irc.load(program, libs=tmp_path / "more.relay").interpret(torch.ones(2)).tolist() == [13, 13]


def test_a_user_replaces_a_definition(tmp_path):
    (tmp_path / "relu.relay").write_text("op aten.relu(%self: auto) -> auto { maximum(%self, 5) }")
    x = torch.tensor([1.0, 7.0])
    assert irc.load(exported(torch.relu, x), libs=tmp_path / "relu.relay").interpret(x).tolist() == [5, 7]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: F.dropout(x, training=True), "random"),
        (lambda x: x + torch.rand(4), "random"),
        (lambda x: torch.fft.rfft(x), "cannot take or give a complex tensor"),
        (lambda x: torch.fft.rfft(x, 4096).real, "up to 2048"),
    ],
)
def test_refusals_give_their_reason(function, reason):
    with pytest.raises(irc.Error, match=reason):
        irc.load(exported(function, torch.ones(4)))


def staircase(x, a, start):
    out, level, threshold = torch.tensor(0.0), torch.tensor(0.0), start
    widths = torch.where(a > 1e-3, a, 1e-3)
    for i in range(len(a)):
        level = level + 2.0 / len(a)
        threshold = threshold + (widths[0] / 2 if i == 0 else widths[i - 1] / 2 + widths[i] / 2)
        out = torch.where(x > threshold, level, out)
    return out


@torch.library.custom_op("custom_ops::LTQ", mutates_args=())
def custom_ltq(
    x: torch.Tensor, a: torch.Tensor, start: torch.Tensor, scale1: torch.Tensor, scale2: torch.Tensor, num_bits: int
) -> torch.Tensor:
    return staircase(x * scale1, a, start) * scale2


custom_ltq.register_fake(lambda x, *rest: torch.empty_like(x))


class Ltq(nn.Module):
    def __init__(self, spelling):
        super().__init__()
        self.spelling = spelling
        self.a, self.start = nn.Parameter(0.2 + torch.rand(7) / 5), nn.Parameter(torch.tensor([-0.1]))
        self.scale1, self.scale2 = nn.Parameter(torch.tensor([0.9])), nn.Parameter(torch.tensor([1.2]))

    def forward(self, x):
        if self.spelling == "operator":
            return torch.ops.custom_ops.LTQ(x, self.a, self.start, self.scale1, self.scale2, 3)
        out = staircase(x * self.scale1, self.a, self.start)
        if self.spelling == "training":
            smooth = (x * self.scale1 - self.start).clamp(0, 2)
            out = out.detach() + smooth - smooth.detach()
        return out * self.scale2


@pytest.mark.parametrize("spelling", ["plain", "training"])
def test_a_staircase_is_raised_to_ltq(spelling):
    model, x = Ltq(spelling), torch.randn(64)
    module = irc.load(exported(model, x))
    operators = operators_of(module, "fold-constants", "raise")
    assert operators.count("ltq") == 1 and "where" not in operators
    assert_same(irc.compile(module)(x), model(x))


def test_a_custom_operator_binds_by_its_name():
    model, x = Ltq("operator"), torch.randn(64)
    with pytest.warns(irc.Note, match="custom_ops::LTQ is read as the built-in operator ltq"):
        module = irc.load(exported(model, x))
    assert operators_of(module, "fold-constants") == ["ltq"]
    assert_same(irc.compile(module)(x), model(x))


def test_the_manuals_snippets():
    page = (Path(__file__).resolve().parents[3] / "docs" / "aten.md").read_text()
    names = {}
    for snippet in re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        exec(snippet, names)
    assert_same(names["y"], names["net"](torch.ones(5, 4)))
    x = torch.linspace(-2, 2, 5)
    assert_same(irc.load(exported(torch.erfc, x)).interpret(x), x.erfc())
