"""What a file keeps of transformers' tokenizer and its chat template."""

import json
import re
import warnings
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from rushlight._errors import InputError, UnsupportedError
from rushlight.llm._classes import classes_of
from rushlight.llm._generation import Generation, generation_of
from rushlight.llm._tokens import check_tokens

_SYSTEM, _MESSAGE, _REPLY, _NEXT = (f"{name}7a3c9e" for name in ("System", "Message", "Reply", "Next"))


@dataclass(frozen=True)
class ChatFormat:
    """As in rushlight/language.h, like `Language`."""

    opening: str
    before_system: str | None
    after_system: str
    after_message: str
    after_reply: str
    trims: bool


@dataclass(frozen=True)
class Language:
    tokenizer: str
    chat: ChatFormat | None
    prefix: list[int]
    stop_tokens: list[int]
    context: int
    chunk: int
    has_fixed_chunks: bool = False
    generation: Generation = field(default_factory=Generation)
    classes: dict[str, str] = field(default_factory=dict)


def describe(tokenizer: Any, generation_config: Any, context: int, chunk: int) -> Language:
    """Refuses a tokenizer or a way of choosing tokens that would not work as it does in transformers."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UnsupportedError(f"the tokenizer {type(tokenizer).__name__} has no tokenizer.json form")
    backend, chat = tokenizer.backend_tokenizer, chat_format(tokenizer)
    stops = _stops(tokenizer, generation_config, chat)
    plain, framed = (tokenizer.encode("a", add_special_tokens=adds) for adds in (False, True))
    language = Language(
        backend.to_str(),
        chat,
        framed[: framed.index(plain[0])] if plain else [],
        stops,
        context,
        chunk,
        generation=generation_of(generation_config, stops),
        classes=listed_classes(backend),
    )
    try:
        check_tokens(language, tokenizer)
    except InputError as error:
        raise InputError(f"in generation_config.json, {error}") from None
    return language


def listed_classes(backend: Any) -> dict[str, str]:
    stages = backend.normalizer, backend.pre_tokenizer
    return classes_of([json.loads(stage.__getstate__()) for stage in stages if stage is not None])


def _stops(tokenizer: Any, generation_config: Any, chat: ChatFormat | None) -> list[int]:
    listed = getattr(generation_config, "eos_token_id", None)
    if listed not in (None, []):
        # What ends an earlier turn in the template may only separate the parts of a reply.
        return sorted(listed) if isinstance(listed, list) else [listed]
    ending = tokenizer.encode(chat.after_reply.lstrip(), add_special_tokens=False)[:1] if chat else []
    added = tokenizer.added_tokens_decoder
    stops = {tokenizer.eos_token_id, *(token for token in ending if token in added and added[token].special)}
    return sorted(stops - {None})


def chat_format(tokenizer: Any) -> ChatFormat | None:
    """A template is a program, which a device should not have to run. This finds what it puts around text."""
    if not tokenizer.chat_template:
        return None

    def render(*turns: str, system: str | None = None) -> str:
        messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(turns)]
        opening = [] if system is None else [{"role": "system", "content": system}]
        return str(
            tokenizer.apply_chat_template(
                opening + messages, tokenize=False, add_generation_prompt=True, chat_template=template
            )
        )

    try:
        template = _dated(tokenizer.get_chat_template())
        opening, after_message = render(_MESSAGE).split(_MESSAGE)
        after_reply = _between(render(_MESSAGE, _REPLY, _NEXT), _REPLY, _NEXT)
        longer = render("a", "b", _MESSAGE, _REPLY, _NEXT)
        if not longer.startswith(opening) or not longer.endswith(
            _REPLY + after_reply + _NEXT + after_message
        ):
            raise ValueError("its turns are not all written alike")
        trims = f" {_MESSAGE} " not in render(f" {_MESSAGE} ")
    except Exception as error:
        warnings.warn(
            f"the file gets no chat format, since the template has no fixed one: {error}", stacklevel=2
        )
        return None
    try:
        before_system, rest = render(_MESSAGE, system=_SYSTEM).split(_SYSTEM)
        after_system, ending = rest.split(_MESSAGE)
    except Exception:
        # The template refuses a system prompt, or leaves it out.
        ending = None
    if ending != after_message:
        return ChatFormat(opening, None, "", after_message, after_reply, trims)
    return ChatFormat(opening, before_system, after_system, after_message, after_reply, trims)


def _dated(template: str) -> str:
    """Some ask for today's date, and no clock may get into a file."""
    call = r"""strftime_now\(\s*(['"])(.*?)\1\s*\)"""
    return re.sub(call, lambda found: json.dumps(date(2025, 1, 1).strftime(found[2])), template)


def _between(text: str, first: str, second: str) -> str:
    _, rest = text.split(first)
    middle, _ = rest.split(second)
    return middle
