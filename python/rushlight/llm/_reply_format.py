"""Finds how a model marks its reasoning and its tool calls, from how its template writes earlier ones.

docs/format.md describes the fields.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from os.path import commonprefix
from typing import Any

Render = Callable[..., str]
"""Takes messages, and the keywords of `apply_chat_template`."""
Fields = dict[str, Any]

_ANSWER, _THOUGHT, _FIRST, _SECOND, _KEY, _OTHER_KEY, _TEXT = (
    f"{name}7a3c9e" for name in ("Answer", "Thought", "first", "second", "key", "other", "Text")
)
_NUMBER, _LAST_NUMBER = 71239, 71241
_USER = {"role": "user", "content": "Hi"}
_THINKING = {"enable_thinking": True, "thinking": True}
_TAG = r"(<[^<>\s]+>|\[[A-Z_]+\])"
# Some templates only tell the model to write this, and leave its calls in the text of a message.
_USUAL_CALLS = {
    "first": "<tool_call>\n",
    "next": "\n</tool_call>\n<tool_call>\n",
    "end": "\n</tool_call>",
    "name_key": "name",
    "arguments_key": "arguments",
    "is_json": True,
}


def tool(name: str, arguments: Fields) -> Fields:
    kinds = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
    properties = {key: {"type": kinds[type(value)], "description": "It."} for key, value in arguments.items()}
    parameters = {"type": "object", "properties": properties, "required": list(arguments)}
    return {
        "type": "function",
        "function": {"name": name, "description": "Does it.", "parameters": parameters},
    }


def calling(names: list[str], arguments: Any) -> Fields:
    functions = [{"name": name, "arguments": arguments} for name in names]
    calls = [{"id": f"call0000{i}", "type": "function", "function": each} for i, each in enumerate(functions)]
    return {"role": "assistant", "content": "", "tool_calls": calls}


def _shared_start(a: str, b: str) -> str:
    """It ends in no unfinished tag."""
    return re.sub(r"(<[^<>]*|\[[A-Z_/]*)$", "", commonprefix([a, b])) if a != b else a  # noqa: RUF071


def _between(text: str, first: object, second: object) -> str:
    start = text.index(str(first)) + len(str(first))
    return text[start : text.index(str(second), start)]


class Prober:
    def __init__(self, render: Render, stops: list[str], known: str) -> None:
        """`known` has the template's source and the added tokens."""
        self._render, self._stops = render, stops
        self.reasoning = self._find_reasoning() or self._reasoning_by_tags(known)

    def _written(self, message: Fields, **options: Any) -> str:
        """What the model would write after its prompt, up to its stop token."""
        prompt = self._render([_USER], add_generation_prompt=True, **options)
        whole = self._render([_USER, message], **options)
        text = whole[len(_shared_start(prompt, whole)) :]
        last = max((found.end() for found in re.finditer("7a3c9e|712(39|41)", text)), default=0)
        return text[
            : min((at for stop in self._stops if (at := text.find(stop, last)) >= 0), default=len(text))
        ]

    def _find_reasoning(self) -> Fields | None:
        thought = {"reasoning_content": _THOUGHT, "reasoning": _THOUGHT}
        closings = {}
        for sentinel, message, options in (
            (_ANSWER, {"role": "assistant", "content": _ANSWER}, {}),
            (_FIRST, calling([_FIRST], {_KEY: 1}), {"tools": [tool(_FIRST, {_KEY: 1})]}),
        ):
            # A template may refuse either, or leave the thought out.
            with suppress(Exception):
                text = self._written(message | thought, **options, **_THINKING)
                whole = self._render([_USER, message | thought], **options, **_THINKING)
                closings[sentinel] = _between(text, _THOUGHT, sentinel)
                lead, before = text[: text.index(_THOUGHT)], whole[: whole.index(_THOUGHT)]
        if not closings:
            return None
        tag = re.search(_TAG + r"[a-z]*\s*$", before)
        opening = lead if re.search(_TAG, lead) or not tag else tag[0]
        if len(closings) == 2:
            closing = _shared_start(*closings.values())
        elif found := re.match(rf"\s*{_TAG}\s*", next(iter(closings.values()))):
            closing = closings.get(_ANSWER, found[0])
        else:
            return None
        if not opening.strip() or not closing.strip():
            return None
        return {"open": opening, "close": closing, "answer": closings.get(_ANSWER, "")[len(closing) :]}

    @staticmethod
    def _reasoning_by_tags(known: str) -> Fields | None:
        found = re.search(r"</[\w:]*think\w*>|\[/THINK\]", known)
        return {"open": found[0].replace("/", ""), "close": found[0], "answer": ""} if found else None

    def written_calls(self, names: list[str], arguments: Fields, as_text: bool) -> str:
        tools = [tool(name, arguments) for name in names]
        text = self._written(calling(names, json.dumps(arguments) if as_text else arguments), tools=tools)
        for marker in ("close", "answer") if self.reasoning else ():
            closing = self.reasoning[marker].strip() if self.reasoning else ""
            if closing and closing in text[: text.find(names[0])]:
                text = text[text.index(closing) + len(closing) :]
        # What ends any message is no part of a call.
        ending = self._written({"role": "assistant", "content": _ANSWER}).partition(_ANSWER)[2].strip()
        return text.strip().removesuffix(ending).strip()

    def call_formats(self) -> list[Fields]:
        """Guesses, the likeliest first."""
        guesses = []
        for as_text in (False, True):
            for names in ([_FIRST, _SECOND], [_FIRST]):
                with suppress(Exception):
                    guesses.append(
                        self._call_format(names, as_text) | {"has_text_arguments": as_text, "names": names}
                    )
        return guesses

    def told_format(self) -> Fields | None:
        with suppress(Exception):
            prompt = self._render([_USER], tools=[tool(_FIRST, {})], add_generation_prompt=True)
            return _USUAL_CALLS if _FIRST in prompt and "<tool_call>" in prompt else None
        return None

    def _call_format(self, names: list[str], as_text: bool) -> Fields:
        text = self.written_calls(names, {_KEY: _NUMBER, _OTHER_KEY: _LAST_NUMBER}, as_text)
        quoted = self.written_calls(names, {_KEY: _TEXT, _OTHER_KEY: _LAST_NUMBER}, as_text)
        name, key = text.index(_FIRST), text.index(_KEY)
        if re.search(r'"\w+":\s*"$', text[:name]):
            fields, spans = _as_objects(text, names)
        elif re.search(r"[{(]", text[name:key]):
            fields, spans = _in_brackets(text, quoted, names)
        else:
            fields, spans = _between_tags(text, quoted, names)
        between = text[spans[0][1] : spans[1][0]] if len(spans) > 1 else ""
        return fields | {"first": text[: spans[0][0]], "next": between, "end": text[spans[-1][1] :]}


