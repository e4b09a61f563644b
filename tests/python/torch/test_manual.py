"""The Python snippets of the README and the manual run, and give right answers."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import torch

ROOT = Path(__file__).resolve().parents[3]
HEADER = '<ir_version: 8, opset_import: ["": 17]>'
MODEL = "g (float[2, 4] x) => (float[2, 4] y) { y = Neg(x) }"
DECODER = """g (float[n, 4] x, float[past, 4] past0) => (float[1, 1] logits, float[all, 4] present0) {
  present0 = Concat<axis = 0>(past0, x)
  logits = ReduceSum(present0)
}"""


def snippets(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def test_the_readmes_example():
    (example,) = snippets("README.md")
    names = {}
    exec(example, names)
    h = names["linear"](names["x"])
    torch.testing.assert_close(names["y"], h + torch.sin(2 * h) ** 2 / 2)


def test_the_readmes_custom_onnx_operator(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    export, run = re.findall(r"^\$ (?:python|irc) (.*)", (ROOT / "README.md").read_text(), re.MULTILINE)
    subprocess.run([sys.executable, *export.split()], cwd=tmp_path, check=True)
    subprocess.run([sys.executable, "-m", "irc_compiler", *run.split()], cwd=tmp_path, check=True)


def test_the_python_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(onnx.parser.parse_model(HEADER + MODEL), "model.onnx")
    onnx.save(onnx.parser.parse_model(HEADER + DECODER), "decoder.onnx")
    x, net = torch.ones(2, 4), torch.nn.Linear(4, 3)
    names = {"torch": torch, "x": x, "gain": torch.ones(4), "net": net}
    for snippet in snippets("docs/python.md"):
        exec(snippet, names)
    np.testing.assert_array_equal(names["outputs"]["y"], -x)
    assert names["logits"].item() == 8
    assert "negative(" in capsys.readouterr().out
    assert {"model.html", "model.so", "model.h"} <= {path.name for path in tmp_path.iterdir()}
    torch.testing.assert_close(names["y"], net(x))


def test_the_gradients_page_learns_a_step():
    (example,) = snippets("docs/gradients.md")
    names = {}
    exec(example, names)
    # Of 16 even levels for a normal distribution, the best are about a third apart.
    assert 0.3 < names["step"].item() < 0.4


def test_the_training_tutorial_ends_in_an_integer_network(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    page, names = "docs/training.md", {}
    for snippet in snippets(page):
        exec(snippet, names)
    assert names["y"].tolist() == [0, 0.5, 7.5]
    torch.testing.assert_close(names["x"].grad, torch.tensor([0.84, 1.5, 0]), rtol=0, atol=0.005)
    assert names["accuracy"] > 0.95
    assert capsys.readouterr().out.count(*snippets(page, "text")) == 2

    Path("classify.c").write_text(*snippets(page, "c"))
    np.savetxt("points.txt", names["points"])
    printed = subprocess.check_output(["bash", "-ec", *snippets(page, "sh")], text=True)
    assert list(map(int, printed.split())) == names["net"](names["points"]).argmax(1).tolist()
