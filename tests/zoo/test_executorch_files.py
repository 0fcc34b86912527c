"""Whole models that ExecuTorch lowered give what its own runtime gives, and ours run in that runtime."""

import pytest
import rushlight
import torch
from checks import assert_matches, decibels
from their_files import flat, in_int8, lowered, their_method

from zoo.models import MODELS

pytestmark = pytest.mark.sweep

NAMES = [
    "squeezenet",
    "mobilenet_v2",
    "mobilenet_v3",
    "resnet18",
    "regnet",
    "fbnet",
    "wav2letter",
    "lstm",
    "diffusion_text_encoder",
    "sam_mask_decoder",
]


@pytest.mark.parametrize("xnnpack", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_floats(name, xnnpack):
    module, args = MODELS[name]()
    content = lowered(torch.export.export(module, args), xnnpack).buffer
    assert_matches(flat(rushlight.load(content)(*args)), their_method(content)(*args))


@pytest.mark.parametrize("name", [*NAMES, "llama", "mixture_of_experts", "mobilebert"])
def test_written_for_its_runtime(name):
    module, args = MODELS[name]()
    content = bytes(rushlight.compile(module, args, runtime="executorch"))
    assert_matches(their_method(content)(*flat(args)), flat(module(*args)))


@pytest.mark.parametrize("name", ["squeezenet", "mobilenet_v2", "resnet18"])
def test_int8(name):
    """One step of difference in a layer spreads, so the measure is what quantizing itself costs."""
    module, args = MODELS[name]()
    content = lowered(in_int8(module, args, is_per_channel=True), xnnpack=True).buffer
    (theirs,) = their_method(content)(*args)
    assert decibels(rushlight.load(content)(*args), theirs) > decibels(theirs, module(*args))
