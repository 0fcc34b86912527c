"""Chains whose results outgrow the cache run in strips, in less memory and with the same results."""

import random

import pytest
import rushlight
import torch
import torch.nn.functional as F
from checks import Function, assert_matches, compiled, decibels, steps_of
from torch import nn, randn

WIDE = 64


def assert_in_strips(model, *args, step):
    program = compiled(model, *args)
    assert steps_of(program)[step] > 4
    results = [rushlight.load(program, threads=threads)(*args) for threads in (1, 3)]
    assert_matches(results[0], model(*args).detach())
    assert torch.equal(torch.as_tensor(results[0]), torch.as_tensor(results[1]))
    return program


def window(draw):
    size, stride = draw.choice([2, 3, 5]), draw.choice([1, 2, 3])
    padding = draw.randint(0, size // 2)
    return draw.choice(
        [
            nn.Conv2d(WIDE, WIDE, size, stride, padding, draw.choice([1, 2]), groups=WIDE),
            nn.MaxPool2d(size, stride, padding, ceil_mode=draw.random() < 0.5),
            nn.AvgPool2d(size, stride, padding, draw.random() < 0.5, draw.random() < 0.5),
        ]
    )


@pytest.mark.parametrize("seed", range(10))
def test_windows_across_the_edges_of_strips(seed):
    draw = random.Random(seed)
    model = nn.Sequential(
        nn.Conv2d(2, WIDE, 1), nn.AvgPool2d(1), window(draw), nn.Conv2d(WIDE, 3, 1), nn.Tanh()
    ).eval()
    batch, height = draw.choice([(1, 701), (1, 640), (13, 47)])
    assert_in_strips(model, randn(batch, 2, height, 50), step="conv")


def test_branches_views_and_broadcasts():
    def block(m, x, by_row):
        wide = m.widen(x)
        gated = wide[:, :32] * F.avg_pool2d(wide, 3, 1, 1)[:, 32:] + by_row + m.places
        tokens = F.layer_norm(gated.flatten(2).transpose(1, 2), [32])
        return m.narrow(tokens / tokens.abs().amax(-1, keepdim=True)).softmax(-1)

    places = nn.Parameter(randn(32, 1, 60))
    model = Function(block, widen=nn.Conv2d(3, WIDE, 1), narrow=nn.Linear(32, 4), places=places)
    assert_in_strips(model, randn(1, 3, 777, 60), randn(777, 1), step="matmul")


def test_a_wide_hidden_layer_is_never_stored_whole():
    model, x = nn.Sequential(nn.Linear(8, 512), nn.GELU(), nn.Linear(512, 8)), randn(10_001, 8)
    program = assert_in_strips(model, x, step="matmul")
    assert_matches(rushlight.load(program, threads=1, memory_limit=4 << 20)(x), model(x).detach())


def test_integers():
    model = nn.Sequential(nn.Conv1d(4, 256, 3, padding=1), nn.SiLU(), nn.Conv1d(256, 4, 1)).eval()
    x = randn(1, 4, 40_001)
    program = rushlight.compile(model, (x,), quantize="int8", calibration=[(x,)])
    assert steps_of(program)["integer_conv"] > 4
    result, expected = torch.as_tensor(rushlight.load(program)(x)), model(x).detach()
    assert decibels(result, expected) > 25
    assert (result - expected).abs().max() < 0.1 * expected.abs().max()
