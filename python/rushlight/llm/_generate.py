import numbers
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rushlight import _native
from rushlight._errors import InputError
from rushlight._model import checked_integer, checked_limits, open_program
from rushlight._program import Path, Program, path_text

_ENDS = (None, "stop_token", "max_tokens", "cancelled", "failed")


@dataclass
class _Sampling:
    """As in rushlight/text.h, which checks the ranges."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None
    seed: int | None = None

    @classmethod
    def of(cls, given: dict[str, Any]) -> "_Sampling":
        sampling = cls()
        for name, value in given.items():
            if name not in vars(sampling):
                raise InputError(f"there is no setting '{name}'; choose from {', '.join(vars(sampling))}")
            if value is None:
                continue
            if name in ("max_tokens", "top_k", "seed"):
                value = checked_integer(name, value, 66 if name == "seed" else 64)
            elif not isinstance(value, numbers.Real):
                raise InputError(f"{name} is {value!r}, but must be a number")
            setattr(sampling, name, value % 2**64 if name == "seed" else value)
        return sampling


class Speed(NamedTuple):
    prompt_tokens: int
    """Of the prompt, those that the cache did not hold already."""
    prompt_tokens_per_second: float
    tokens_per_second: float


class Reply:
    """Yields text as it is generated, in whole characters. `str` of it is all the text, once that is done."""

    def __init__(self, native: _native.Reply, turn: "threading.RLock | None" = None) -> None:
        self._native, self._turn = native, turn or threading.RLock()

    def __iter__(self) -> "Reply":
        return self

    def __next__(self) -> str:
        piece: str | None = ""
        while piece == "":
            with self._turn:
                piece = self._native.next()
        if piece is None:
            raise StopIteration
        return piece

    def __str__(self) -> str:
        for _ in self:
            pass
        return self.text

    def cancel(self) -> None:
        """Ends the reply before the model runs again. Any thread may call it."""
        self._native.cancel()

    @property
    def text(self) -> str:
        """So far."""
        with self._turn:
            return self._native.text

    @property
    def tokens(self) -> list[int]:
        """So far, without the stop token."""
        with self._turn:
            return self._native.tokens

    @property
    def end(self) -> str | None:
        """Why it ended: "stop_token", "max_tokens", "cancelled" or "failed"."""
        with self._turn:
            return _ENDS[self._native.end]

    @property
    def speed(self) -> Speed:
        with self._turn:
            return Speed(*self._native.speed)


class Chat:
    """Made by `LanguageModel.chat`. A message that is refused leaves it as it was."""

    def __init__(self, native: _native.Chat) -> None:
        self._native, self._turn = native, threading.RLock()

    def send(self, message: str, **sampling: Any) -> Reply:
        """Takes the settings of `LanguageModel.generate`. The reply joins the chat as it is generated."""
        with self._turn:
            return Reply(self._native.send(_text("the message", message), _Sampling.of(sampling)), self._turn)

    def save(self, path: Path) -> None:
        """Refuses to lose what another chat has put in the file since this one last restored or saved it."""
        with self._turn:
            self._native.save(path_text(path, "the chat's file"))

    def restore(self, path: Path) -> None:
        """Takes the system prompt and the turns from a file, in place of its own."""
        with self._turn:
            self._native.restore(path_text(path, "the chat's file"))

    @property
    def system(self) -> str | None:
        return self._native.system

    @property
    def turns(self) -> list[tuple[str, str]]:
        """Each message and its reply, including the first `dropped`, which the model no longer sees."""
        with self._turn:
            return self._native.turns

    @property
    def dropped(self) -> int:
        with self._turn:
            return self._native.dropped


class LanguageModel:
    """Made by `load`. Each reply reuses as much of the cache as its prompt shares with what ran last."""

    def __init__(self, native: _native.LanguageModel) -> None:
        self._native = native

    @property
    def context(self) -> int:
        """How many tokens a prompt and its reply can have together."""
        return self._native.context

    @property
    def has_chat_format(self) -> bool:
        return self._native.has_chat_format

    def generate(self, prompt: str, **sampling: Any) -> Reply:
        """Answers one message in the model's chat format. A model that has none continues the text.

        A setting that is left out is as the model's generation_config.json has it. Where that says nothing,
        the likeliest token is taken until the model stops.

        Keyword Args:
            max_tokens: The most that the reply may have.
            temperature: 0 always takes the likeliest token.
            top_k: Only so many of the likeliest tokens are drawn from. 0 means all.
            top_p: Only the fewest likeliest tokens that together have this probability are drawn from.
            repetition_penalty: Above 1, it makes the tokens of the prompt and the reply less likely.
            seed: Without one, each reply draws differently.
        """
        return Reply(self._native.generate(_text("the prompt", prompt), _Sampling.of(sampling)))

    def complete(self, prompt: str | Iterable[int], **sampling: Any) -> Reply:
        """Continues text in no format, or exactly these tokens."""
        given = _text("the prompt", prompt) if isinstance(prompt, str) else _tokens(prompt)
        return Reply(self._native.complete(given, _Sampling.of(sampling)))

    def chat(self, system: str | None = None, *, drop_oldest: bool = False) -> Chat:
        """With `drop_oldest`, the model forgets the oldest turns when its context is full."""
        prompt = None if system is None else _text("the system prompt", system)
        return Chat(_native.Chat(self._native, prompt, bool(drop_oldest)))

    def encode(self, text: str, *, special: bool = False) -> list[int]:
        """The spelling of a special token stays text unless `special`."""
        return self._native.encode(_text("the text", text), bool(special))

    def decode(self, tokens: Iterable[int]) -> str:
        return self._native.decode(_tokens(tokens))

    def logits(self, tokens: Iterable[int]) -> NDArray[np.float32]:
        """For each token of the vocabulary, its logit for coming after these."""
        return np.frombuffer(self._native.logits(_tokens(tokens)), np.float32)


def load(
    program: Program | Path | bytes,
    threads: int | None = None,
    *,
    loop_budget: int = _native.default_loop_budget,
    memory_limit: int | None = None,
    data: Path | Sequence[Path] | None = None,
) -> LanguageModel:
    """Makes what `llm.compile` wrote ready to generate. The arguments are those of `rushlight.load`."""
    limits = checked_limits(threads, loop_budget, memory_limit)
    return LanguageModel(_native.LanguageModel(open_program(program, data), *limits, None))


def _text(role: str, given: Any) -> str:
    if not isinstance(given, str):
        raise InputError(f"{role} must be a str, and not a {type(given).__name__}")
    try:
        given.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"{role} has half a surrogate pair, at character {error.start}") from None
    return given


def _tokens(given: Any) -> list[int]:
    if not isinstance(given, Iterable) or isinstance(given, str | bytes):
        raise InputError(f"tokens must be a list of integers, and not a {type(given).__name__}")
    return [checked_integer("a token", token, 32) for token in given]
