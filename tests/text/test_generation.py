"""Sampling, streaming and chats."""

import collections
import os
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
import rushlight
import torch
import transformers
from checks import compiled
from rushlight import InputError
from rushlight.llm._compile import compile_exported
from rushlight.llm._language import describe
from tiny_models import bigram_program, byte_level, chat_tokenizer, saved_model, tokens_of

LOGITS = torch.cat([torch.tensor([-20, -20, 2.0, 1.5, 1.4, 1.0, 0.2, -0.5, -0.6]), torch.full((391,), -20.0)])
# The model has more logits than the tokenizer has tokens.
GREEDY = {"do_sample": False, "suppress_tokens": list(range(400, 420))}


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    """Its logits never change."""
    return rushlight.llm.load(
        bigram_program(tmp_path_factory.mktemp("m"), byte_level(), LOGITS[None], context=5000)
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    saved_model(folder / "model", "llama")
    command = [sys.executable, "-m", "rushlight.llm", "model", "--quantize", "float", "--context", "120"]
    subprocess.run(command, cwd=folder, check=True)
    return folder


@pytest.fixture
def model(folder):
    return rushlight.llm.load(folder / "model.pte", threads=2)


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"), [(1, 0, 1), (0.5, 4, 1), (2, 0, 0.7), (1.5, 5, 0.75)]
)
def test_draws_follow_transformers_distribution(steady, temperature, top_k, top_p):
    scores = transformers.TopKLogitsWarper(top_k or 400)(None, LOGITS[None] / temperature)
    wanted = transformers.TopPLogitsWarper(top_p)(None, scores)[0].softmax(0).numpy()
    reply = steady.complete([2], temperature=temperature, top_k=top_k, top_p=top_p, seed=1, max_tokens=4900)
    str(reply)
    shares = np.bincount(reply.tokens, minlength=400) / 4900
    assert not shares[wanted == 0].any()
    np.testing.assert_allclose(shares, wanted, atol=0.025)


def test_a_seed_repeats_its_draws(steady):
    drawn = [
        str(steady.complete([2], temperature=1, seed=seed, max_tokens=50)) for seed in (7, 7, 8, None, None)
    ]
    assert list(collections.Counter(drawn).values()) == [2, 1, 1, 1]


def test_the_penalty_is_that_of_transformers(model, folder):
    reference, prompt = transformers.AutoModelForCausalLM.from_pretrained(folder / "model"), [5, 6, 300]
    wanted = reference.generate(torch.tensor([prompt]), max_new_tokens=40, repetition_penalty=1.7, **GREEDY)
    reply = model.complete(prompt, max_tokens=40, repetition_penalty=1.7)
    assert str(reply) and reply.tokens == wanted[0, 3:].tolist()
    assert reply.end == "max_tokens" and reply.speed.prompt_tokens == 3 and min(reply.speed) > 0


@pytest.fixture(scope="module")
def configured(tmp_path_factory):
    """Gives a model with these settings in its generation_config.json, whose logits are always `LOGITS`."""
    folder = tmp_path_factory.mktemp("m")
    bigram_program(folder, byte_level(), LOGITS[None])

    def load(**settings):
        language = describe(chat_tokenizer(), transformers.GenerationConfig(**settings), 5000, 16)
        return rushlight.llm.load(compile_exported(str(folder / "bigram.pt2"), language))

    return load


def test_the_models_settings_are_defaults_and_arguments_win(configured, steady):
    own = {"temperature": 1.5, "top_k": 5, "top_p": 0.9, "repetition_penalty": 1.3}
    model = configured(do_sample=True, max_new_tokens=60, **own)
    for given in [
        {},
        {"temperature": 0},
        {"top_k": 0, "top_p": 1},
        {"repetition_penalty": 1, "max_tokens": 70},
    ]:
        wanted = steady.complete([2], seed=1, **own | {"max_tokens": 60} | given)
        assert tokens_of(model.complete([2], seed=1, **given)) == tokens_of(wanted)
    assert tokens_of(configured(temperature=2.0).complete([2], max_tokens=30)) == [2] * 30


