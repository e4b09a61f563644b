"""Compiled models and sessions on NumPy arrays."""

import irc_compiler as irc
import numpy as np
import pytest

AFFINE = """
def @main(%x: Tensor[(rows, 4), float32], %w: Tensor[(3, 4), float32], %gain: float32, Outputs=["y", "total"]) {
  %0 = nn.dense(%x, %w) * %gain;
  (%0, sum(%0))
}
"""
CACHE = """
def @main(%past: Tensor[(steps, 2), float32], %x: Tensor[(1, 2), float32], Outputs=["total", "present"]) {
  %0 = concatenate((%past, %x));
  (sum(%0, axis=[0]), %0)
}
"""
RANDOM = np.random.default_rng(0)
X, W = RANDOM.standard_normal((5, 4), np.float32), RANDOM.standard_normal((3, 4), np.float32)


def identity(dtype, shape="(n)"):
    return irc.compile(irc.parse(f"def @main(%x: Tensor[{shape}, {dtype}]) {{ copy(%x) }}"))


@pytest.fixture(scope="module")
def affine():
    return irc.compile(irc.parse(AFFINE), threads=2)


def test_inputs_go_by_position_or_name_and_outputs_keep_their_names(affine):
    y, total = affine(X, gain=2, w=W)
    np.testing.assert_allclose(y, 2 * X @ W.T, rtol=1e-5)
    assert total.shape == () and total == pytest.approx(y.sum(), rel=1e-5)
    outputs = affine.run({"gain": 2.0, "x": X, "w": W})
    assert list(outputs) == ["y", "total"]
    np.testing.assert_array_equal(outputs["y"], y)
    assert affine.inputs["w"] == irc.Type("float32", (3, 4))


def test_one_compile_serves_every_size(affine):
    assert [affine(X[:rows], W, 1)[0].shape for rows in (5, 1, 3)] == [(5, 3), (1, 3), (3, 3)]
    assert affine.compile_count == 1


def unaligned(array):
    moved = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        unaligned,
        np.ndarray.tolist,
        lambda x: np.repeat(x, 2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
        lambda x: x.view(np.recarray),
    ],
)
def test_any_layout_gives_the_same_answer(affine, form):
    np.testing.assert_array_equal(affine(form(X), W, 1)[0], affine(X, W, 1)[0])


def test_a_broadcast_array_is_read_whole():
    np.testing.assert_array_equal(identity("int16")(np.broadcast_to(np.int16(7), (9,))), np.full(9, 7))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "uint16", "int32", "int64", "uint64", "float16", "float64"])
def test_each_dtype_comes_back(dtype):
    x = np.array([0, 1, 100], dtype)
    y = identity(dtype)(x)
    assert y.dtype == x.dtype and y.flags.writeable and not np.shares_memory(x, y)
    np.testing.assert_array_equal(y, x)
    assert identity(dtype)(x[:0]).shape == (0,)


def test_numbers_take_the_inputs_dtype_if_it_holds_them():
    byte = identity("int8", "()")
    assert [byte(-3), byte(2.0), byte(True), byte(np.int8(4)), byte(np.array(5, np.int8))] == [-3, 2, 1, 4, 5]
    for number in (300, 0.5, float("nan")):
        with pytest.raises(irc.Error, match="input 'x'.*int8 cannot hold"):
            byte(number)
    assert identity("int64", "()")(2**62 + 1) == 2**62 + 1


