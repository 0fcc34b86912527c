"""What a file keeps of a tokenizer's chat template. It is held against transformers before it is kept."""

import json
import re
from collections.abc import Iterator
from datetime import date
from typing import Any, NamedTuple

from rushlight import _native
from rushlight._errors import InputError, UnsupportedError
from rushlight.llm._reply_format import Prober, calling, tool

_MESSAGE, _REPLY, _NEXT = (f"{name}7a3c9e" for name in ("Message", "Reply", "Next"))
_ARGUMENTS = {"city": "São Paulo, BR", "days": 3, "exact": True, "code": "12", "hours": [9, 17.5]}


class Turns(NamedTuple):
    """The text around the messages of a plain chat."""

    opening: str
    after_message: str
    after_reply: str


def turns_of(tokenizer: Any) -> Turns | None:
    """For the text that a model writes for its own calibration. Nothing if the template has no such text."""

    def render(*turns: str) -> str:
        messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(turns)]
        return _render(tokenizer, messages, add_generation_prompt=True, chat_template=template)

    def fixed_date(found: re.Match[str]) -> str:
        return json.dumps(date(2025, 1, 1).strftime(found[2]))

    try:
        # No clock may get into a file.
        template = re.sub(
            r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""", fixed_date, tokenizer.get_chat_template()
        )
        opening, after_message = render(_MESSAGE).split(_MESSAGE)
        return Turns(opening, after_message, render(_MESSAGE, _REPLY, _NEXT).split(_REPLY)[1].split(_NEXT)[0])
    except Exception:
        return None


def stored_template(tokenizer: Any, native: _native.Tokenizer, stops: list[int]) -> str:
    """The JSON that docs/format.md describes, or nothing if there is no template."""
    # Generating needs no jinja2.
    from rushlight.llm._jinja import tree_of

    if not tokenizer.chat_template:
        return ""
    try:
        usual, for_tools = tokenizer.get_chat_template(), tokenizer.get_chat_template(tools=[])
    except ValueError as error:
        raise InputError(str(error)) from None
    stored = {"tree": tree_of(usual), "variables": tokenizer.special_tokens_map}
    if for_tools != usual:
        stored["tree_for_tools"] = tree_of(for_tools)
    # It refuses what the device lacks.
    _native.ChatTemplate(native, json.dumps(stored))

    prober = Prober(
        lambda messages, **options: _render(tokenizer, messages, **options),
        [spelling for token in stops if (spelling := tokenizer.backend_tokenizer.id_to_token(token))],
        usual + "".join(entry.content for entry in tokenizer.added_tokens_decoder.values()),
    )
    stored["reasoning"] = prober.reasoning
    readable = (each for each in prober.call_formats() if _reads_calls(native, stored, each, prober))
    stored["calls"] = next(readable, None) or prober.told_format()
    text = json.dumps(stored, ensure_ascii=False, separators=(",", ":"))
    _check(tokenizer, _native.ChatTemplate(native, text), stored["calls"] is not None)
    return text


def _render(tokenizer: Any, messages: list[Any], **options: Any) -> str:
    return str(tokenizer.apply_chat_template(messages, tokenize=False, **options))


def _reads_calls(
    native: _native.Tokenizer, stored: dict[str, Any], calls: dict[str, Any], prober: Prober
) -> bool:
    """Whether the calls that the template writes come back as they were."""
    # With other names, since a format that repeats the name holds the one that it was found with.
    names = [f"other_{name}" for name in calls.pop("names")]
    tools = json.dumps([tool(name, _ARGUMENTS) for name in names])
    ours = _native.ChatTemplate(native, json.dumps(stored | {"calls": calls}))
    try:
        written = prober.written_calls(names, _ARGUMENTS, calls["has_text_arguments"])
        shown = ours.render(json.dumps([{"role": "user", "content": "Hi"}]), tools, "")[0]
    except Exception:
        return False
    message = json.loads(ours.parse("", written, tools))
    wanted = [{"name": name, "arguments": _ARGUMENTS} for name in names]
    is_same = [each["function"] for each in message.get("tool_calls", [])] == wanted
    return is_same and not message["content"].strip() and names[0] in shown


def _conversations(has_tools: bool) -> Iterator[tuple[list[Any], list[Any] | None]]:
    system, user = {"role": "system", "content": "Be brief. "}, {"role": "user", "content": ' "Größe" <b>?\n'}
    answer = {"role": "assistant", "content": "\nYes. ", "reasoning_content": "Let me see."}
    yield from (([user], None), ([system, user], None), ([user, answer, user], None))
    result = {"role": "tool", "name": "forecast", "tool_call_id": "call00000", "content": '{"sky": "clear"}'}
    if has_tools:
        yield [user, calling(["forecast"], _ARGUMENTS), result], [tool("forecast", _ARGUMENTS)]


def _check(tokenizer: Any, ours: _native.ChatTemplate, has_tools: bool) -> None:
    for messages, tools in _conversations(has_tools):

        def theirs(messages: Any = messages, tools: Any = tools) -> str:
            return _render(tokenizer, messages, tools=tools, add_generation_prompt=True)

        try:
            wanted = theirs()
        except Exception as error:
            if len(messages) > 1:
                continue
            raise UnsupportedError(f"the chat template does not take a user's message: {error}") from None
        try:
            got = ours.render(json.dumps(messages), json.dumps(tools or []), "")[0]
        except InputError as error:
            raise UnsupportedError(
                f"the chat template is not supported, since transformers runs it and {error}"
            ) from None
        # The clock may have moved on.
        if got != wanted and got != theirs():
            at = next(
                (i for i, (a, b) in enumerate(zip(got, wanted, strict=False)) if a != b),
                min(len(got), len(wanted)),
            )
            raise UnsupportedError(
                f"the chat template is not supported: from character {at} of a prompt on, Rushlight has "
                f"{got[at : at + 40]!r} and transformers {wanted[at : at + 40]!r}"
            )
