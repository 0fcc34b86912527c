"""Each operator is one partition on Qualcomm's emulator, and agrees with PyTorch or with the CPU."""

import re

import pytest
import rushlight
import torch
from qnn_cases import cases, side_by_side
from rushlight import Quantization
from torch import nn
from torch.utils._pytree import tree_leaves

pytestmark = pytest.mark.qnn

TARGET = "qnn:SM8650"
FAMILIES = cases()
ALONE = [
    pytest.param(family, name, marks=pytest.mark.sweep) for family in FAMILIES for name in FAMILIES[family]
]
TOGETHER = [(family, "") for family in FAMILIES]
# Each of the five steps of attention may be one off, and the later ones carry the earlier errors.
# The root in cdist turns one step of a small sum into several.
STEPS = {"attention": 4, "cdist": 4}


def exported(family, name):
    chosen = cases()[family]
    model, args = side_by_side([chosen[name]] if name else list(chosen.values()))
    return torch.export.export(model, args), args


def on_the_htp(program, args, also_on_cpu=()):
    reasons = set(re.findall(r"  CPU .*because (.*)", program.report))
    about_indices = {
        "its indices must be checked first",
        "it follows from integers alone",
        "the HTP has no int64",
    }
    assert len(program.partitions) == 1 and reasons <= {*about_indices, *also_on_cpu}, program.report
    return tree_leaves(rushlight.load(program)(*args))


def assert_within(results, wanted, share):
    """Of each result's range, which holds zero."""
    for index, (got, want) in enumerate(zip(results, tree_leaves(wanted), strict=True)):
        assert got.dtype == want.dtype and got.shape == want.shape
        if want.is_floating_point():
            assert (got - want).abs().max() <= share * (want.max().clamp(min=0) - want.min().clamp(max=0)), (
                index
            )
        else:
            assert torch.equal(got, want), index


def on_both(program, args, quantize, also_on_cpu=()):
    options = {"target": TARGET, "quantize": quantize, "calibration": [args]}
    cpu = rushlight.load(rushlight.compile(program, keep_on_cpu="parts", **options))
    return on_the_htp(rushlight.compile(program, **options), args, also_on_cpu), cpu(*args)


@pytest.mark.parametrize(("family", "name"), TOGETHER + ALONE)
def test_fp16(family, name):
    program, args = exported(family, name)
    assert_within(on_the_htp(rushlight.compile(program, target=TARGET), args), program.module()(*args), 0.01)


@pytest.mark.parametrize(("family", "name"), TOGETHER + ALONE)
def test_int8(family, name):
    assert_within(
        *on_both(*exported(family, name), "int8"), (STEPS.get(name, STEPS.get(family, 2)) + 0.1) / 255
    )


@pytest.mark.parametrize("family", [each for each in FAMILIES if each != "logic"])
def test_16_bits(family):
    results = on_both(*exported(family, ""), "a16w8", ["the HTP's logarithm of 16 bits is wrong"])
    assert_within(*results, 0.02)


@pytest.mark.parametrize("format", ["a16w4", "a16w16", "a8w4", Quantization("a16w4", block_size=32)])
def test_layers_in_other_formats(format):
    layers = [(nn.Linear(128, 24, bias), [(5, 128)]) for bias in (True, False)]
    layers += [(nn.Conv2d(64, 8, size), [(1, 64, 5, 5)]) for size in (1, 3)]
    model, args = side_by_side([*layers, (nn.LayerNorm(24), [(2, 3, 24)])])
    assert_within(
        *on_both(torch.export.export(model, args), args, format), 2.1 / 255 if format == "a8w4" else 0.003
    )


@pytest.mark.parametrize("format", [None, "int8", "a16w8"])
def test_a_window_too_large_for_the_htps_memory(format):
    layer = nn.Conv2d(2048, 8, 3, padding=36, dilation=36)
    nn.init.normal_(layer.bias)
    model, args = side_by_side([(layer, [(1, 2048, 6, 6)])])
    options = {"quantize": format, "calibration": [args]} if format else {}
    assert_within(
        on_the_htp(rushlight.compile(model, args, target=TARGET, **options), args), model(*args), 0.01
    )


@pytest.mark.parametrize("length", range(1, 9))
def test_a_16_bit_add_of_any_length(length):
    model, args = side_by_side([(torch.add, [(length,), (length,)])])
    got, [wanted] = on_both(torch.export.export(model, args), args, "a16w16")
    assert (got[0] - wanted).abs().max() <= 1e-3 * max(x.abs().max() for x in args[0])
