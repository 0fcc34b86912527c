"""Image models run in int8, and agree with PyTorch's simulation of the same quantized graph."""

import pytest
import rushlight
import torch
from checks import decibels, steps_of
from simulation import converted
from slices import sliced

from zoo.models import CNNS, IMAGE_MODELS, MODELS

PLAIN = (*CNNS, "inception_v4", "regnet", "fbnet")
DRAWS = 12


def flat(results):
    return torch.cat([each.flatten() for each in torch.utils._pytree.tree_leaves(results)])


@pytest.mark.parametrize("name", sliced(IMAGE_MODELS, "mobilenet_v3", "squeezenet"))
def test_int8(name):
    module, args = MODELS[name]()
    simulated = converted(module, rushlight.quantizer("cpu", "int8"), [args])
    same_graph = rushlight.compile(simulated, args)
    # The simulation keeps no layer wider either.
    unguarded = rushlight.Quantization("int8", least_cosine=0)
    our_own = rushlight.compile(module, args, quantize=unguarded, calibration=[args])
    # Which way the roundings fall moves one input's noise by a decibel, so it is taken over several.
    nearby = [args] + [[x * (1 + 1e-3 * torch.randn_like(x)) for x in args] for _ in range(DRAWS - 1)]

    def results(model):
        with torch.no_grad():
            return flat([model(*each) for each in nearby])

    floats, want = results(module), results(simulated)
    cost = decibels(want, floats)
    # One rounding that falls the other way changes later ones, so in a deep model the two drift apart.
    assert decibels(results(rushlight.load(same_graph)), want) > cost
    assert decibels(results(rushlight.load(our_own)), floats) > cost - 1
    for program in (same_graph, our_own):
        assert "conv" not in steps_of(program)
        assert name not in PLAIN or "  float " not in program.report, program.report
