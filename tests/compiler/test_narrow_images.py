"""Layers over images that are a few pixels wide run turned on their side, with the same results."""

import random

import pytest
import rushlight
from checks import Function, check, compiled, decibels, steps_of
from torch import nn, randn
from torch.export import Dim

CHANNELS = 20


def layers(draw):
    """Each setting differs between the axes."""
    size, dilation = (draw.choice([4, 5]), draw.choice([1, 3])), (draw.choice([1, 2]), 1)
    stride, padding = (draw.choice([1, 2]), 1), (2, size[1] // 2)
    return {
        "stem": nn.Conv2d(2, CHANNELS, size, stride, padding, dilation),
        "filter": nn.Conv2d(CHANNELS, CHANNELS, size, 1, "same", dilation, groups=draw.choice([4, CHANNELS])),
        "mix": nn.Conv2d(CHANNELS, CHANNELS, 1),
        "pool": draw.choice([nn.MaxPool2d, nn.AvgPool2d])(size, stride, padding),
    }


def network(m, x):
    x = m.stem(x).relu()
    return m.pool(m.mix(m.filter(x).relu()) + x)


@pytest.mark.parametrize("seed", range(6))
def test_floats(seed):
    draw = random.Random(seed)
    x, shorter = (randn(2, 2, height, 1 + seed) for height in (120, 21))
    model = Function(network, **layers(draw))
    check(model, x, shapes=[{2: Dim.DYNAMIC(min=20, max=200)}], then=[(shorter,)])


@pytest.mark.parametrize("seed", range(4))
def test_integers(seed):
    model, x = Function(network, **layers(random.Random(seed))), randn(1, 2, 120, 1 + seed)
    program = compiled(model, x, quantize=rushlight.Quantization("int8", least_cosine=0), calibration=[(x,)])
    assert steps_of(program)["integer_conv"] == 3
    assert decibels(rushlight.load(program)(x), model(x)) > 25


def test_volumes():
    check(
        nn.Sequential(nn.Conv3d(3, 17, (2, 3, 1), (1, 2, 1)), nn.MaxPool3d((1, 3, 2))), randn(1, 3, 4, 70, 5)
    )


def test_no_copy_lies_between_the_layers():
    model, x = (
        Function(lambda m, x: network(m, x).mean((2, 3)), **layers(random.Random(0))),
        randn(1, 2, 120, 3),
    )
    for options in ({}, {"quantize": "int8", "calibration": [(x,)]}):
        program = compiled(model, x, **options)
        assert "copy" not in steps_of(program)
        steps = rushlight.profile(program, (x,), seconds=0)["steps"]
        assert any("x3x60" in step["shapes"] for step in steps)
