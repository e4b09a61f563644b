"""A seeded part of PyTorch's OpInfo samples; opinfo.py runs them all."""

import random
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from opinfo import Recorder, Tally
from torch._decomp import decomposition_table
from torch.testing._internal.common_methods_invocations import op_db

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    ("dtype", "symbolic", "entries"),
    [
        (torch.float32, False, 150),
        (torch.float32, True, 30),
        (torch.int64, False, 50),
        (torch.bfloat16, False, 30),
        (torch.complex64, False, 30),
    ],
)
def test_no_sample_is_wrong(dtype, symbolic, entries):
    tally = Tally(symbolic=symbolic)
    for info in random.Random(1).sample([each for each in op_db if dtype in each.supported_dtypes("cpu")], entries):
        tally.run(info, dtype, most_samples=2)
    assert tally.wrong == []
    defined = sum((counts for name, counts in tally.counts.items() if tally.is_defined(name)), Counter())
    assert defined["right"] > entries
    assert dtype.is_complex or defined["right"] > 10 * defined["refused"]


def test_the_core_set_is_covered():
    tally = Tally()
    packets = {name.removeprefix("aten::").partition(".")[0] for name in torch._C._dispatch_get_all_op_names()}
    found = [getattr(torch.ops.aten, name) for name in packets if hasattr(torch.ops.aten, name)]
    core = [op for packet in found for op in packet.op_overloads() if torch.Tag.core in op.tags]
    missing = {op._opname for op in core if not tally.is_defined(str(op)) and op not in decomposition_table}
    read_by_the_walker = {"_local_scalar_dense", "sym_size"}
    about_memory = {"resize_", "sym_is_contiguous", "sym_storage_offset", "sym_stride"}
    assert missing == read_by_the_walker | about_memory | {"rand", "randperm"}


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x, w, b: F.conv2d(x, w, b, (2, 3), (1, 2), (2, 1), groups=2), [(2, 4, 8, 7), (6, 2, 3, 2), (6,)]),
        (lambda x, w: F.conv1d(x, w, stride=3), [(3, 2, 9), (4, 2, 2)]),
        (lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1, (1, 2), 2, 3), [(2, 4, 3, 5), (4, 3, 3, 2), (6,)]),
        (lambda x: F.avg_pool2d(x, (3, 2), 2, 1, ceil_mode=True, count_include_pad=False), [(2, 3, 6, 7)]),
        (lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), [(3, 6, 7)]),
        (lambda x: F.avg_pool2d(x, 2, divisor_override=3), [(1, 2, 5, 4)]),
        (lambda x: F.adaptive_avg_pool2d(x, (3, 7)), [(2, 2, 8, 5)]),
        (lambda x: F.max_pool2d(x, 3, 2, 1), [(2, 2, 6, 5)]),
        (lambda x, w, b: F.layer_norm(x, (5,), w, b), [(2, 3, 5), (5,), (5,)]),
        (lambda x, w, b: F.group_norm(x, 2, w, b), [(2, 4, 5), (4,), (4,)]),
        (lambda w: F.embedding(torch.tensor([[2, 0, 2]]), w), [(4, 3)]),
    ],
)
def test_gradients_of_the_core_set(function, shapes):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    result = function(*inputs)
    with Recorder() as recorder:
        torch.autograd.grad(result, inputs, torch.linspace(-1, 2, result.numel()).reshape(result.shape))
    tally = Tally(compiled_each=1)
    for call in recorder.calls:
        if "backward" in call.target._opname:
            tally.add(call, torch.float32)
    assert tally.counts and tally.wrong == [] and tally.refusals == {}
