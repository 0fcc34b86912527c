"""What a file keeps of transformers' tokenizer and its settings."""

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any

from rushlight import _native
from rushlight._errors import InputError, UnsupportedError
from rushlight.llm._classes import classes_of
from rushlight.llm._generation import Generation, generation_of
from rushlight.llm._template import Turns, stored_template, turns_of
from rushlight.llm._tokens import check_tokens


@dataclass(frozen=True)
class Language:
    """As in rushlight/language.h, but for `turns`, which only calibration reads."""

    tokenizer: str
    prefix: list[int]
    stop_tokens: list[int]
    context: int
    chunk: int
    has_fixed_chunks: bool = False
    generation: Generation = field(default_factory=Generation)
    classes: dict[str, str] = field(default_factory=dict)
    chat_template: str = ""
    longest_context: int = 0
    is_recurrent: bool = False
    turns: Turns | None = None
    source_length: int = 0
    suffix: list[int] = field(default_factory=list)
    start: list[int] = field(default_factory=list)


def backend_of(tokenizer: Any) -> Any:
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UnsupportedError(f"the tokenizer {type(tokenizer).__name__} has no tokenizer.json form")
    return tokenizer.backend_tokenizer


def describe(tokenizer: Any, generation_config: Any, context: int, chunk: int) -> Language:
    """Refuses a tokenizer, a template or a way of choosing tokens that would not work as in transformers."""
    backend, turns = backend_of(tokenizer), turns_of(tokenizer)
    stops = _stops(tokenizer, generation_config, turns)
    plain, framed = (tokenizer.encode("a", add_special_tokens=adds) for adds in (False, True))
    language = Language(
        backend.to_str(),
        framed[: framed.index(plain[0])] if plain else [],
        stops,
        context,
        chunk,
        generation=generation_of(generation_config, stops),
        classes=listed_classes(backend),
        turns=turns,
    )
    try:
        native = _native.Tokenizer(language)
    except InputError as error:
        raise InputError(f"in generation_config.json, {error}") from None
    check_tokens(native, tokenizer)
    try:
        return dataclasses.replace(language, chat_template=stored_template(tokenizer, native, stops))
    except (InputError, UnsupportedError) as error:
        advice = "give `tokenizer=` one whose chat_template is another, or None"
        raise type(error)(f"{error}; {advice}") from None


def listed_classes(backend: Any) -> dict[str, str]:
    stages = backend.normalizer, backend.pre_tokenizer
    return classes_of([json.loads(stage.__getstate__()) for stage in stages if stage is not None])


def _stops(tokenizer: Any, generation_config: Any, turns: Turns | None) -> list[int]:
    listed = getattr(generation_config, "eos_token_id", None)
    if listed not in (None, []):
        # What ends an earlier turn in the template may only separate the parts of a reply.
        return sorted(listed) if isinstance(listed, list) else [listed]
    ending = tokenizer.encode(turns.after_reply.lstrip(), add_special_tokens=False)[:1] if turns else []
    added = tokenizer.added_tokens_decoder
    stops = {tokenizer.eos_token_id, *(token for token in ending if token in added and added[token].special)}
    return sorted(stops - {None})
