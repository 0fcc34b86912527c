"""Language models on the target vulkan."""

import pytest
import rushlight
from checks import assert_matches, decibels, is_whole
from slices import sliced
from text.test_architectures import CONTEXT, FAMILIES, HYBRIDS, MIXTURES, OTHERS, both_logits
from tiny_models import saved_model, tokens_of

from bench.language import ours
from bench.language.models import SMOLLM2

KINDS = FAMILIES | OTHERS | HYBRIDS | MIXTURES


@pytest.mark.parametrize("kind", sliced(KINDS, "gemma3_text"))
def test_logits_in_float(kind, tmp_path):
    reference = saved_model(tmp_path, kind, **KINDS[kind])
    program = rushlight.llm.compile(tmp_path, None, CONTEXT, target="vulkan")
    assert_matches(*both_logits(program, reference))
    assert kind not in FAMILIES or is_whole(program), program.report


@pytest.fixture(scope="module")
def in_four_bits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    reference = saved_model(folder, "llama")
    return reference, {
        target: rushlight.llm.compile(folder, "da8w4", CONTEXT, target=target) for target in ("cpu", "vulkan")
    }


def test_four_bits_are_as_near_as_on_the_cpu(in_four_bits):
    reference, programs = in_four_bits
    ratios = {target: decibels(*both_logits(program, reference)) for target, program in programs.items()}
    assert is_whole(programs["vulkan"]) and ratios["vulkan"] > ratios["cpu"] - 1


def test_conversations_take_turns_with_the_cache(in_four_bits):
    program = in_four_bits[1]["vulkan"]

    def say(chat, text):
        return tokens_of(chat.send(text, max_tokens=6, temperature=0))

    def alone(*texts):
        chat = rushlight.llm.load(program).chat()
        return [say(chat, text) for text in texts]

    model = rushlight.llm.load(program)
    first, second = model.chat(), model.chat()
    got = [say(first, "one"), say(second, "two"), say(first, "three")]
    assert [got[0], got[2], say(first, "four")] == alone("one", "three", "four")
    assert [got[1], say(second, "five")] == alone("two", "five")


@pytest.mark.sweep
def test_smollm2_gives_the_cpus_greedy_tokens():
    replies = []
    for target in ("cpu", "vulkan"):
        program = rushlight.llm.compile(SMOLLM2, None, target=target)
        chat = rushlight.llm.load(program).chat()
        questions = ["Explain how a lighthouse works.", "Why do ships need one?"]
        replies.append([tokens_of(chat.send(each, max_tokens=48, temperature=0)) for each in questions])
    assert is_whole(program) and replies[0] == replies[1]


@pytest.mark.sweep
def test_smollm2_keeps_its_perplexity_in_four_bits(tmp_path):
    scores = []
    for target in ("cpu", "vulkan"):
        (program := rushlight.llm.compile(SMOLLM2, "da8w4", target=target)).save(tmp_path / "model.pte")
        scores.append(ours.perplexity(tmp_path / "model.pte", chunks=3))
    assert is_whole(program) and scores[1] == pytest.approx(scores[0], rel=0.01)
