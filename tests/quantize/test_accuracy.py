"""Real weights on real data. The weights are downloaded, and `pytest -rP` prints the figures."""

import pytest
import rushlight
import skimage.data
import timm
import torch
import transformers
from checks import Function, decibels, steps_of
from photos import views_of
from simulation import converted, xnnpack_quantizer

from bench.tasks.voice import RATE, spoken


@pytest.mark.parametrize("name", ["resnet18", pytest.param("resnet50", marks=pytest.mark.sweep)])
def test_int8_is_as_close_to_float_as_with_xnnpacks_quantizer(name):
    model = timm.create_model(f"{name}.a1_in1k", pretrained=True).eval().requires_grad_(False)
    samples = views_of(["astronaut", "coffee", "camera", "immunohistochemistry"], model)
    unseen = views_of(["chelsea", "rocket", "coins", "hubble_deep_field"], model)
    program = rushlight.compile(model, samples[0], quantize="int8", calibration=samples)
    assert not program.overrides and "  float " not in program.report
    ours = rushlight.load(program)
    theirs = converted(model, xnnpack_quantizer(is_per_channel=True), samples)
    for photos in (samples, unseen):
        want, *got = (torch.cat([net(*args) for args in photos]) for net in (model, ours, theirs))
        assert decibels(got[0], want) >= decibels(got[1], want)
    print(f"{decibels(got[0], want):.1f} dB, against {decibels(got[1], want):.1f}")


@pytest.mark.sweep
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
    print(least := torch.cosine_similarity(got, want).min())
    assert least >= 0.99


def in_int8(model, samples):
    return rushlight.load(rushlight.compile(model, samples[0], quantize="int8", calibration=samples))


@pytest.mark.sweep
def test_dinov2_keeps_its_features():
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval().requires_grad_(False)
    like = timm.create_model("resnet18")
    samples = views_of(["astronaut", "coffee"], like)
    unseen = [(args, model(*args)) for args in views_of(["chelsea", "rocket"], like)]

    def least_cosine(quantize):
        net = rushlight.load(rushlight.compile(model, samples[0], quantize=quantize, calibration=samples))
        pairs = [
            pair for args, want in unseen for pair in zip(net(*args).values(), want.values(), strict=True)
        ]
        return min(float(torch.cosine_similarity(got.flatten(), want.flatten(), 0)) for got, want in pairs)

    guarded, plain = least_cosine("int8"), least_cosine(rushlight.Quantization("int8", least_cosine=0))
    print(f"{guarded:.3f}, and without the guard {plain:.3f}")
    assert guarded >= 0.99 > plain


@pytest.mark.sweep
def test_wav2vec2_keeps_its_transcripts():
    name = "facebook/wav2vec2-base-960h"
    model = transformers.AutoModelForCTC.from_pretrained(name).eval().requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    sentences = [
        "The weather is fine today.",
        "Please open the window before you leave.",
        "My brother works near the river.",
        "She bought three apples and some bread.",
        "It is a long way to the next town.",
        "Many people have never seen the ocean.",
    ]
    padded = [
        torch.nn.functional.pad(x, (0, 3 * RATE - len(x)))
        for x in map(torch.tensor, spoken(sentences, is_lively=False))
    ]
    clips = [((x[None] - x.mean()) / x.std(),) for x in padded]
    net = in_int8(model, clips[:4])
    for sentence, args in zip(sentences[4:], clips[4:], strict=True):
        got, want = (tokenizer.decode(each(*args)["logits"][0].argmax(1)) for each in (net, model))
        assert got == want and want.replace(" ", "") == sentence[:-1].upper().replace(" ", "")


@pytest.mark.sweep
def test_detr_finds_the_same_objects():
    name = "facebook/detr-resnet-50"
    model = transformers.AutoModelForObjectDetection.from_pretrained(name).eval().requires_grad_(False)
    prepare = transformers.AutoImageProcessor.from_pretrained(name, size={"height": 320, "width": 416})
    detect = Function(lambda m, x: m.model(x).to_tuple()[:2], model=model)
    photos = [getattr(skimage.data, each)() for each in ("astronaut", "rocket", "coffee", "chelsea")]
    photos.insert(0, skimage.data.stereo_motorcycle()[0])
    images = [(prepare(photo, return_tensors="pt")["pixel_values"],) for photo in photos]
    net = in_int8(detect, images[:3])
    for args in images[3:]:
        (our_logits, our_boxes), (logits, boxes) = net(*args), detect(*args)
        (our_scores, our_classes), (scores, classes) = (
            each.softmax(-1)[..., :-1].max(-1) for each in (our_logits, logits)
        )
        found = scores > 0.9
        assert found.any() and (our_scores[found] > 0.8).all() and (scores[our_scores > 0.9] > 0.8).all()
        assert torch.equal(our_classes[found], classes[found])
        assert (our_boxes - boxes)[found].abs().max() < 0.03