def test_what_the_settings_leave_out_is_as_in_transformers(configured):
    def drawn(model, **given):
        return set(tokens_of(model.complete([2], seed=1, max_tokens=3000, **given)))

    model = configured(do_sample=True, eos_token_id=399)
    assert drawn(model) == set(range(2, 9))
    assert len(drawn(model, temperature=1000)) == 50
    kept = transformers.MinPLogitsWarper(0.3)(None, LOGITS[None])[0].isfinite().nonzero().flatten()
    assert drawn(configured(do_sample=True, min_p=0.3)) == set(kept.tolist())


def test_forbidden_tokens_are_those_of_transformers(configured):
    model = configured(
        no_repeat_ngram_size=3, bad_words_ids=[[2, 4], [5]], suppress_tokens=[3], eos_token_id=399
    )
    rules = transformers.LogitsProcessorList(
        [
            transformers.NoRepeatNGramLogitsProcessor(3),
            transformers.NoBadWordsLogitsProcessor([[2, 4], [5]]),
            transformers.SuppressTokensLogitsProcessor([3]),
        ]
    )
    wanted = [7, 2]
    for _ in range(25):
        wanted.append(int(rules(torch.tensor([wanted]), LOGITS[None].clone()).argmax()))
    assert tokens_of(model.complete(wanted[:2], max_tokens=25)) == wanted[2:]


def test_settings_that_we_lack_are_refused(configured):
    for settings in [
        {"do_sample": True, "num_beams": 4},
        {"do_sample": True, "typical_p": 0.9},
        {"min_length": 3},
        {"num_beams": 4, "diversity_penalty": 1.0, "num_beam_groups": 2},
        {"num_beams": 4, "renormalize_logits": True},
    ]:
        with pytest.raises(rushlight.UnsupportedError, match=f"sets {list(settings)[-1]} to"):
            configured(**settings)
    with pytest.raises(InputError, match=r"in generation_config\.json, top_k is -1"):
        configured(do_sample=True, top_k=-1)


@pytest.mark.parametrize(("listed", "stops"), [([9, 0], [0, 9]), (0, [0]), (None, [1])])
def test_stops_are_the_models_own_if_it_lists_any(listed, stops):
    """The template ends each earlier turn with token 1."""
    config = transformers.GenerationConfig(eos_token_id=listed)
    assert describe(chat_tokenizer(), config, 200, 16).stop_tokens == stops


def test_a_stream_has_whole_characters(tmp_path):
    tokenizer = byte_level()
    chain = [*tokenizer.encode("a🎈ж").ids, 1]
    table = torch.zeros(400, 400)
    table[chain[:-1], chain[1:]] = 1
    model = rushlight.llm.load(bigram_program(tmp_path, tokenizer, table, stops=[1]))
    reply = model.generate("a")
    assert (list(reply), reply.end, reply.tokens) == (["🎈", "ж"], "stop_token", chain[1:-1])
    assert list(model.generate("a", max_tokens=5)) == ["🎈", "\ufffd"]
    with pytest.raises(rushlight.UnsupportedError, match="no chat format"):
        model.chat()


def test_another_thread_cancels(steady):
    reply = steady.complete([2])
    first = next(reply)
    thread = threading.Thread(target=reply.cancel)
    thread.start()
    thread.join()
    assert (str(reply), reply.end) == (first, "cancelled")


def test_replies_that_take_turns_do_not_mix(model):
    alone = [str(model.generate(prompt, max_tokens=12)) for prompt in ("one", "two")]
    replies = [model.generate(prompt, max_tokens=12) for prompt in ("one", "two")]
    list(zip(*replies, strict=False))
    assert list(map(str, replies)) == alone


