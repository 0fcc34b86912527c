"""Random models of transformers give its logits, through the kernels that were made for them."""

import pytest
import rushlight
import torch
import transformers
from checks import assert_matches, decibels, steps_of
from rushlight import Quantization
from slices import sliced
from tiny_models import chat_tokenizer, saved_model

LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
}
WINDOWS = {"sliding_window": 40, "layer_types": ["sliding_attention", "full_attention"]}
LONG = {"rope_type": "longrope", "short_factor": [1.5] * 8, "long_factor": [4.0] * 8, "rope_theta": 1e4}
FAMILIES = {
    "llama": {
        "rope_parameters": LLAMA3 | {"original_max_position_embeddings": 64},
        "tie_word_embeddings": True,
    },
    "qwen2": {"use_sliding_window": True, **WINDOWS},
    "qwen3": {"head_dim": 24},
    "gemma": {"head_dim": 32, "num_key_value_heads": 1},
    "gemma3_text": {"head_dim": 16, **WINDOWS},
    "phi3": {"sliding_window": 100, "original_max_position_embeddings": 512, "rope_parameters": LONG},
}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 16}
SMALL_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
LATENT = {
    "kv_lora_rank": 32,
    "q_lora_rank": 32,
    "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8,
    "v_head_dim": 16,
}
MIXTURES = {
    "deepseek_v3": LATENT
    | {
        "num_key_value_heads": 4,
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "n_group": 1,
        "topk_group": 1,
        "first_k_dense_replace": 1,
        "moe_intermediate_size": 32,
    },
    "gpt_oss": EXPERTS | WINDOWS,
    "llama4_text": EXPERTS | {"attention_chunk_size": 48, "intermediate_size_mlp": 96},
    "mixtral": EXPERTS,
    "qwen3_moe": SMALL_EXPERTS,
}
MAMBA = {"mamba_d_state": 8, "mamba_n_heads": 8, "mamba_d_head": 16, "mamba_chunk_size": 16}
DELTA = {"linear_key_head_dim": 16, "linear_value_head_dim": 16, "linear_num_key_heads": 2, "head_dim": 16}
HYBRIDS = {
    "bamba": MAMBA | {"attn_layer_indices": [1]},
    "falcon_h1": MAMBA | {"mamba_d_ssm": 128, "head_dim": 16},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mamba": {},
    "mamba2": {"num_heads": 8, "head_dim": 16, "state_size": 8, "n_groups": 2, "chunk_size": 16},
    "qwen3_5_text": DELTA | {"layer_types": ["linear_attention", "full_attention"]},
}
OTHERS = {
    "bloom": {},
    "falcon": {},
    "gemma2": {"head_dim": 16, **WINDOWS},
    "gpt_neox": {},
    "gptj": {"rotary_dim": 8},
    # Its default leaves the scores unscaled, as no trained one does.
    "granite": {"attention_multiplier": 0.2},
    "mistral": {"sliding_window": 33},
    "mpt": {"max_seq_len": 1024},
    "olmo2": {},
    "opt": {"ffn_dim": 96, "word_embed_proj_dim": 64},
    "phi": {},
    "smollm3": {},
    "stablelm": {},
    "starcoder2": {},
}
CONTEXT = 330
TOKENS = torch.randint(400, (CONTEXT,), generator=torch.Generator().manual_seed(0)).tolist()
# A short prompt, single tokens, more than a chunk, the whole context, and back to an earlier position.
LENGTHS = [1, 9, 10, 11, 13, 300, 301, CONTEXT, 50, 51]


def both_logits(program, reference):
    with torch.no_grad():
        wanted = reference(torch.tensor([TOKENS])).logits[0, [length - 1 for length in LENGTHS]]
    model = rushlight.llm.load(program, threads=2)
    return torch.stack([torch.tensor(model.logits(TOKENS[:length])) for length in LENGTHS]), wanted


@pytest.mark.parametrize("kind", sliced(FAMILIES, "llama", "gemma3_text", "qwen3"))
def test_logits_in_float(kind, tmp_path):
    reference = saved_model(tmp_path, kind, **FAMILIES[kind])
    program = rushlight.llm.compile(tmp_path, None, CONTEXT)
    assert_matches(*both_logits(program, reference))
    steps = steps_of(program)
    assert (steps["cached_attention"], steps["cache_write"], steps["rotary"]) == (2, 4, 4)
    assert not {"attention", "scatter", "reduce"} & set(steps)


@pytest.mark.parametrize(
    ("kind", "changes", "step"),
    [
        ("falcon", {"alibi": True, "num_hidden_layers": 1}, "cached_attention"),
        ("lfm2_moe", SMALL_EXPERTS | HYBRIDS["lfm2"] | {"num_dense_layers": 1}, "expert_matmul"),
        ("mamba", {"num_hidden_layers": 1}, "state_write"),
    ],
)
def test_a_loaded_model_with_other_layers(kind, changes, step, tmp_path):
    reference = saved_model(tmp_path, kind, **changes).train()
    before = reference.config.to_dict()
    program = rushlight.llm.compile(reference, None, CONTEXT, tokenizer=chat_tokenizer())
    assert reference.training and reference.config.to_dict() == before
    assert_matches(*both_logits(program, reference.eval()))
    assert {"wanted_rows", step} <= set(steps_of(program))


