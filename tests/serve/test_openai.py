"""OpenAI's own client gets what the library gives."""

import json
from typing import Literal

import openai
import pydantic
import pytest
import rushlight
from tiny_models import WEATHER

HELLO = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]


@pytest.fixture
def client(serve):
    server = serve("tiny.pte", "tuned.lora", "scripted.pte", key="sesame")
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="sesame", max_retries=0) as client:
        yield client


@pytest.fixture
def model(served):
    return rushlight.llm.load(served / "tiny.pte", threads=1)


def test_models(client):
    assert [each.id for each in client.models.list()] == ["tiny", "tuned", "scripted"]
    assert client.models.retrieve("tuned").id == "tuned"
    with pytest.raises(openai.NotFoundError, match="choose from tiny, tuned"):
        client.chat.completions.create(model="../tiny.pte", messages=HELLO)
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="sesam").models.list()


def test_a_chat_completion(client, model, served):
    settings = {"max_tokens": 30, "temperature": 0.9, "top_p": 0.8, "seed": 4, "frequency_penalty": 0.5}
    for name, adapter in {"tiny": None, "tuned": served / "tuned.lora"}.items():
        wanted = model.generate(HELLO, logprobs=2, adapter=adapter, **settings)
        got = client.chat.completions.create(
            model=name, messages=HELLO, logprobs=True, top_logprobs=2, **settings
        )
        assert (got.choices[0].message.content, got.choices[0].finish_reason) == (str(wanted), "length")
        odds = [
            [each.logprob, *(top.logprob for top in each.top_logprobs)]
            for each in got.choices[0].logprobs.content
        ]
        assert odds == [[each.logprob, *dict(each.top).values()] for each in wanted.logprobs]
        assert (got.usage.prompt_tokens, got.usage.completion_tokens) == (len(model.prompt_of(HELLO)), 30)


def test_a_stream(client, model):
    text = str(model.generate(HELLO, max_tokens=40))
    parts = [HELLO[0], {"role": "user", "content": [{"type": "text", "text": "Hello"}]}]
    *chunks, last = client.chat.completions.create(
        model="tiny", messages=parts, stop=text[-6:-2], stream=True, stream_options={"include_usage": True}
    )
    assert "".join(each.choices[0].delta.content or "" for each in chunks) == text[: text.index(text[-6:-2])]
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == ("assistant", "stop")
    assert len(chunks) > 10 and last.usage.completion_tokens > 10


def test_a_completion(client, model):
    wanted = str(model.complete("Once", max_tokens=16))
    for prompt in ("Once", ["Once"], model.encode("Once")):
        assert client.completions.create(model="tiny", prompt=prompt).choices[0].text == wanted
    chunks = client.completions.create(model="tiny", prompt="Once", stream=True)
    assert "".join(each.choices[0].text for each in chunks) == wanted
    nearly_full = client.completions.create(model="tiny", prompt=[5] * 1021)
    assert (nearly_full.choices[0].finish_reason, nearly_full.usage.total_tokens) == ("length", 1024)


def test_tools_and_reasoning(client):
    asked = {"model": "scripted", "messages": HELLO, "tools": [WEATHER]}
    whole = client.chat.completions.create(**asked).choices[0]
    strict = WEATHER | {"function": WEATHER["function"] | {"strict": True}}
    with client.chat.completions.stream(**asked | {"tools": [strict]}) as stream:
        streamed = stream.get_final_completion().choices[0]
    for choice in (whole, streamed):
        (call,) = choice.message.tool_calls
        assert (choice.finish_reason, call.function.name) == ("tool_calls", "weather")
        assert json.loads(call.function.arguments) == {"city": "Oslo"}
        assert (choice.message.content, choice.message.reasoning_content) == ("<b>Größe</b>", "Hm.")
        more = [*HELLO, choice.message, {"role": "tool", "tool_call_id": call.id, "content": "Rain"}]
        assert (
            client.chat.completions.create(**asked | {"messages": more}).choices[0].message.content == "Done."
        )
    named = {"model": "tiny", "tool_choice": {"type": "function", "function": {"name": "weather"}}}
    (call,) = client.chat.completions.create(**asked | named).choices[0].message.tool_calls
    assert "city" in json.loads(call.function.arguments)


class Verdict(pydantic.BaseModel):
    mood: Literal["glad", "sad"]
    stars: int = pydantic.Field(ge=1, le=5)


def test_a_schema(client):
    parsed = client.chat.completions.parse(
        model="tiny", messages=HELLO, response_format=Verdict, reasoning_effort="none"
    )
    assert isinstance(parsed.choices[0].message.parsed, Verdict)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n": 2}, "'n' must be 1"),
        ({"logit_bias": {"5": 1}}, "'logit_bias' is not supported"),
        ({"temperature": "hot"}, "temperature must be a number"),
        ({"messages": [{"role": "user", "content": "word " * 999}]}, "the context holds 1024"),
        (
            {
                "messages": [
                    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}
                ]
            },
            "reads only text",
        ),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"not": {}}}}},
            "keyword 'not'",
        ),
    ],
)
def test_a_wrong_request_says_why(client, changes, message):
    with pytest.raises(openai.BadRequestError, match=message):
        client.chat.completions.create(**{"model": "tiny", "messages": HELLO, "stream": True} | changes)
