"""Nodes that ONNX 1.12's own cases leave out, against ONNX Runtime."""

import irc_compiler as irc
import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

DICE = np.random.default_rng(0)
CASES = []


def floats(*shape):
    return DICE.standard_normal(shape).astype(np.float32)


def below(limit, *shape, dtype=np.int32):
    return DICE.integers(0, limit, shape).astype(dtype)


def int32(values):
    return np.array(values, np.int32)


def boxes(*shape):
    corners = DICE.uniform(0, 50, (*shape, 2))
    return np.concatenate([corners, corners + DICE.uniform(0, 25, corners.shape)], -1).astype(np.float32)


def model_of(nodes, inputs, outputs, opset):
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    graph = helper.make_graph(
        nodes, "g", ports, [helper.make_empty_tensor_value_info(name) for name in outputs if name]
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def case(name, *operands, outputs="y", version=22, **attributes):
    """An operand that is None, and an output that is `-`, is left out. An operand in a tuple is a constant."""
    domain, _, op = name.rpartition(".")
    names = ["" if x is None else f"x{i}" for i, x in enumerate(operands)]
    results = [letter.strip("-") for letter in outputs]
    inputs = {n: np.asarray(x) for n, x in zip(names, operands, strict=True) if n and not isinstance(x, tuple)}
    model = model_of([helper.make_node(op, names, results, domain=domain, **attributes)], inputs, results, version)
    for constant, x in zip(names, operands, strict=True):
        if isinstance(x, tuple):
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(x[0]), constant))
    CASES.append(pytest.param(model, inputs, id=f"{op}-{len(CASES)}"))


def fused(op, *operands, **attributes):
    case(f"com.microsoft.{op}", *operands, **attributes)


HALF = np.array([0.5], np.float32)
case("NonMaxSuppression", boxes(2, 301), floats(2, 3, 301), np.array([40]), HALF)
case("NonMaxSuppression", boxes(2, 301), floats(2, 3, 301), np.array([2**63 - 1]), HALF, HALF, center_point_box=1)
REGIONS = np.concatenate([boxes(5), np.array([[-300, -200, 500, 700], [3, 3, 3, 3]], np.float32)])
for mode, ratio in ("avg", 0), ("max", 0), ("avg", 2):
    pooled = {"output_height": 3, "output_width": 4, "mode": mode, "sampling_ratio": ratio, "spatial_scale": 0.25}
    case("RoiAlign", floats(2, 9, 12, 14), REGIONS, below(2, 7, dtype=np.int64), version=16, **pooled)
WINDOW = {"strides": [2, 1], "pads": [1, 1, 1, 1], "dilations": [1, 2]}
DEFORMED = floats(2, 8, 9, 10), floats(6, 4, 3, 2), 2 * floats(2, 24, 5, 10), floats(6), floats(2, 12, 5, 10)
case("DeformConv", *DEFORMED, group=2, offset_group=2, **WINDOW)
case("Col2Im", floats(2, 18, 24), ([7, 6],), ([3, 2],), **WINDOW)
case("LpPool", floats(2, 3, 9, 10), p=3, kernel_shape=[3, 2], strides=[2, 3], pads=[1, 0, 1, 0], ceil_mode=1)
case("Unique", below(2, 2, 40, 2, dtype=np.float32), outputs="abcd", sorted=0, axis=1)
case("Det", floats(3, 2, 7, 7))
case("STFT", floats(2, 3001, 1), (160,), floats(512))
case("MelWeightMatrix", (80,), (400,), (16000,), (np.float32(20),), (np.float32(7600),))
GATES = {
    "activations": ["HardSigmoid", "LeakyRelu", "Affine", "Sigmoid", "ScaledTanh", "Elu"],
    "activation_alpha": [0.3, 0.1, 0.7, 1.5, 0.6],
    "activation_beta": [0.4, 0.2, 0.8],
}
case("LSTM", floats(5, 2, 4), floats(2, 12, 4), floats(2, 12, 3), hidden_size=3, direction="bidirectional", **GATES)

PROJECTED = floats(2, 5, 12), (floats(12, 36) / 3,), (floats(36),)
for mask in int32([5, 3]), int32([5, 4, 1, 2]), np.tril(np.ones((2, 5, 5), np.int32)):
    fused("Attention", *PROJECTED, mask, num_heads=3)