@pytest.mark.sweep
@pytest.mark.parametrize("kind", FAMILIES | OTHERS | HYBRIDS)
def test_more_families_and_formats(kind, tmp_path):
    reference = saved_model(tmp_path, kind, torch.bfloat16, **(FAMILIES | OTHERS | HYBRIDS)[kind])
    assert_matches(*both_logits(program := rushlight.llm.compile(tmp_path, None, CONTEXT), reference))
    assert "wanted_rows" in steps_of(program)
    assert decibels(*both_logits(rushlight.llm.compile(tmp_path, "da8w8", CONTEXT), reference)) > 28


@pytest.mark.sweep
@pytest.mark.parametrize("kind", MIXTURES)
def test_mixtures_of_experts(kind, tmp_path):
    reference = saved_model(tmp_path, kind, torch.bfloat16, **MIXTURES[kind])
    assert_matches(*both_logits(rushlight.llm.compile(tmp_path, None, CONTEXT), reference))
    program = rushlight.llm.compile(tmp_path, "da8w8", CONTEXT)
    # Rounding may choose another expert for some tokens.
    assert sorted(map(decibels, *both_logits(program, reference)))[2] > 25
    assert ("expert_block_matmul" in steps_of(program)) == (kind != "llama4_text")


@pytest.mark.parametrize(
    ("kind", "quantize", "least"),
    [
        ("phi3", "da8w8", 28),
        ("qwen2", "da8w6", 18),
        ("llama", "da8w4", 8),
        ("qwen3", Quantization("float", cache="float16"), 55),
        ("gemma3_text", Quantization("float", cache="int8"), 30),
    ],
)
def test_quantized(kind, quantize, least, tmp_path):
    """Each bit of the weights or of the cache is worth 6 decibels."""
    reference = saved_model(tmp_path, kind, torch.bfloat16, **FAMILIES[kind])
    program = rushlight.llm.compile(tmp_path, quantize, CONTEXT)
    assert least < decibels(*both_logits(program, reference)) < least + 20
    steps = steps_of(program)
    if isinstance(quantize, str):
        # For each layer: queries with keys and values, the output, and the two of the gated feed-forward.
        assert (steps["block_matmul"], steps["block_rows"], "matmul" in steps) == (2 * 4 + 1, 1, False)


@pytest.mark.parametrize(("quantize", "bytes_per_weight"), [(None, 4), ("da8w4", 6.5 / 8)])
def test_tied_embeddings_are_stored_once(quantize, bytes_per_weight, tmp_path):
    saved_model(tmp_path, "llama", vocab_size=100_001, tie_word_embeddings=True, num_hidden_layers=1)
    size = len(bytes(rushlight.llm.compile(tmp_path, quantize, 16)))
    assert size == pytest.approx(100_001 * 64 * bytes_per_weight, rel=0.03)


@pytest.mark.sweep
def test_a_file_over_4_gigabytes(tmp_path):
    sizes = {
        "hidden_size": 2048,
        "intermediate_size": 16384,
        "num_hidden_layers": 10,
        "initializer_range": 0.02,
    }
    reference = saved_model(tmp_path, "llama", **sizes)
    rushlight.llm.compile(tmp_path, None, CONTEXT).save(tmp_path / "large.pte")
    assert (tmp_path / "large.pte").stat().st_size > 2**32
    assert_matches(*both_logits(tmp_path / "large.pte", reference))


def test_what_cannot_be_compiled_says_why(tmp_path):
    def refused(error, message, name=tmp_path, *arguments, **options):
        with pytest.raises(error, match=message):
            rushlight.llm.compile(name, *arguments, **options)

    refused(rushlight.InputError, "neither a folder with a config.json nor a model", tmp_path / "nowhere")
    refused(rushlight.InputError, "config.json")
    transformers.ViTConfig().save_pretrained(tmp_path)
    refused(rushlight.UnsupportedError, "is vit, which transformers has no causal model for")
    saved_model(tmp_path, "rwkv")
    refused(rushlight.UnsupportedError, "cache")
    saved_model(tmp_path, "phi3", **FAMILIES["phi3"])
    refused(rushlight.InputError, "the context is 600, but .* change beyond 512", tmp_path, None, 600)
    refused(rushlight.InputError, "must be at least 3", context=0)
    refused(rushlight.InputError, "text itself goes in a list", calibration="Some text.")
    refused(rushlight.InputError, "no format to quantize to", tmp_path, None, calibration=["Some text."])
    for name in chat_tokenizer().save_pretrained(tmp_path):
        (tmp_path / name).unlink()
    refused(rushlight.InputError, "tokenizer")
