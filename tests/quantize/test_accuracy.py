"""Real weights on real data. The weights are downloaded."""

import pytest
import rushlight
import timm
import torch
import transformers
from checks import decibels, steps_of
from photos import views_of
from simulation import converted, xnnpack_quantizer


@pytest.mark.parametrize("name", ["resnet18", pytest.param("resnet50", marks=pytest.mark.sweep)])
def test_int8_is_as_close_to_float_as_with_xnnpacks_quantizer(name):
    model = timm.create_model(f"{name}.a1_in1k", pretrained=True).eval().requires_grad_(False)
    samples = views_of(["astronaut", "coffee", "camera", "immunohistochemistry"], model)
    unseen = views_of(["chelsea", "rocket", "coins", "hubble_deep_field"], model)
    ours = rushlight.load(rushlight.compile(model, samples[0], quantize="int8", calibration=samples))
    theirs = converted(model, xnnpack_quantizer(is_per_channel=True), samples)
    for photos in (samples, unseen):
        want, *got = (torch.cat([net(*args) for args in photos]) for net in (model, ours, theirs))
        assert decibels(got[0], want) >= decibels(got[1], want)


def test_minilm_keeps_its_embeddings_in_da8w8():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name).eval().requires_grad_(False)
    sentences = [
        "Yes.",
        "How do I bake bread?",
        "The 7:45 to Lyon is cancelled; passengers may use their tickets on the next train.",
        "Owls hunt at night, and find mice under the snow by sound alone. " * 6,
        "def f(x): return x ** 2 + 1",
    ]
    tokens = dict(
        transformers.AutoTokenizer.from_pretrained(name)(sentences, padding=True, return_tensors="pt")
    )
    program = rushlight.compile(model, kwargs=tokens, quantize="da8w8")
    assert "matmul" not in steps_of(program)
    got, want = (
        (net(**tokens)["last_hidden_state"] * tokens["attention_mask"][..., None]).sum(1)
        for net in (rushlight.load(program), model)
    )
    assert torch.cosine_similarity(got, want).min() >= 0.99


@pytest.mark.sweep
def test_mixed_precision_mends_what_int8_harms():
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval().requires_grad_(False)
    like = timm.create_model("resnet18")
    samples, unseen = views_of(["astronaut", "coffee"], like), views_of(["chelsea", "rocket"], like)
    exported = torch.export.export(model, samples[0])
    plain, mixed = (
        rushlight.load(rushlight.compile(exported, quantize=quantization, calibration=samples))
        for quantization in ("int8", rushlight.Quantization("int8", least_cosine=0.99))
    )
    want, harmed, mended = (
        torch.cat([net(*args)["last_hidden_state"].flatten() for args in unseen])
        for net in (model, plain, mixed)
    )
    assert (
        torch.cosine_similarity(harmed, want, 0) < 0.97 and torch.cosine_similarity(mended, want, 0) >= 0.99
    )