PADDED = int32([[0] * 3 + [1] * 9, [1] * 12])
fused("Attention", *PROJECTED, PADDED, floats(2, 2, 3, 7, 4), outputs="yp", num_heads=3, unidirectional=1, scale=0.3)
CROSSED = floats(2, 5, 12), floats(2, 7, 12), floats(2, 7, 9), floats(33), int32([7, 3]), floats(2, 1, 5, 7)
fused("MultiHeadAttention", *CROSSED, num_heads=3)
CACHED = *floats(3, 2, 5, 12), floats(36), None, None, *floats(2, 2, 3, 7, 4)
fused("MultiHeadAttention", *CACHED, outputs="ykv", num_heads=3, unidirectional=1)
ANGLES = floats(40, 8), floats(40, 8)
GROUPS = {"outputs": "ykv", "num_heads": 4, "kv_num_heads": 2}
PROMPT = floats(2, 5, 64), *floats(2, 2, 5, 32), None, None, int32([4, 4]), int32(5)
fused("GroupQueryAttention", *PROMPT, *ANGLES, do_rotary=1, rotary_interleaved=1, local_window_size=3, **GROUPS)
RAGGED = floats(3, 1, 128), None, None, *floats(2, 3, 2, 7, 16), int32([7, 4, 2]), int32(8)
fused("GroupQueryAttention", *RAGGED, softcap=2.0, smooth_softmax=1, **GROUPS)
ROOMY = floats(1, 3, 128), None, None, *floats(2, 1, 2, 20, 16), int32([8]), int32(9), *ANGLES
fused("GroupQueryAttention", *ROOMY, np.array([[3, 9, 1]]), floats(1, 1, 3, 9), floats(4), do_rotary=1, **GROUPS)
fused("RotaryEmbedding", floats(2, 5, 48), np.array([3]), *ANGLES)
fused("SkipLayerNormalization", floats(2, 5, 16), floats(5, 16), *floats(3, 16), outputs="y--s")
fused("SkipSimplifiedLayerNormalization", *floats(2, 2, 5, 16), *floats(2, 16), outputs="y--s", epsilon=0.1)
TABLES = floats(9, 8), floats(6, 8), floats(2, 8), *floats(2, 8)
fused(
    "EmbedLayerNormalization", below(9, 2, 5), below(2, 2, 5), *TABLES, int32([[1, 1, 1, 0, 0], [1] * 5]), outputs="yms"
)
fused("BiasGelu", floats(3, 8), floats(8))
fused("FastGelu", floats(3, 8), floats(8))
fused("QuickGelu", floats(3, 8))
fused(
    "FusedMatMul", floats(4, 2, 3, 5), floats(6, 2, 3, 4), transA=1, transB=1, transBatchA=1, transBatchB=1, alpha=0.5
)
fused("FusedGemm", floats(3, 5), floats(5, 4), floats(4), activation="LeakyRelu", activation_alpha=0.3)
SKIPPED = floats(1, 3, 5, 5), floats(4, 3, 1, 1), floats(4), floats(1, 4, 5, 5)
fused("FusedConv", *SKIPPED, activation="Clip", activation_params=[-0.5, 0.7])
SCALES = (np.float32(0.03),), (np.uint8(100),), (np.float32(1 / 256),), (np.uint8(0),)
BYTES = below(40, 1, 7, 7, 3, dtype=np.uint8) + np.uint8(95)
fused("QLinearAveragePool", BYTES, *SCALES, kernel_shape=[3, 3], pads=[1, 1, 1, 1], channels_last=1)
fused("QLinearSoftmax", below(256, 2, 3, 5, dtype=np.uint8), *SCALES, axis=1, opset=11)


@pytest.mark.parametrize(("model", "inputs"), CASES)
def test_a_node_gives_what_onnx_runtime_gives(model, inputs):
    wanted = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    for got, want in zip(irc.compile(model, threads=1).run(inputs).values(), wanted, strict=True):
        # A quantized result may round the other way.
        slack = 1 if want.dtype == np.uint8 else 1e-4 if want.dtype == np.float32 else 0
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(got.astype(np.float64), want, rtol=1e-4, atol=slack)


@pytest.mark.parametrize("name", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"])
def test_every_half_rounds_to_the_nearest_float8(name):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
    narrow = getattr(TensorProto, "FLOAT8" + name.upper())
    nodes = [
        helper.make_node("Cast", ["x"], ["codes"], to=narrow, saturate=0),
        helper.make_node("Cast", ["codes"], ["plain"], to=TensorProto.FLOAT),
        helper.make_node("Cast", ["x"], ["clipped_codes"], to=narrow),
        helper.make_node("Cast", ["clipped_codes"], ["clipped"], to=TensorProto.FLOAT),
    ]
    plain, clipped = irc.compile(model_of(nodes, {"x": x}, ["plain", "clipped"], 22))(x)
    dtype = getattr(ml_dtypes, "float8_" + name)
    largest = float(ml_dtypes.finfo(dtype).max)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(plain, x.astype(dtype).astype(np.float32))
        np.testing.assert_array_equal(clipped, x.clip(-largest, largest).astype(dtype).astype(np.float32))