Found = tuple[Fields, list[tuple[int, int]]]
"""The fields of one kind of format, and where each call starts and ends."""


def _as_objects(text: str, names: list[str]) -> Found:
    spans, keys = [], {}
    for name in names:
        start = text.rindex("{", 0, text.index(name))
        call, end = json.JSONDecoder().raw_decode(text, start)
        spans.append((start, end))
        keys = {
            "name_key" if value == name else "arguments_key": key
            for key, value in call.items()
            if value == name or _KEY in str(value)
        }
    return keys | {"is_json": True}, spans


def _spans(text: str, names: list[str], closing: str) -> list[tuple[int, int]]:
    spans = []
    for name in names:
        start = text.index(name)
        spans.append((start, text.index(closing, text.index(str(_LAST_NUMBER), start)) + len(closing)))
    return spans


def _in_brackets(text: str, quoted: str, names: list[str]) -> Found:
    middle, bracket = re.split(r"([{(])", _between(text, _FIRST, _KEY))[:2]
    quote = re.split("[:=]", _between(quoted, _KEY, _TEXT), maxsplit=1)[1].strip()
    fields = {
        "middle": middle,
        "quote": "" if quote in ("'", '"') else quote,
        "is_json": f'"{_KEY}"' in text and bracket == "{",
    }
    return fields, _spans(text, names, "}" if bracket == "{" else ")")


def _between_tags(text: str, quoted: str, names: list[str]) -> Found:
    gap = _between(text, _NUMBER, _OTHER_KEY)
    value_close = _shared_start(gap, text.partition(str(_LAST_NUMBER))[2]).rstrip()
    key_open = gap[len(value_close) :].strip()
    fields = {
        "middle": _between(text, _FIRST, _KEY).removesuffix(key_open),
        "key_open": key_open,
        "key_close": _between(text, _KEY, _NUMBER),
        "text_key_close": _between(quoted, _KEY, _TEXT),
        "value_close": value_close,
    }
    return fields, _spans(text, names, value_close)
