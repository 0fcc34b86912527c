"""Where a reply stops, and how it is divided into reasoning, answer and calls."""

import json
import subprocess

import jsonschema
import numpy as np
import pytest
import rushlight
import torch
import transformers
from rushlight import InputError
from tiny_models import ASSISTANT, WEATHER, saved_model, scripted_program, tokens_of

OSLO = {"name": "weather", "arguments": {"city": "Oslo"}}
THINKING = ["<thi", "nk>", "Hm, ", "Oslo.</", "think>"]
CALLING = ["Wait. ", "<ca", 'll>{"name": "weather", ', '"arguments": {"city": "Oslo"}}', "</call>"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    saved_model(folder, "llama", template=ASSISTANT, vocab_size=400, num_hidden_layers=1)
    rushlight.llm.compile(folder, None, verify=False).save(folder / "model.pte")
    scripted_program(folder, *THINKING, *CALLING).save(folder / "scripted.pte")
    return folder


@pytest.fixture
def model(folder):
    return rushlight.llm.load(folder / "model.pte", threads=1)


@pytest.fixture
def scripted(folder):
    return rushlight.llm.load(folder / "scripted.pte", threads=1)


def test_reasoning_and_calls_are_no_part_of_the_answer(scripted):
    reply = scripted.generate("Hi", tools=[WEATHER])
    assert (reply.reasoning, "".join(reply).strip(), reply.end) == ("Hm, Oslo.", "Wait.", "stop_token")
    assert [each["function"] for each in reply.tool_calls] == [OSLO]
    result = {"role": "tool", "content": "Rain", "tool_call_id": reply.tool_calls[0]["id"]}
    messages = [{"role": "user", "content": "Hi"}, reply.message, result]
    assert f"<call>{json.dumps(OSLO)}</call>" in scripted.decode(
        scripted.prompt_of(messages, tools=[WEATHER])
    )
    assert str(scripted.generate(messages, tools=[WEATHER])) == "Done."


def test_what_is_no_call_stays_text(scripted):
    for settings in ({}, {"tools": [WEATHER], "tool_choice": "none"}):
        reply = scripted.generate("Hi", **settings)
        assert (str(reply), reply.tool_calls) == ("".join(CALLING), [])
    reply = scripted.generate("Hi", tools=[WEATHER], max_tokens=8)
    assert (str(reply), reply.tool_calls) == ("".join(CALLING[:3]), [])


def test_a_chat_keeps_its_calls(scripted, tmp_path):
    chat, other = scripted.chat(), scripted.chat()
    assert chat.send("Hi", tools=[WEATHER]).tool_calls
    chat.save(tmp_path / "chat")
    other.restore(tmp_path / "chat")
    replies = [each.send([{"role": "tool", "content": "Rain"}], tools=[WEATHER]) for each in (chat, other)]
    assert list(map(str, replies)) == ["Done."] * 2 and chat.turns == other.turns


@pytest.mark.parametrize(
    ("stop", "pieces"),
    [
        (["t. <c"], ["Wai"]),
        (["Oslo", '"name'], ["Wait. ", "<ca", "ll>{"]),
        ("Wait", []),
        (["</call>!"], None),
    ],
)
def test_a_stop_string_is_never_streamed(scripted, stop, pieces):
    reply = scripted.generate("Hi", stop=stop)
    streamed = list(reply)
    if pieces is None:
        assert ("".join(streamed), reply.end) == ("".join(CALLING), "stop_token")
    else:
        assert (streamed, reply.end) == (pieces, "stop_string")


PLACE = WEATHER["function"]["parameters"]


# Pydantic writes the second for a class that holds itself.
@pytest.mark.parametrize(
    "schema", [PLACE, {"$ref": "#/$defs/Place", "$defs": {"Place": PLACE}}, {"anyOf": [PLACE]}]
)
def test_a_call_that_is_required_fits_its_schema(model, schema):
    tool = WEATHER | {"function": WEATHER["function"] | {"parameters": schema}}
    for seed in range(10):
        settings = {"tool_choice": ("required", "weather")[seed % 2], "enable_thinking": False}
        (call,) = model.generate("Hi", tools=[tool], temperature=1, seed=seed, **settings).tool_calls
        jsonschema.validate(call["function"]["arguments"], schema)


def test_penalties_and_log_probabilities(model, folder):
    reference, tokens = transformers.AutoModelForCausalLM.from_pretrained(folder), [5, 6, 5]
    reply = model.complete(tokens, max_tokens=60, presence_penalty=-1, frequency_penalty=0.3, logprobs=3)
    counts = torch.zeros(400)
    for each in reply.logprobs:
        odds = reference(torch.tensor([tokens])).logits[0, -1].detach().log_softmax(0)
        assert each.token == (odds + (counts > 0) - 0.3 * counts).argmax()
        assert [token for token, _ in each.top] == odds.topk(3).indices.tolist()
        wanted = [odds[each.token], *odds.topk(3).values]
        np.testing.assert_allclose([each.logprob, *(odd for _, odd in each.top)], wanted, atol=1e-4)
        tokens.append(each.token)
        counts[each.token] += 1
    assert counts.max() > 1


def test_min_p_is_that_of_transformers(model):
    scores = transformers.MinPLogitsWarper(0.6)(None, torch.tensor(model.logits([7]))[None] / 0.8)
    replies = (
        model.complete([7], temperature=0.8, min_p=0.6, seed=seed, max_tokens=1) for seed in range(200)
    )
    assert {tokens_of(reply)[0] for reply in replies} == set(
        scores[0].isfinite().nonzero().flatten().tolist()
    )


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ([], {}, "there is no message"),
        ([{"content": "a"}], {}, "a message's role"),
        ([{"role": "user", "content": 3}], {}, "a message's content"),
        ("a", {"stop": [""]}, "a stop string has 0 bytes"),
        ("a", {"min_p": 2}, "min_p is 2"),
        ("a", {"logprobs": 21}, "logprobs is 21"),
        ("a", {"tools": [{"type": "function"}]}, "name"),
        ("a", {"tools": [WEATHER], "tool_choice": "whether"}, "no such tool"),
        ("a", {"choices": ["a"], "schema": {}}, "not both"),
        ("a", {"enable_thought": True}, "no setting 'enable_thought'"),
    ],
)
def test_bad_input(model, prompt, settings, message):
    with pytest.raises(InputError, match=message):
        model.generate(prompt, **settings)


