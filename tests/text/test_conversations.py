"""Each reply has a cache of its own. It gets the same tokens whatever is shared, batched or guessed."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import rushlight
import torch
from checks import assert_matches
from tiny_models import saved_model, tokens_of

LONG = {"max_position_embeddings": 100_000, "vocab_size": 400}
WINDOW = {"sliding_window": 40, "use_sliding_window": True}
KINDS = {
    "qwen2": (WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}, "da8w4"),
    "jamba": (
        {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 4, "use_mamba_kernels": False},
        None,
    ),
}


@pytest.fixture(scope="module", params=KINDS)
def program(request, tmp_path_factory):
    folder, (changes, quantize) = tmp_path_factory.mktemp("m"), KINDS[request.param]
    saved_model(folder, request.param, **LONG | changes)
    return rushlight.llm.compile(folder, quantize, verify=False)


@pytest.fixture(scope="module")
def windowed(tmp_path_factory):
    """It has the same tokenizer as those."""
    folder = tmp_path_factory.mktemp("m")
    reference = saved_model(folder, "mistral", sliding_window=300, num_hidden_layers=1, **LONG)
    return rushlight.llm.compile(folder, None, verify=False), reference


def some_tokens(count, seed=0):
    return random.Random(seed).choices(range(2, 400), k=count)


def requests():
    """Prompts that part at the edges of pages and between them, with settings."""
    shared = some_tokens(600)
    for seed, length in enumerate([1, 255, 256, 600, 300, 257, 0, 512, 600, 40] * 2):
        prompt = shared[:length] + some_tokens(1 + seed % 3 * 20, seed % 15)
        yield prompt, {"max_tokens": 5 + seed * 3, "temperature": seed % 2, "seed": seed, "logprobs": True}


@pytest.fixture(scope="module")
def alone(program):
    return [
        rushlight.llm.load(program, 1).complete(prompt, speculate=False, **settings).logprobs
        for prompt, settings in requests()
    ]


def test_replies_in_one_batch(program, alone):
    model = rushlight.llm.load(program, 2)
    replies = [model.complete(prompt, **settings) for prompt, settings in requests()]
    assert [reply.logprobs for reply in reversed(replies)] == alone[::-1]


def test_replies_on_many_threads(program, alone):
    model = rushlight.llm.load(program, 2)

    def answer(request):
        dropped = model.complete([*request[0][:-1], 9])
        next(dropped, None)
        return model.complete(request[0], **request[1]).logprobs

    with ThreadPoolExecutor(7) as pool:
        assert list(pool.map(answer, requests())) == alone


def test_a_draft_changes_no_token(program, alone, windowed):
    for draft in (program, windowed[0]):
        model = rushlight.llm.load(program, 1, draft=draft)
        assert [model.complete(prompt, **settings).logprobs for prompt, settings in requests()] == alone


def test_right_guesses_change_no_token(program):
    """The penalty drives it into repeating itself."""
    model, settings = (
        rushlight.llm.load(program, 1),
        {"frequency_penalty": -0.2, "max_tokens": 600, "logprobs": 2},
    )
    guessed, plain = (model.complete([7], speculate=each, **settings).logprobs for each in (True, False))
    assert guessed == plain and len({each.token for each in plain[-100:]}) < 10


def test_a_common_start_is_read_once(program):
    model, shared = rushlight.llm.load(program, 1), some_tokens(700)
    replies = [model.complete(shared + some_tokens(20, seed), max_tokens=2) for seed in range(1, 6)]
    assert all(map(tokens_of, replies))
    # Where state is recurrent or a window has moved on, it is the second prompt that shows where they part.
    assert [reply.speed.prompt_tokens for reply in replies[2:]] == [20] * 3


def test_chats_that_take_turns_read_only_their_messages(program):
    model = rushlight.llm.load(program, 1)
    chats = [model.chat(f"{number} " * 60) for number in range(20)]
    for turn in range(3):
        for chat in chats:
            reply = chat.send("Hello", max_tokens=4)
            assert tokens_of(reply) and (reply.speed.prompt_tokens < 30 or turn == 0)


def test_a_saved_cache_is_not_read_again(program, windowed, tmp_path):
    chat = rushlight.llm.load(program, 1).chat("Be brief. " * 70)
    str(chat.send("Hello", max_tokens=9))
    chat.save(tmp_path / "whole", cache=True)
    wanted = chat.send("More", max_tokens=9, logprobs=True).logprobs
    content = (tmp_path / "whole").read_bytes()
    (tmp_path / "damaged").write_bytes(content[:-99] + bytes([content[-99] ^ 1]) + content[-98:])
    (tmp_path / "cut").write_bytes(content[:-99])
    for name in ("whole", "damaged", "cut"):
        other = rushlight.llm.load(program, 2).chat()
        other.restore(tmp_path / name)
        reply = other.send("More", max_tokens=9, logprobs=True)
        assert reply.logprobs == wanted and (reply.speed.prompt_tokens < 30) == (name == "whole")
    other = rushlight.llm.load(windowed[0]).chat()
    other.restore(tmp_path / "whole")
    assert other.turns == chat.turns[:1] and tokens_of(other.send("More", max_tokens=2))


def test_the_context_is_the_models_own_and_a_window_keeps_only_itself(windowed):
    program, reference = windowed
    tokens = some_tokens(20_000)
    # A cache for them all would take 5 MB.
    model = rushlight.llm.load(program, 2, memory_limit=2 << 20)
    with torch.no_grad():
        positions = torch.arange(len(tokens))[None, -300:]
        wanted = reference(torch.tensor([tokens[-300:]]), position_ids=positions).logits[0, -1]
    assert model.context == 100_000
    assert_matches(torch.tensor(model.logits(tokens)), wanted)
