"""irc's operators, and compiled models, on torch tensors."""

import io
import subprocess
import sys

import irc_compiler as irc
import onnx
import pytest
import torch

RMS_NORM = """
op my.rms_norm(%x: Tensor[(B..., K), T], %gain: Tensor[(K), T], epsilon: float = 1e-6f) -> Tensor[(B..., K), T] {
  %x * rsqrt(mean(%x * %x, axis=[-1], keepdims=True) + epsilon) * %gain
}
"""
rms_norm = irc.define(RMS_NORM)["my.rms_norm"]


def reference(x, gain, epsilon=1e-6):
    return torch.nn.functional.rms_norm(x, gain.shape, gain, epsilon)


class Block(torch.nn.Module):
    def __init__(self, norm=rms_norm):
        super().__init__()
        torch.manual_seed(0)
        self.norm, self.linear, self.gain = norm, torch.nn.Linear(8, 8), torch.nn.Parameter(torch.rand(8))

    def forward(self, x):
        return self.norm(self.linear(x), self.gain, epsilon=0.25).relu()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_tensors_give_tensors(dtype):
    x, gain = torch.randn(8, 3).to(dtype).T, torch.rand(8).to(dtype)
    tolerance = 4 * torch.finfo(dtype).eps
    got = rms_norm(x, gain, epsilon=0.5)
    torch.testing.assert_close(got, reference(x, gain, 0.5), rtol=tolerance, atol=tolerance)


def test_a_model_takes_tensors_of_any_layout():
    model = irc.compile(irc.parse("def @main(%x: Tensor[(n, 2), float32], %y: float32) { %x * %y }"))
    x = torch.randn(2, 5, requires_grad=True)
    for each in (x.T, x.T[1:4], x[0, :2].expand(3, 2), x.T[:0], torch._neg_view(x.T.contiguous())):
        torch.testing.assert_close(model(each, torch.tensor(2.0)), 2 * each)
    with pytest.raises(irc.Error, match="'x'.*float32.*float64|'x'.*float64.*float32"):
        model(x.T.double(), 2)
    with pytest.raises(irc.Error, match="'x'.*on meta"):
        model(torch.empty(3, 2, device="meta"), 2)


def test_numbers_tuples_and_attributes():
    x = torch.arange(6).reshape(2, 3)
    assert irc.ops["add"](x, 2).tolist() == (x + 2).tolist()
    assert irc.ops["concatenate"]([x, x], axis=1).tolist() == torch.cat([x, x], 1).tolist()
    assert [part.tolist() for part in irc.ops["split"](x, indices_or_sections=2)] == [[[0, 1, 2]], [[3, 4, 5]]]
    assert irc.ops["cast"](x, dtype=torch.float16).dtype == torch.float16
    with pytest.raises(irc.Error, match="my.rms_norm"):
        rms_norm(torch.ones(2, 3), torch.ones(4))


def test_the_registration_passes_pytorchs_own_checks():
    torch.library.opcheck(torch.ops.irc.my_rms_norm.default, (torch.randn(3, 8), torch.rand(8), 0.5))


@pytest.mark.parametrize("strict", [False, True])
def test_export_keeps_one_node_with_symbolic_shapes(strict):
    shapes = [{0: torch.export.Dim("batch")}]
    program = torch.export.export(Block(), (torch.randn(3, 8),), dynamic_shapes=shapes, strict=strict)
    (node,) = program.graph.find_nodes(op="call_function", target=torch.ops.irc.my_rms_norm.default)
    assert isinstance(node.meta["val"].shape[0], torch.SymInt)
    assert irc.load(program).text().split("def @main")[1].count("my.rms_norm(") == 1
    x = torch.randn(7, 8)
    torch.testing.assert_close(irc.compile(program)(x), Block(reference)(x))


def test_a_saved_program_opens_in_another_process(tmp_path):
    path, x = tmp_path / "block.pt2", torch.ones(3, 8)
    torch.export.save(torch.export.export(Block(), (x,)), path)
    script = f"import irc_compiler as irc, torch; irc.define({RMS_NORM!r}); "
    script += f"print(float(irc.compile(torch.export.load({str(path)!r}))(torch.ones(3, 8)).sum()))"
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert float(printed) == pytest.approx(Block(reference)(x).sum().item(), rel=1e-5)


@pytest.mark.parametrize("dynamo", [True, False])
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning", "error::irc_compiler.Note")
def test_onnx_export_keeps_one_node_that_irc_binds(dynamo):
    x, file = torch.randn(3, 8), io.BytesIO()
    program = torch.onnx.export(Block().eval(), (x,), None if dynamo else file, dynamo=dynamo, verbose=False)
    model = program.model_proto if dynamo else onnx.load_from_string(file.getvalue())
    assert [node.op_type for node in model.graph.node if node.domain == "irc"] == ["my.rms_norm"]
    torch.testing.assert_close(irc.compile(model)(x), Block(reference)(x))


@pytest.mark.parametrize("backend", ["aot_eager", "irc"])
@torch.no_grad()
def test_torch_compile_takes_an_operator_without_a_graph_break(backend):
    def function(x):
        return irc.ops["nn.softmax"](Block.forward(block, x), axis=0)

    block, x = Block(), torch.randn(3, 8)
    got = torch.compile(function, backend=backend, fullgraph=True)(x)
    torch.testing.assert_close(got, Block(reference)(x).softmax(0))


def test_irc_shares_a_process_with_onnx_runtime_whichever_comes_first():
    program = """
text = '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = Neg(x) }'
model, x = onnx.parser.parse_model(text), torch.ones(2)
theirs = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x.numpy()})[0]
assert irc_compiler.compile(model)(x).tolist() == theirs.tolist() == [-1, -1]
"""
    for imports in ("irc_compiler, torch, onnx, onnxruntime", "onnxruntime, onnx, torch, irc_compiler"):
        subprocess.run([sys.executable, "-c", f"import {imports}\n{program}"], check=True)
