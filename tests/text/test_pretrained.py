"""Real models, from the hub."""

import pytest
import rushlight
import torch
import transformers

from bench.language import ours
from bench.language.models import SMOLLM2, calibration_text


@pytest.mark.parametrize("name", [SMOLLM2, pytest.param("openai-community/gpt2", marks=pytest.mark.sweep)])
def test_greedy_tokens_in_float(name):
    prompt = "Explain, in detail, how a lighthouse works and why ships need one."
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    given = (
        tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
        )
        if tokenizer.chat_template
        else tokenizer(prompt, return_tensors="pt")
    )
    reference = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    wanted = reference.generate(**given, max_new_tokens=64, do_sample=False)[0, given["input_ids"].shape[1] :]
    reply = rushlight.llm.load(rushlight.llm.compile(name, None)).generate(prompt, max_tokens=64)
    assert str(reply) == tokenizer.decode(wanted)
    assert reply.tokens == wanted.tolist() and len(wanted) == 64


@pytest.mark.sweep
def test_the_default_format_keeps_perplexity_and_replies(tmp_path):
    scores = []
    for quantize in (None, "auto"):
        rushlight.llm.compile(SMOLLM2, quantize).save(tmp_path / "model.pte")
        scores.append(ours.perplexity(tmp_path / "model.pte"))
    assert (tmp_path / "model.pte").stat().st_size <= 112e6 and scores[1] <= 1.03 * scores[0]
    model = rushlight.llm.load(tmp_path / "model.pte")
    for country, city in [("Spain", "Madrid"), ("Germany", "Berlin"), ("Egypt", "Cairo"), ("Peru", "Lima")]:
        reply = model.generate(f"What is the capital of {country}?", max_tokens=400)
        assert city in str(reply) and reply.end == "stop_token"


@pytest.mark.sweep
def test_four_bits_cost_little(tmp_path):
    scores = []
    for quantize, texts in [(None, None), ("da8w4", None), ("da8w4", [calibration_text()])]:
        rushlight.llm.compile(SMOLLM2, quantize, calibration=texts).save(tmp_path / "model.pte")
        scores.append(ours.perplexity(tmp_path / "model.pte"))
    assert (tmp_path / "model.pte").stat().st_size <= 95e6
    assert scores[1] <= 1.2 * scores[0] and scores[2] <= 1.12 * scores[0]
