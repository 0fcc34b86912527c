"""The texts that a model is calibrated on, as lists of tokens: the user's, or its own."""

import os
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from rushlight._errors import InputError
from rushlight._program import path_text
from rushlight.llm._generate import LanguageModel
from rushlight.llm._language import Language

_GIVEN_LENGTH = 512
# Many short texts have more subjects than a few long ones.
OWN_LENGTH = 128
_MESSAGE_LENGTH = 32
_UNBIASED = {"temperature": 1, "top_k": 0, "top_p": 1, "repetition_penalty": 1}


def read(calibration: Any) -> list[str] | None:
    if calibration is None:
        return None
    if isinstance(calibration, str | os.PathLike):
        try:
            with open(path_text(calibration, "calibration"), encoding="utf-8-sig") as file:
                return [file.read()]
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or "it is not UTF-8"
            raise InputError(
                f"cannot read the calibration file {os.fspath(calibration)!r:.80}: {reason}; "
                "text itself goes in a list"
            ) from None
    texts = list(calibration) if isinstance(calibration, Iterable) else [calibration]
    if not all(isinstance(text, str) for text in texts):
        raise InputError("calibration must be the path of a file of text, or a list of texts")
    return texts


def encoded(texts: list[str], tokenizer: Any, language: Language) -> list[list[int]]:
    length = min(_GIVEN_LENGTH, language.context) - len(language.prefix)
    windows = []
    for text in texts:
        tokens = tokenizer.encode(text, add_special_tokens=False, verbose=False)
        windows += [language.prefix + tokens[at : at + length] for at in range(0, len(tokens), length)]
    if not windows:
        raise InputError("the calibration text is empty; give some, or leave it out")
    return windows


def written_by(model: LanguageModel, language: Language, vocabulary: int, count: int) -> list[list[int]]:
    """By turns a chat, in which the model plays both sides, and plain text that starts from any token."""
    chance = random.Random(0)

    def go_on(tokens: list[int], end: int) -> None:
        if 0 < len(tokens) < end:
            reply = model.complete(
                tokens, max_tokens=end - len(tokens), seed=chance.getrandbits(32), **_UNBIASED
            )
            str(reply)
            tokens += reply.tokens

    texts = []
    for number in range(count):
        chat = language.turns if number % 2 == 0 else None
        tokens = model.encode(chat.opening, special=True) if chat else list(language.prefix)
        end = min(len(tokens) + OWN_LENGTH, language.context - 1)
        while len(tokens) < end:
            start = len(tokens)
            if chat:
                go_on(tokens, min(start + _MESSAGE_LENGTH, end))
                tokens += model.encode(chat.after_message, special=True)
                go_on(tokens, end)
                tokens += model.encode(chat.after_reply, special=True)
            if len(tokens) == start:
                tokens.append(chance.randrange(vocabulary))
                go_on(tokens, end)
        texts.append(tokens[:end])
    return texts


def spread(texts: list[list[int]], tokens: int) -> list[list[int]]:
    """The starts of some of the texts, with about so many tokens in all."""
    starts = [text[: 2 * OWN_LENGTH] for text in texts]
    count = max(1, round(tokens * len(starts) / sum(map(len, starts))))
    # An odd stride takes chats and plain texts alike.
    return starts[:: max(1, len(starts) // count - 1) | 1][:count]


def samples(texts: list[list[int]], language: Language) -> Iterator[tuple[Any, Any]]:
    for text in texts:
        for position in range(0, len(text), language.chunk):
            tokens = np.array([text[position : position + language.chunk]], np.int64)
            yield tokens, np.array([position], np.int64)
