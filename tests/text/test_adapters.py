"""A LoRA adapter gives what PEFT gives."""

import json
import shutil
import subprocess

import peft
import pytest
import rushlight
import torch
from checks import decibels
from rushlight import FormatError, InputError, UnsupportedError
from tiny_models import chat_tokenizer, saved_model, tokens_of

PROMPT = list(range(5, 45))
ONE_LAYER = {"num_hidden_layers": 1, "vocab_size": 400}


def adapted(model, path, **settings):
    """Saves an adapter's folder and its file, and gives its log-probabilities after the prompt."""
    config = peft.LoraConfig(
        **{"r": 5, "target_modules": "all-linear", "init_lora_weights": False} | settings
    )
    tuned = peft.get_peft_model(model, config).eval()
    tuned.save_pretrained(path.with_suffix(""), save_embedding_layers=False)
    with torch.no_grad():
        odds = tuned(torch.tensor([PROMPT])).logits[0, -1].log_softmax(0)
    tuned.unload()
    rushlight.llm.compile_adapter(path.with_suffix("")).save(path)
    return odds


def nearness(model, wanted, **settings):
    tokens, odds = zip(
        *model.complete(PROMPT, max_tokens=1, logprobs=20, **settings).logprobs[0].top, strict=True
    )
    return decibels(torch.tensor(odds) - wanted.mean(), wanted[list(tokens)] - wanted.mean())


@pytest.mark.parametrize(
    ("kind", "changes", "quantize"),
    [
        ("qwen2", {}, "da8w8"),
        ("gpt2", {}, None),
        *(
            pytest.param(kind, changes, quantize, marks=pytest.mark.sweep)
            for quantize in (None, "da8w8")
            for kind, changes in {
                "gemma3_text": {"head_dim": 16},
                "gpt_neox": {},
                "granite": {"attention_multiplier": 0.2, "residual_multiplier": 0.5, "logits_scaling": 2.0},
                "lfm2": {"layer_types": ["conv", "full_attention"], "num_hidden_layers": 2},
                "phi3": {},
                "qwen3": {},
            }.items()
        ),
    ],
)
def test_logits(kind, changes, quantize, tmp_path):
    reference = saved_model(tmp_path, kind, **ONE_LAYER | changes)
    model = rushlight.llm.load(rushlight.llm.compile(reference, quantize, 64, tokenizer=chat_tokenizer()))
    least = 28 if quantize else 80
    for name, settings in {
        "all": {},
        "some": {
            "target_modules": r".*(v_proj|c_attn|query_key_value|lm_head|embed_out)",
            "use_rslora": True,
        },
        "ranks": {"r": 40, "rank_pattern": {"k_proj": 2}, "alpha_pattern": {"up_proj": 60, "c_fc": 60}},
    }.items():
        wanted = adapted(reference, tmp_path / f"{name}.lora", **settings)
        assert nearness(model, wanted, adapter=tmp_path / f"{name}.lora") > least > nearness(model, wanted)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("m")
    reference = saved_model(folder / "base", "llama", **ONE_LAYER)
    rushlight.llm.compile(folder / "base", "da8w4", 200, verify=False).save(folder / "model.pte")
    for name in ("one", "two"):
        adapted(reference, folder / f"{name}.lora")
    return folder


def test_replies_with_other_adapters_share_nothing(folder):
    settings = [
        {"max_tokens": 20, "adapter": each} for each in (folder / "one.lora", None, folder / "two.lora")
    ]
    alone = [
        tokens_of(rushlight.llm.load(folder / "model.pte").complete(PROMPT, **each)) for each in settings
    ]
    model = rushlight.llm.load(folder / "model.pte")
    replies = [model.complete(PROMPT, **each) for each in settings * 2]
    assert list(map(tokens_of, replies)) == alone * 2 and len(set(map(tuple, alone))) == 3


def test_the_command(folder, tmp_path):
    subprocess.run(["rushlight", "compile", folder / "one", "-o", tmp_path / "one.lora"], check=True)
    assert (tmp_path / "one.lora").read_bytes() == (folder / "one.lora").read_bytes()
    line = [
        "rushlight",
        "generate",
        folder / "model.pte",
        "Hi",
        "--max-tokens=9",
        "--adapter",
        folder / "one.lora",
    ]
    wanted = rushlight.llm.load(folder / "model.pte").generate(
        "Hi", max_tokens=9, adapter=folder / "one.lora"
    )
    assert subprocess.check_output(line).decode() == f"{wanted}\n"


def test_what_does_not_fit_is_refused(folder, tmp_path):
    model = rushlight.llm.load(folder / "model.pte")
    adapted(saved_model(tmp_path, "llama", hidden_size=32, **ONE_LAYER), tmp_path / "narrow.lora")
    adapted(saved_model(tmp_path, "llama"), tmp_path / "deep.lora")
    (tmp_path / "cut.lora").write_bytes((folder / "one.lora").read_bytes()[:999])
    for path, error, message in [
        (tmp_path / "narrow.lora", InputError, "another"),
        (tmp_path / "deep.lora", InputError, r"layers\.1\."),
        (tmp_path / "cut.lora", FormatError, "damaged"),
        (folder / "one", InputError, "rushlight compile"),
    ]:
        with pytest.raises(error, match=message):
            model.generate("Hi", adapter=path)
    with pytest.raises(UnsupportedError, match=r"use_dora.*merge_and_unload"):
        adapted(saved_model(tmp_path, "llama"), tmp_path / "dora.lora", use_dora=True)


def test_an_adapter_that_changed_its_base_is_refused(folder, tmp_path):
    """PEFT's `astra_init` subtracts the adapter's first product from the layer's weight."""
    shutil.copytree(folder / "one", tmp_path, dirs_exist_ok=True)
    for _ in range(2):
        rushlight.llm.compile_adapter(tmp_path).save(tmp_path / "beside.lora")
    config = tmp_path / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"init_lora_weights": "astra"}))
    with pytest.raises(UnsupportedError, match="astra took out of its base"):
        rushlight.llm.compile_adapter(tmp_path)
