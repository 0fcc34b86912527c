"""What a file keeps of transformers' tokenizer and its chat template."""

import json
import re
import warnings
from dataclasses import dataclass
from datetime import date
from typing import Any

from rushlight._errors import UnsupportedError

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


def describe(tokenizer: Any, generation_config: Any, context: int, chunk: int) -> Language:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UnsupportedError(f"the tokenizer {type(tokenizer).__name__} has no tokenizer.json form")
    chat = chat_format(tokenizer)
    model_stops = getattr(generation_config, "eos_token_id", None)
    stops = [*(model_stops if isinstance(model_stops, list) else [model_stops]), tokenizer.eos_token_id]
    if chat is not None:
        # Many models end a turn with a token that their configuration does not list.
        ending = tokenizer.encode(chat.after_reply.lstrip(), add_special_tokens=False)[:1]
        added = tokenizer.added_tokens_decoder
        stops += [token for token in ending if token in added and added[token].special]
    plain, framed = (tokenizer.encode("a", add_special_tokens=adds) for adds in (False, True))
    return Language(
        tokenizer.backend_tokenizer.to_str(),
        chat,
        framed[: framed.index(plain[0])] if plain else [],
        sorted({token for token in stops if token is not None}),
        context,
        chunk,
    )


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
