"""Encoder-decoders write what they do in transformers."""

import pytest
import rushlight
import tiny_tasks
import torch
import transformers
from checks import steps_of
from tiny_models import saved_model, tokens_of
from tiny_tasks import PROSE

from bench.tasks.voice import STORY, sentences

# The last fills more than a page of the encoder's cache.
PROMPTS = ["a", PROSE[:40], PROSE[100:190], PROSE[:310]]
SUMMARIZING = {
    "num_beams": 3,
    "forced_bos_token_id": 7,
    "min_length": 6,
    "max_length": 20,
    "no_repeat_ngram_size": 2,
}
KINDS = {
    "t5": {},
    "bart": {"generation": SUMMARIZING | {"length_penalty": 2.0, "early_stopping": True}},
}
OTHERS = {kind: {} for kind in ("mt5", "umt5", "marian", "mbart", "pegasus")}
OTHERS |= {"m2m_100": {"decoder_start_token_id": 2}, "blenderbot": {"encoder_no_repeat_ngram_size": 0}}


def generated(model, tokenizer, prompt, **settings):
    inputs = tokenizer(prompt, return_tensors="pt")["input_ids"]
    tokens = model.generate(inputs, attention_mask=torch.ones_like(inputs), **settings)[0, 1:].tolist()
    return tokens[:-1] if tokens[-1] == model.generation_config.eos_token_id else tokens


@pytest.fixture(
    scope="module", params=[*KINDS, *(pytest.param(kind, marks=pytest.mark.sweep) for kind in OTHERS)]
)
def pair(request, tmp_path_factory):
    """Its stop token is likely enough for beams to end at several lengths."""
    folder = tmp_path_factory.mktemp(request.param)
    model = tiny_tasks.translator(folder, request.param, **(KINDS | OTHERS)[request.param])
    model.get_output_embeddings().weight[1] *= 2
    model.save_pretrained(folder)
    program = rushlight.tasks.compile(folder, None)
    if request.param in KINDS:
        assert "attention" not in steps_of(program) and "wanted_rows" in steps_of(program)
    return rushlight.tasks.load(program), lambda *given, **settings: generated(
        model, tiny_tasks.framed_bytes(), *given, **settings
    )


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"num_beams": 1},
        {"num_beams": 4},
        {"num_beams": 2, "length_penalty": 0.0},
        {"num_beams": 3, "repetition_penalty": 1.5},
    ],
)
def test_greedy_decoding_and_beams(pair, settings):
    ours, theirs = pair
    for prompt in PROMPTS:
        assert tokens_of(ours.generate(prompt, max_tokens=30, **settings)) == theirs(
            prompt, max_new_tokens=30, **settings
        )


def test_replies_beyond_a_page_and_together(pair):
    ours, theirs = pair
    replies = [ours.generate(prompt, num_beams=1, min_tokens=270, max_tokens=270) for prompt in PROMPTS]
    for prompt, reply in zip(PROMPTS[::3], replies[::3], strict=True):
        assert tokens_of(reply) == theirs(prompt, num_beams=1, min_new_tokens=270, max_new_tokens=270)


def test_sampling_choices_and_limits(pair):
    ours, _ = pair
    drawn = [
        tokens_of(ours.generate("a", temperature=50, seed=seed, min_tokens=9, max_tokens=9))
        for seed in (1, 1, 2)
    ]
    assert drawn[0] == drawn[1] != drawn[2]
    assert str(ours.generate("a", choices=["yes", "no"])) in ("yes", "no")
    with pytest.raises(rushlight.InputError, match=r"encoder takes from 1 to \d+; give it in parts"):
        ours.generate(PROSE * 2)
    with pytest.raises(rushlight.InputError, match="beam search takes a temperature of 0"):
        ours.generate("a", num_beams=2, temperature=1)


@pytest.mark.sweep
def test_on_the_gpu_and_with_a_cache_of_bytes(tmp_path):
    model = tiny_tasks.translator(tmp_path, initializer_factor=1.5)
    on_gpu = rushlight.tasks.compile(tmp_path, target="vulkan", context=128)
    assert on_gpu.partitions
    for program in (on_gpu, rushlight.tasks.compile(tmp_path, rushlight.Quantization("float", cache="int8"))):
        task = rushlight.tasks.load(program)
        for prompt, beams in [(PROMPTS[2], 1), (PROMPTS[1], 2)]:
            wanted = generated(model, tiny_tasks.framed_bytes(), prompt, max_new_tokens=5, num_beams=beams)
            assert tokens_of(task.generate(prompt, max_tokens=5, num_beams=beams)) == wanted


def test_a_causal_model_is_a_task_too_and_has_beams(tmp_path):
    model, prompt = saved_model(tmp_path, "llama", num_hidden_layers=1, vocab_size=400), list(range(5, 305))
    ours = rushlight.tasks.load(rushlight.tasks.compile(tmp_path, None, verify=False)).language_model
    wanted = model.generate(torch.tensor([prompt]), num_beams=3, max_new_tokens=12, min_new_tokens=12)[
        0, 300:
    ]
    assert tokens_of(ours.complete(prompt, num_beams=3, max_tokens=12, min_tokens=12)) == wanted.tolist()
    chat = ours.chat()
    assert [str(chat.send(text, num_beams=2, max_tokens=3)) for text in "ab"] == [
        reply for _, reply in chat.turns
    ]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "prompts"),
    [
        (
            "google/flan-t5-small",
            [f"translate English to German: {each}" for each in sentences()[:6]] + [f"summarize: {STORY}"],
        ),
        ("facebook/bart-large-cnn", [" ".join(sentences())]),
    ],
    ids=["flan-t5", "bart"],
)
def test_pretrained(name, prompts, pretrained):
    model, tokenizer = (
        transformers.AutoModelForSeq2SeqLM.from_pretrained(name),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    ours = rushlight.tasks.load(pretrained(name, None))
    for prompt in prompts:
        for beams in (1, 4):
            wanted = generated(model, tokenizer, prompt, num_beams=beams, max_new_tokens=100)
            reply = ours.generate(prompt, num_beams=beams, max_tokens=100)
            assert (str(reply), reply.tokens) == (tokenizer.decode(wanted, skip_special_tokens=True), wanted)
