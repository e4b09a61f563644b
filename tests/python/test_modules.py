"""Modules: printing, passes, explanations, libraries and pictures."""

import ctypes
import pickle
import subprocess
import sys

import irc_compiler as irc
import numpy as np
import pytest

TEXT = """
def @main(%x: Tensor[(2, 3), float32]) {
  nn.relu(%x + (1f + 2f))
}
"""
X = np.array([[-9, 0, 1], [2, 3, -4]], np.float32)


def test_passes_give_a_new_module_that_reads_back():
    module = irc.parse(TEXT)
    folded = module.run_passes("fold-constants")
    assert "add(%x, 3f)" in str(folded) and "add(%x, 3f)" not in str(module)
    assert str(irc.parse(str(folded))) == str(folded) == str(pickle.loads(pickle.dumps(folded)))
    np.testing.assert_array_equal(folded.interpret(X), np.maximum(X + 3, 0))
    with pytest.raises(irc.Error, match="did you mean 'raise'"):
        module.run_passes("rais")


def test_large_constants_are_saved_but_not_printed(tmp_path):
    weights = np.random.default_rng(0).standard_normal(1 << 19, np.float32)
    text = "def @main(%x: float32, %w: Tensor[(n), float32]) { %w * %x }"
    module = irc.parse(text, params={"w": weights})
    assert len(str(module)) < 1000 and "left out" in str(module)
    module.save(tmp_path / "large.relay")
    np.testing.assert_array_equal(irc.compile(tmp_path / "large.relay")(2), 2 * weights)


def test_an_error_is_the_commands_diagnostic():
    with pytest.raises(irc.Error, match=r"<text>:3:3: error: unknown operator 'nn.rellu'\n.*\n.*\^"):
        irc.parse(TEXT.replace("relu", "rellu"))


def test_each_stage_is_text():
    module = irc.parse(TEXT)
    assert "Primitive=1" in module.emit("graph")
    assert "define" in module.emit("llvm")
    assert "fadd" in module.emit("asm", target="aarch64-linux-gnu")
    assert "nn.relu" in module.explain(threads=1)
    with pytest.raises(irc.Error, match="unknown stage"):
        module.emit("binary")


@pytest.mark.parametrize("cpu", [None, "all", ["host", "all"]])
def test_a_built_library_runs(tmp_path, cpu):
    irc.parse(TEXT).build(tmp_path / "tiny.so", cpu=cpu)
    y = np.empty_like(X)
    inputs, outputs = (ctypes.c_void_p * 1)(X.ctypes.data), (ctypes.c_void_p * 1)(y.ctypes.data)
    assert ctypes.CDLL(str(tmp_path / "tiny.so")).tiny_run(inputs, outputs) == 0
    np.testing.assert_array_equal(y, np.maximum(X + 3, 0))
    assert (tmp_path / "tiny.h").exists()


def test_pictures_for_files_and_notebooks(tmp_path, monkeypatch):
    module = irc.parse(TEXT)
    for ending, start in {"html": "<!", "svg": "<", "dot": "digraph"}.items():
        module.view(tmp_path / f"graph.{ending}")
        text = (tmp_path / f"graph.{ending}").read_text()
        assert text.startswith(start) and "nn.relu" in text
    with pytest.raises(irc.Error, match="ends in .html"):
        module.view(tmp_path / "graph.png")
    assert "<svg" in module._repr_svg_()
    monkeypatch.setenv("PATH", str(tmp_path))
    assert module._repr_svg_() is None


def test_the_package_carries_the_command():
    done = subprocess.run([sys.executable, "-m", "irc_compiler", "--version"], capture_output=True, text=True)
    assert done.stdout.strip() == f"irc {irc.__version__}"


def test_the_interpreters_results_have_their_own_memory():
    module = irc.parse("def @main(%x: Tensor[(2), float32]) { (%x, const(1f, Tensor[(2), float32])) }")
    x = np.zeros(2, np.float32)
    for result in module.interpret(x):
        result += 5
    assert [result.tolist() for result in module.interpret(x)] == [[0, 0], [1, 1]]
