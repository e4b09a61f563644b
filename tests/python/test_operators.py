"""Operators as functions of NumPy arrays."""

import copy
import pickle

import irc_compiler as irc
import numpy as np
import pytest

RMS_NORM = """
/// Root-mean-square norm.
op my.rms_norm(%x: Tensor[(B..., K), T], %gain: Tensor[(K), T], epsilon: float = 1e-6f) -> Tensor[(B..., K), T] {
  %x * rsqrt(mean(%x * %x, axis=[-1], keepdims=True) + epsilon) * %gain
}
"""
RANDOM = np.random.default_rng(0)


def rms_norm(x, gain, epsilon=1e-6):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon) * gain


def scaling(name, factor):
    return irc.define(f"op {name}(%x: Tensor[S, T]) -> Tensor[S, T] {{ compute [i...] {{ %x[i...] * {factor} }} }}")[
        name
    ]


def test_a_definition_is_a_function():
    op = irc.define(RMS_NORM)["my.rms_norm"]
    x, gain = RANDOM.standard_normal((2, 3, 8)), RANDOM.standard_normal(8)
    np.testing.assert_allclose(op(x, gain), rms_norm(x, gain), rtol=1e-6)
    np.testing.assert_allclose(op(x, gain, epsilon=np.float32(0.5)), rms_norm(x, gain, 0.5))
    assert irc.ops["my.rms_norm"] is op is irc.define(RMS_NORM)["my.rms_norm"]
    assert copy.deepcopy(op) is op is pickle.loads(pickle.dumps(op))
    assert "Root-mean-square" in op.__doc__


def test_changing_shapes_end_in_open_code():
    op = irc.define(RMS_NORM.replace("my.", "open."))["open.rms_norm"]
    for rows, columns in RANDOM.integers(2, 90, (60, 2)):
        x, gain = RANDOM.standard_normal((rows, columns)), RANDOM.standard_normal(columns)
        np.testing.assert_allclose(op(x, gain), rms_norm(x, gain), rtol=1e-6)
    assert op.core.compile_count == 9
    with pytest.raises(irc.Error, match="open.rms_norm"):
        op(np.ones((5, 6)), np.ones(7))


def test_open_code_still_broadcasts_ones():
    for size in range(2, 14):
        irc.ops["subtract"](np.ones((size, size), np.int16), np.ones((size + 1, size), np.int16)[:size])
    column, row = np.arange(3, dtype=np.int16)[:, None], np.arange(4, dtype=np.int16)[None]
    np.testing.assert_array_equal(irc.ops["subtract"](column, row), column - row)


def test_tuples_go_in_and_come_out():
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    np.testing.assert_array_equal(irc.ops["concatenate"]([x, x[:1]], axis=0), np.concatenate([x, x[:1]]))
    left, right = irc.ops["split"](x, indices_or_sections=[1], axis=1)
    assert (left.tolist(), right.tolist()) == ([[0], [3]], [[1, 2], [4, 5]])


def test_numbers_take_a_dtype_that_the_operator_accepts():
    assert irc.ops["add"](np.ones(2, np.float16), 2).dtype == np.float16
    assert irc.ops["add"](np.ones(2, np.float64), 0.1).tolist() == [1.1, 1.1]
    assert irc.ops["qnn.quantize"](np.array([1, -2], np.float32), 0.5, 3, out_dtype=np.int8).tolist() == [5, -1]
    assert irc.ops["qnn.dequantize"](np.array([5, -1], np.int8), 0.5, 3).tolist() == [1, -2]
    with pytest.raises(irc.Error, match="int8 cannot hold"):
        irc.ops["add"](np.ones(2, np.int8), 300)


def test_a_wrong_call_is_the_compilers_error():
    x = np.ones((2, 3), np.float32)
    with pytest.raises(irc.Error, match="axes.*did you mean 'axis'|did you mean 'axis'"):
        irc.ops["nn.softmax"](x, axes=1)
    with pytest.raises(irc.Error, match="nn.softmax"):
        irc.ops["nn.softmax"](x, x)
    with pytest.raises(irc.Error, match="the attribute 'axis'"):
        irc.ops["nn.softmax"](x, axis=object())
    with pytest.raises(irc.Error, match="did you mean 'nn.relu'"):
        irc.ops["nn.rellu"]
    assert "nn.rellu" not in irc.ops and "ltq" in list(irc.ops)


def test_a_later_definition_replaces_an_earlier_one_but_its_function_stays():
    x = np.ones(2, np.float32)
    double, triple = scaling("my.scale", 2), scaling("my.scale", 3)
    assert (double(x)[0], triple(x)[0]) == (2, 3)
    main = "def @main(%x: Tensor[(2), float32]) { my.scale(%x) }"
    assert irc.compile(irc.parse(main))(x)[0] == 3
    own = "op my.scale(%x: Tensor[S, T]) -> Tensor[S, T] { %x * 4 }\n"
    assert irc.compile(irc.parse(own + main))(x)[0] == 4


def test_a_faulty_definition_changes_nothing():
    scaling("my.kept", 2)
    with pytest.raises(irc.Error, match="unknown operator 'nope'"):
        irc.define("op my.kept(%x: Tensor[S, T]) -> Tensor[S, T] { nope(%x) }")
    assert irc.compile(irc.parse("def @main(%x: float32) { my.kept(%x) }"))(1) == 2


def test_a_file_may_hold_the_definitions_and_notes_are_warnings(tmp_path):
    path = tmp_path / "ops.relay"
    path.write_text("op sinh(%x: Tensor[S, T]) -> Tensor[S, T] { builtin.sinh(%x) }", encoding="utf-16")
    with pytest.warns(irc.Note, match="ops.relay:1.*shadows") as caught:
        assert list(irc.define(path)) == ["sinh"]
    assert [each.filename for each in caught] == [__file__]