def test_numbers_round_to_the_nearest_bfloat16():
    widen = irc.compile(irc.parse('def @main(%x: Tensor[(n), bfloat16]) { cast(%x, dtype="float32") }'))
    np.testing.assert_array_equal(widen([1 + 2**-8, 1 + 3 * 2**-8, -0.3, np.nan]), [1, 1 + 2**-6, -0.30078125, np.nan])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda f: f(X.astype(np.float64), W, 1),
            r"input 'x' must be Tensor\[\(rows, 4\), float32\], but is .*float64",
        ),
        (lambda f: f(X, W.T, 1), r"input 'w' must be Tensor\[\(3, 4\), float32\], but is Tensor\[\(4, 3\)"),
        (lambda f: f(X, W), "input 'gain'.* is missing"),
        (lambda f: f(X, W, 1, 1), r"has 3 inputs \(x, w, gain\), but the call gives 4"),
        (lambda f: f(X, W, gian=1), "did you mean 'gain'"),
        (lambda f: f(X, W, 1, x=X), "input 'x' is given by position and by name"),
        (lambda f: f(None, W, 1), "input 'x'.* but is a NoneType"),
        (lambda f: f(X.astype(np.complex64), W, 1), "input 'x'.* complex64, which irc lacks"),
        (lambda f: f([[1], [2, 3]], W, 1), "input 'x'"),
        (lambda f: f.run([X, W, 1]), "run takes a dict"),
    ],
)
def test_a_wrong_call_names_the_input(affine, call, message):
    with pytest.raises(irc.Error, match=message):
        call(affine)


def test_params_are_copied_from_memory_or_read_from_files(tmp_path):
    (tmp_path / "affine.relay").write_text(AFFINE)
    np.savez(tmp_path / "w.npz", w=W)
    weights = W.copy()
    models = [
        irc.compile(source, params=params)
        for source in (tmp_path / "affine.relay", irc.parse(AFFINE))
        for params in ({"w": weights}, tmp_path / "w.npz", [str(tmp_path / "w.npz")])
    ]
    weights[:] = 0
    for model in models:
        np.testing.assert_allclose(model(X, 1)[0], X @ W.T, rtol=1e-5)


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize("shapes", [{"rows": 5}, {"x": (5, 4)}, {"rows": range(2, 6)}, {"rows": "2..5"}])
def test_shapes_fix_or_bound_an_extent(tmp_path, as_file, shapes):
    (tmp_path / "affine.relay").write_text(AFFINE)
    model = irc.compile(tmp_path / "affine.relay" if as_file else irc.parse(AFFINE), shapes=shapes)
    assert model.compile_count == 1 and model(X, W, 1)[0].shape == (5, 3)
    with pytest.raises(irc.Error, match="input 'x'"):
        model(np.zeros((6, 4), np.float32), W, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thread": 2}, "unknown option 'thread'"),
        ({"threads": 0}, "threads must be from 1"),
        ({"precision": "f8"}, "precision must be"),
        ({"cpu": "z80"}, "z80"),
        ({"shapes": {"cols": 3}}, "'cols', which is no input"),
        ({"shapes": {"x": (5, 5)}}, "'x'"),
        ({"shapes": {"rows": 1.5}}, "the shape of 'rows'"),
        ({"params": {"w": W.T}}, "%w is declared as"),
        ({"params": "absent.npz"}, "absent.npz"),
    ],
)
def test_a_wrong_option_is_an_error(options, message):
    with pytest.raises(irc.Error, match=message):
        irc.compile(irc.parse(AFFINE), **options)


def test_what_is_no_model_says_what_would_be():
    with pytest.raises(irc.Error, match=r"read text with parse"):
        irc.compile(AFFINE)
    with pytest.raises(irc.Error, match="not a int"):
        irc.compile(3)
    with pytest.raises(irc.Error, match=r"torch\.export\.load"):
        irc.compile("model.pt2")
    with pytest.raises(irc.Error, match="<onnx>"):
        irc.compile(b"\xff not a model")


def test_sessions_carry_state_and_are_independent():
    model = irc.compile(irc.parse(CACHE), state={"past": "present"})
    first, second = model.session(), model.session()
    step = np.array([[1, 2]], np.float32)
    assert (first.input_names, first.state_names) == (["x"], ["past"])
    first(step)
    assert {name: value.tolist() for name, value in first.run({"x": step}).items()} == {"total": [2, 4]}
    assert second(x=step).tolist() == [1, 2]
    second.set_state("past", first.state("past")[:, ::-1])
    assert second(step).tolist() == [5, 4]
    first.reset()
    assert first.state("past").shape == (0, 2)


def test_the_cache_folder_is_used(tmp_path):
    irc.compile(irc.parse(AFFINE), shapes={"rows": 5}, cache_dir=tmp_path)
    assert any(tmp_path.iterdir())


def test_a_profile_has_a_row_for_each_kernel(affine):
    assert "dense" in affine.profile(X, W, 1)