def test_the_command(model, folder, tmp_path):
    def generate(name, *arguments):
        return subprocess.check_output(
            ["rushlight", "generate", folder / name, *arguments], cwd=tmp_path
        ).decode()

    schema = WEATHER["function"]["parameters"]
    files = {"tools": [WEATHER], "schema": schema, "messages": [{"role": "user", "content": "Hi"}]}
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content, indent=1), "utf-8-sig", newline="\r\n")
    printed = json.loads(generate("scripted.pte", "--messages=messages", "--tools=tools", "--json"))
    assert (
        printed["message"]
        == rushlight.llm.load(folder / "scripted.pte").generate("Hi", tools=[WEATHER]).message
    )
    assert generate("scripted.pte", "Hi", "--stop", ". <") == "Wait\n"
    wanted = model.generate("Hi", schema=schema, enable_thinking=False)
    assert generate("model.pte", "Hi", "--schema=schema", "--set", "enable_thinking=false") == f"{wanted}\n"
    assert generate("model.pte", "Hi", "--raw", "--choice=yes", "--choice=no") in ("yes\n", "no\n")


def test_the_commands_input_and_its_complaints(folder, model, tmp_path):
    def generate(*words, **options):
        line = ["rushlight", "generate", folder / "model.pte", *words, "--max-tokens=3", "--temperature=0"]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, **options)

    whole = json.loads(generate("-", "--json", input="One\r\n\r\nTwo\r\n").stdout)
    assert whole["message"] == model.generate("One\n\nTwo", max_tokens=3, temperature=0).message
    (tmp_path / "long").write_text('{"type": "string", "minLength": 500}')
    (tmp_path / "broken").write_text('{\n"type": "object",\n"required": ["a" "b"]\n}')
    for schema, message in (
        ("long", "cut off after 3"),
        ("broken", "near line 3"),
        ('{"a": 1}', "in a file"),
    ):
        result = generate("Hi", "--schema", schema)
        assert result.returncode == 1 and message in result.stderr
