"""Models of many kinds, as their libraries write them, equal eager PyTorch."""

import pytest
import rushlight
import torch
from checks import assert_matches
from slices import sliced

from zoo.models import CNNS, LLAMA_CONTEXT, MODELS, tokens

QUICK = ("diffusion_text_encoder", "edsr", "lstm", "mixture_of_experts", "sam_mask_decoder")


@pytest.mark.parametrize("name", sliced([name for name in MODELS if name not in CNNS], *QUICK))
def test_as_exported(name):
    module, args = MODELS[name]()
    net = rushlight.load(rushlight.compile(module, args), threads=2)
    assert_matches(net(*args), module(*args))


@pytest.mark.parametrize("name", sliced(QUICK, "diffusion_text_encoder", "mixture_of_experts"))
def test_after_decomposition(name):
    module, args = MODELS[name]()
    decomposed = torch.export.export(module, args).run_decompositions()
    net = rushlight.load(rushlight.compile(decomposed), threads=2)
    assert_matches(net(*args), module(*args))


def test_llama_methods_share_one_cache():
    module, prompt = MODELS["llama"]()
    length = torch.export.Dim("length", min=2, max=LLAMA_CONTEXT - 1)
    methods = {
        "prefill": rushlight.Method(module, prompt, dynamic_shapes=({1: length}, {0: length})),
        "decode": rushlight.Method(module, (tokens(1), torch.tensor([0]))),
    }
    net = rushlight.load(rushlight.compile(methods), threads=2)

    text, positions = tokens(12), torch.arange(12)
    uncached = module.model(text, use_cache=False).logits
    assert_matches(net.method("prefill")(text[:, :5], positions[:5]), uncached[:, :5])
    for position in range(5, 12):
        step = slice(position, position + 1)
        assert_matches(net.method("decode")(text[:, step], positions[step]), uncached[:, step])

    # The eager module has yet to be called, so its cache is as empty as ours after a reset.
    net.reset()
    last = (text[:, -1:], positions[-1:])
    assert_matches(net.method("decode")(*last), module(*last))
