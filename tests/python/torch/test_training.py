"""The operators of the training benchmark have PyTorch's values and gradients, at sizes that fill no whole vector."""

import sys
from pathlib import Path

import irc_compiler as irc
import pytest
import torch

sys.path.append(str(Path(__file__).resolve().parents[3] / "tools" / "bench"))
from training_cases import CASES, DEFINITIONS, as_tuple, both_passes  # noqa: E402

DISTINCT = {(case.operator, *case.attrs.values()): case for case in CASES}


@pytest.fixture(scope="module")
def ops():
    return {"ltq": irc.ops["ltq"], **irc.define(DEFINITIONS)}


def check(ops, case, sizes):
    torch.manual_seed(0)
    operands = case.operands(*sizes)
    incoming = tuple(map(torch.randn_like, as_tuple(case.reference(*operands))))
    found = both_passes(lambda *xs: ops[case.operator](*xs, **case.attrs), operands, incoming)
    for got, want in zip(found, both_passes(case.reference, operands, incoming), strict=True):
        torch.testing.assert_close(got, want, rtol=0, atol=1e-4 * want.abs().max().item())


@pytest.mark.parametrize("case", DISTINCT.values(), ids=lambda case: case.name)
def test_values_and_gradients(ops, case):
    check(ops, case, [min(size, most) for size, most in zip(case.sizes[::-1], (46, 37, 11, 3), strict=False)][::-1])


def test_the_nearest_point_is_found_again_when_its_distance_is_a_long_sum(ops):
    check(ops, DISTINCT["my.nearest",], (9, 70, 200))