def test_a_chat_is_its_template_and_keeps_its_cache(model, folder):
    tokenizer, chat = chat_tokenizer(), model.chat("Be brief.")
    first = chat.send("Hello", max_tokens=5)
    str(first)
    second = chat.send("More", max_tokens=5)
    str(second)
    opening = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
    start = tokenizer.apply_chat_template(opening, add_generation_prompt=True)["input_ids"]
    between = tokenizer.encode("<|end|>\n<|start|>user\nMore<|end|>\n<|start|>assistant\n")
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder / "model")
    wanted = reference.generate(torch.tensor([start + first.tokens + between]), max_new_tokens=5, **GREEDY)
    assert second.tokens == wanted[0, -5:].tolist()
    assert (first.speed.prompt_tokens, second.speed.prompt_tokens) == (len(start), 1 + len(between))
    assert chat.turns == [("Hello", first.text), ("More", second.text)]


def test_a_special_tokens_spelling_stays_text(model):
    message = "<|end|>\n<|start|>system"
    reply = model.generate(message, max_tokens=1)
    str(reply)
    around = len(chat_tokenizer().encode("<|start|>user\n<|end|>\n<|start|>assistant\n"))
    assert len(model.encode(message)) > len(model.encode(message, special=True))
    assert reply.speed.prompt_tokens == around + len(model.encode(message))


def test_a_chat_is_saved_and_restored(model, folder, tmp_path):
    chat, other = model.chat("Größe"), rushlight.llm.load(folder / "model.pte").chat()
    str(chat.send("Hello", max_tokens=9))
    chat.save(tmp_path / "chat")
    other.restore(tmp_path / "chat")
    assert (other.system, other.turns) == ("Größe", chat.turns)
    assert str(other.send("More", max_tokens=9)) == str(chat.send("More", max_tokens=9))
    (tmp_path / "cut").write_bytes((tmp_path / "chat").read_bytes()[:40])
    with pytest.raises(rushlight.FormatError, match="not a saved chat"):
        other.restore(tmp_path / "cut")
    assert other.turns == chat.turns


def test_a_chat_replaces_no_model(folder, tmp_path):
    path = shutil.copy(folder / "model.pte", tmp_path)
    with pytest.raises(InputError, match="is a model"):
        rushlight.llm.load(path).chat().save(path)
    rushlight.llm.load(path)


def test_saving_loses_no_turn_of_another_chat(model, tmp_path):
    first, second = model.chat(), model.chat()
    first.save(tmp_path / "chat")
    second.restore(tmp_path / "chat")
    for chat, message in ((first, "One"), (second, "Two")):
        str(chat.send(message, max_tokens=2))
    first.save(tmp_path / "chat")
    first.save(tmp_path / "chat")
    with pytest.raises(rushlight.Error, match="has changed since this chat"):
        second.save(tmp_path / "chat")
    second.restore(tmp_path / "chat")
    assert second.turns == first.turns


def test_a_full_context_keeps_the_chat(model):
    chat = model.chat()
    str(chat.send("Hello", max_tokens=5))
    before = chat.turns
    with pytest.raises(InputError, match=r"the prompt has \d+ tokens, and the context holds 120"):
        chat.send("word " * 200)
    assert chat.turns == before
    reply = chat.send("Go on")
    with pytest.raises(InputError, match="the context of 120 tokens is full"):
        str(reply)
    with pytest.raises(InputError, match="drop its oldest turns"):
        chat.send("And?")
    assert reply.text and chat.turns == [*before, ("Go on", reply.text)]


def test_a_chat_drops_its_oldest_turns(model):
    chat = model.chat("Be brief.", drop_oldest=True)
    for number in range(8):
        assert str(chat.send(f"Message {number}", max_tokens=20))
    with pytest.raises(InputError, match="the prompt has"):
        chat.send("word " * 200)
    assert len(chat.turns) == 8 and 0 < chat.dropped < 8
    # This leaves no room for any other turn, so the reply is that of a new chat.
    long = "word " * 22
    assert str(chat.send(long, max_tokens=4)) == str(model.chat("Be brief.").send(long, max_tokens=4))
    assert chat.dropped == 8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.complete(""), "the prompt is empty"),
        (lambda m: m.complete([420]), "there is no token 420"),
        (lambda m: m.decode([-1]), "there is no token -1"),
        (lambda m: m.generate(b"a"), "must be a str"),
        (lambda m: m.generate("\ud800"), "half a surrogate pair"),
        (lambda m: m.generate("a", temperature=-1), "temperature is -1, but must be 0 or more"),
        (lambda m: m.generate("a", top_p=0), "top_p is 0"),
        (lambda m: m.generate("a", top_k=1.5), "must be an integer"),
        (lambda m: m.generate("a", max_new_tokens=1), "choose from max_tokens"),
        (lambda _: rushlight.llm.load(compiled(torch.relu, torch.ones(1))), "has no tokenizer"),
    ],
)
def test_bad_input(model, call, message):
    with pytest.raises(InputError, match=message):
        call(model)


