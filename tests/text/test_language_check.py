"""A language model is right or refused, in every format."""

import subprocess
import sys

import pytest
import rushlight
import torch
import transformers
from checks import decibels
from rushlight import Quantization
from rushlight.llm._streamed import logits_of
from tiny_models import chat_tokenizer, saved_model
from transformers.models.llama import modeling_llama

ONE_LAYER = {"num_hidden_layers": 1}
DIFFERS = "logits differ from those of transformers: after"


def expect_refusal(folder, message, *arguments, **options):
    with pytest.raises(rushlight.UnsupportedError, match=message):
        rushlight.llm.compile(folder, *arguments, **options)


def test_positions_that_count_from_the_padding_are_refused_in_four_bits(tmp_path):
    saved_model(tmp_path, "camembert", torch.bfloat16, is_decoder=True, pad_token_id=1, **ONE_LAYER)
    expect_refusal(tmp_path, f"camembert model's {DIFFERS} 17 tokens", "da8w4", 64)
    assert "transformers" not in rushlight.llm.compile(tmp_path, "da8w4", 64, verify=False).report


def test_a_local_mask_that_counts_from_the_end_is_refused_for_any_target(tmp_path):
    saved_model(tmp_path, "gpt_neo", attention_types=[[["local"], 1]], window_size=50, **ONE_LAYER)
    expect_refusal(tmp_path, DIFFERS, context=64, target="qnn:SM8650")


@pytest.mark.sweep
def test_a_model_that_looks_ahead_is_refused(tmp_path):
    saved_model(tmp_path, "gemma3_text", head_dim=16, use_bidirectional_attention=True, **ONE_LAYER)
    expect_refusal(tmp_path, DIFFERS, None, 64)


def test_a_fault_that_shows_only_past_a_long_window_is_found(tmp_path, monkeypatch):
    """The context is too long to be tried whole."""
    saved_model(tmp_path, "mistral", sliding_window=2100, max_position_embeddings=8192, **ONE_LAYER)
    module = transformers.models.mistral.modeling_mistral
    windowed = module.create_sliding_window_causal_mask

    def forgetful(*arguments, **keywords):
        mask = module.create_causal_mask if torch.compiler.is_exporting() else windowed
        return mask(*arguments, **keywords)

    monkeypatch.setattr(module, "create_sliding_window_causal_mask", forgetful)
    expect_refusal(tmp_path, rf"{DIFFERS} 23\d\d tokens", "da8w4")


def test_a_fault_of_export_far_under_the_rounding_is_found(tmp_path, monkeypatch):
    saved_model(tmp_path, "llama", **ONE_LAYER)
    plain = modeling_llama.LlamaMLP.forward
    monkeypatch.setattr(
        modeling_llama.LlamaMLP,
        "forward",
        lambda self, x: plain(self, x) * (1.01 if torch.compiler.is_exporting() else 1),
    )
    expect_refusal(tmp_path, DIFFERS, "da8w4", 64)


@pytest.mark.parametrize("kind", ["BartForConditionalGeneration", "BartForCausalLM"])
def test_half_of_an_encoder_decoder_is_refused(kind, tmp_path):
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    halves = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    config = transformers.BartConfig(vocab_size=420, d_model=32, **halves)
    getattr(transformers, kind)(config).save_pretrained(tmp_path)
    chat_tokenizer().save_pretrained(tmp_path)
    expect_refusal(tmp_path, r"encoder-decoder \(bart\)", verify=False)


@pytest.mark.sweep
def test_a_model_that_magnifies_rounding_is_not_refused(tmp_path):
    saved_model(tmp_path, "llama", initializer_range=1.0, num_hidden_layers=3)
    report = rushlight.llm.compile(tmp_path, "da8w6", 64).report
    assert float(report.split("transformers to ")[1].split()[0]) < 10


def test_values_that_vanish_in_float16_get_a_wider_cache(tmp_path):
    model = saved_model(tmp_path, "llama", **ONE_LAYER)
    attention = model.model.layers[0].self_attn
    attention.v_proj.weight.data *= 1e-9
    attention.o_proj.weight.data *= 1e10
    model.save_pretrained(tmp_path)
    expect_refusal(tmp_path, "does not survive", Quantization("da8w8", cache="float16"), 64)
    program = rushlight.llm.compile(tmp_path, "da8w8", 64)
    assert "the cache is in float32" in program.report
    tokens = list(range(30))
    assert (
        decibels(rushlight.llm.load(program).logits(tokens), model(torch.tensor([tokens])).logits[0, -1]) > 28
    )


def test_the_reference_widens_no_whole_matrix(tmp_path):
    wanted = saved_model(tmp_path, "gpt2", torch.bfloat16, vocab_size=60_000, **ONE_LAYER)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype="auto")
    with torch.no_grad(), torch.profiler.profile(profile_memory=True) as profile:
        got = logits_of(model, [5, 6, 7])
    assert max(event.self_cpu_memory_usage for event in profile.events()) < 60_000 * 64 * 4 / 3
    assert decibels(got, wanted(torch.tensor([[5, 6, 7]])).logits[0]) > 100


def test_saving_replaces_no_input(tmp_path):
    folder, text = tmp_path / "model", tmp_path / "text.txt"
    saved_model(folder, "llama", **ONE_LAYER)
    text.write_text("Some text to calibrate on.")
    program = rushlight.llm.compile(folder, "da8w8", 32, calibration=text, verify=False)
    for path in (folder / "model.safetensors", text):
        with pytest.raises(rushlight.InputError, match="is also an input"):
            program.save(path)
    for _ in range(2):
        program.save(folder / "model.pte")


def test_the_command_replaces_no_input(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    line = [sys.executable, "-m", "rushlight.llm", tmp_path, "-o", tmp_path / "config.json"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 1 and "is also an input" in done.stderr
