"""The default format gives bits to the layers that need them."""

import re

import pytest
import rushlight
import torch
from checks import decibels
from rushlight import Quantization
from rushlight.llm import _bits
from tiny_models import saved_model


def bits_by_layer(program):
    return {
        path: int(bits) for bits, path in re.findall(r"da8w(\d) in blocks .* in model\.(\S+)", program.report)
    }


def test_bits_follow_harm_and_the_file_is_the_same_each_time(tmp_path):
    model = saved_model(tmp_path, "llama", tie_word_embeddings=True)
    # The second layer hardly adds to the result, so its errors do not matter.
    for layer in (model.model.layers[1].self_attn.o_proj, model.model.layers[1].mlp.down_proj):
        layer.weight.data *= 1e-4
    model.save_pretrained(tmp_path)
    program = rushlight.llm.compile(tmp_path, context=48)
    bits = bits_by_layer(program)
    assert {each for path, each in bits.items() if ".0." in path or "layers" not in path} == {8}
    assert {each for path, each in bits.items() if ".1." in path} == {4}
    assert re.search(r"on its own text, .* bits on average: \d+% in 4, \d+% in 8", program.report)
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(threads + 1)
        with torch.inference_mode():
            assert bytes(rushlight.llm.compile(tmp_path, context=48)) == bytes(program)
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_the_harm_is_that_of_really_rounding(kind, tmp_path):
    model = saved_model(tmp_path, kind, tie_word_embeddings=False)
    tokens = torch.randint(420, (8, 64))
    predicted = sum(group.harm(8) for group in _bits._Meter(model).measure(tokens.tolist()))
    with torch.no_grad():
        before = model(tokens).logits.log_softmax(-1)
        for module in model.modules():
            if getattr(module, "weight", torch.empty(0)).ndim == 2:
                rows = module.weight.T if type(module).__name__ == "Conv1D" else module.weight
                for block in rows.split(32, 1):
                    step = block.abs().amax(1, keepdim=True) / 127
                    block.copy_((block / step).round() * step)
        after = model(tokens).logits.log_softmax(-1)
    divergence = (before.exp() * (before - after)).double().sum(-1).mean()
    assert predicted == pytest.approx(float(divergence), rel=0.25)


def test_the_same_harm_over_more_bytes_gets_fewer_bits(monkeypatch):
    groups = [_bits._Group({str(size)}, {0: size}, sensitivity=100) for size in (10**6, 10**8, 10**9)]
    monkeypatch.setattr(_bits._Meter, "measure", lambda *_: groups)
    assert list(_bits.choose(torch.nn.Identity(), [], False).bits.values()) == [8, 6, 4]


def test_given_text_and_options(tmp_path):
    saved_model(tmp_path, "llama", num_hidden_layers=1, intermediate_size=50)
    auto = Quantization("AUTO", cache="int8")
    assert "on the given text" in rushlight.llm.compile(tmp_path, auto, 32, calibration=["A cat sat."]).report
    with pytest.raises(rushlight.InputError, match="calibration text is empty"):
        rushlight.llm.compile(tmp_path, calibration=[""])
    with pytest.raises(rushlight.InputError, match="takes no option but the cache"):
        rushlight.llm.compile(tmp_path, Quantization("auto", overrides={"lm_head": None}))


@pytest.mark.qnn
def test_qualcomms_default_has_eight_bits(tmp_path):
    reference = saved_model(tmp_path, "llama")
    program = rushlight.llm.compile(tmp_path, context=64, target="qnn:SM8650")
    assert program.partitions and "a16w8" in program.report
    model = rushlight.llm.load(program)
    tokens = model.encode("The statement is executed when the loop ends.")
    assert decibels(model.logits(tokens), reference(torch.tensor([tokens])).logits[0, -1]) > 20


@pytest.mark.parametrize("is_tied", [True, pytest.param(False, marks=pytest.mark.sweep)])
def test_a_huge_channel_before_the_output_layer_is_smoothed(is_tied, tmp_path):
    """GPT-2 has a few. Shrinking one to a quarter is worth up to 12 decibels."""
    model = saved_model(tmp_path, "gpt2", vocab_size=600, tie_word_embeddings=is_tied, num_hidden_layers=1)
    model.transformer.ln_f.bias.data[5] = 200
    model.lm_head.weight.data[:, 5] = 0
    model.save_pretrained(tmp_path)
    tokens = list(range(100, 130))
    wanted = model(torch.tensor([tokens])).logits[0, -1]
    programs = (rushlight.llm.compile(tmp_path, each, 32, verify=False) for each in ("da8w8", "auto"))
    plain, calibrated = (decibels(rushlight.llm.load(each).logits(tokens), wanted) for each in programs)
    assert calibrated > plain + 8
