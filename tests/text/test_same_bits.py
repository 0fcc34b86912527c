"""A prompt's logits do not depend on what the cache held, and so on how it was cut into calls."""

import numpy as np
import pytest
import rushlight
import torch
from tiny_models import saved_model

WINDOW = {"sliding_window": 300}
SWEPT = [
    ("llama", None, {}),
    ("llama", "da8w6", {}),
    ("llama", "da8w8", {}),
    ("qwen3", "da8w4", {"head_dim": 24}),
    ("gemma2", "da8w4", {"head_dim": 16, **WINDOW}),
    ("gemma3_text", None, {"head_dim": 16, **WINDOW}),
    ("gpt2", None, {}),
    ("gptj", "da8w4", {"rotary_dim": 8}),
    ("gpt_neox", "da8w8", {}),
    ("olmo2", None, {}),
    ("phi", None, {}),
]


@pytest.mark.parametrize(
    ("kind", "quantize", "changes"),
    [
        ("mistral", rushlight.Quantization("da8w4", cache="int8"), WINDOW),
        ("qwen3", None, {"head_dim": 12}),
        *(pytest.param(*case, marks=pytest.mark.sweep) for case in SWEPT),
    ],
)
def test_whatever_was_cached(kind, quantize, changes, tmp_path):
    saved_model(tmp_path, kind, **changes)
    program = rushlight.llm.compile(tmp_path, quantize, context=800)
    fresh, model = rushlight.llm.load(program, threads=1), rushlight.llm.load(program, threads=2)
    tokens = np.random.default_rng(0).integers(2, 400, 790).tolist()
    # The steps are of one token, as in a reply, and of a few or many, over the ends of chunks and of spans.
    lengths = [1, 2, 4, 7, 250, *range(251, 262), 300, 301, 303, 320, 511, 512, 513, 790, 790, 600, 257, 17]
    for length in lengths:
        fresh.logits([0])
        np.testing.assert_array_equal(
            model.logits(tokens[:length]), fresh.logits(tokens[:length]), f"{length}"
        )


def test_a_nan_does_not_outlast_its_prompt(tmp_path):
    source = saved_model(tmp_path, "llama")
    source.model.embed_tokens.weight.data[419] = torch.nan
    source.save_pretrained(tmp_path)
    model = rushlight.llm.load(rushlight.llm.compile(tmp_path, None, context=40))
    wanted = model.logits([5, 6, 7, 8])
    model.logits([0])
    assert np.isnan(model.logits([5, 6, 419])).all() and np.isfinite(wanted).all()
    np.testing.assert_array_equal(model.logits([5, 6, 7, 8]), wanted)