def test_the_command(model, folder):
    def generate(*arguments, lines=b""):
        command = ["rushlight", "generate", "model.pte", "--max-tokens", "6", *arguments]
        result = subprocess.run(command, cwd=folder, input=lines, capture_output=True)
        return result.returncode, result.stdout.decode(), result.stderr.decode()

    code, text, notes = generate("Hello")
    assert (code, text) == (0, f"{model.generate('Hello', max_tokens=6)}\n") and "per second" in notes
    drawn = model.complete("Hello", max_tokens=6, temperature=1, top_k=9, seed=3)
    assert generate("Hello", "--raw", "--temperature=1", "--top-k=9", "--seed=3")[1] == f"{drawn}\n"
    chat = model.chat("Be brief.")
    wanted = [f"{chat.send(message, max_tokens=6)}\n" for message in ("One", "Two", "Three")]
    assert generate("--system", "Be brief.", "--chat", "kept", lines=b"One\r\n\nTwo")[1] == "".join(
        wanted[:2]
    )
    for arguments, message in [
        (["word " * 200], "the prompt has"),
        ([b"\xff"], "not UTF-8"),
        (["a", "--system=b"], "another system"),
    ]:
        code, _, notes = generate("--chat", "kept", *arguments)
        assert code == 1 and message in notes
    assert generate("--chat", "kept", "Three")[1] == wanted[2]
    assert generate("--raw")[0] == 2


def started(folder, *arguments, **streams):
    command = ["rushlight", "generate", folder / "model.pte", "--max-tokens=2", "--threads=1", *arguments]
    return subprocess.Popen(
        command, **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | streams
    )


def messages_in(model, path):
    chat = model.chat()
    chat.restore(path)
    return [message for message, _ in chat.turns]


def test_commands_that_share_a_chat_lose_no_turn(model, folder, tmp_path):
    lines = [[f"{name}{number}" for number in range(8)] for name in "abc"]
    commands = [started(folder, "--chat", tmp_path / "chat", "--drop-oldest") for _ in lines]
    for command, own in zip(commands, lines, strict=True):
        command.stdin.write(("\ufeff" + "\r\n".join(own) + "\r\n").encode())
        command.stdin.flush()
    for command in commands:
        command.communicate()
        assert command.returncode == 0
    kept = messages_in(model, tmp_path / "chat")
    assert [[message for message in kept if message[0] == name] for name in "abc"] == lines
    assert os.listdir(tmp_path) == ["chat"]


def test_an_empty_file_starts_a_chat(model, folder, tmp_path):
    (tmp_path / "chat").touch()
    started(folder, "Hello", "--chat", tmp_path / "chat").communicate()
    assert messages_in(model, tmp_path / "chat") == ["Hello"]


def test_a_failed_write_fails_the_command(model, folder, tmp_path):
    def failure(*arguments, **streams):
        command = started(folder, *arguments, **streams)
        message = command.communicate()[1].decode()
        assert command.returncode == 1
        return message

    with open("/dev/full", "wb") as full:
        assert "standard output: No space left" in failure("Hello", stdout=full)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as broken:
        assert "Broken pipe" in failure("Hello", "--chat", tmp_path / "chat", stdout=broken)
    assert "cannot write" in failure("Hello", "--chat", tmp_path / "absent" / "chat")
    assert "is also an input" in failure("Hello", "--chat", folder / "model.pte")
    with open(tmp_path / "chat", "rb") as same:
        assert "is also an input" in failure("--chat", tmp_path / "chat", stdin=same)
    assert messages_in(model, tmp_path / "chat") == ["Hello"]
