import json
import numbers
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, get_origin

import numpy as np
from numpy.typing import NDArray

from rushlight import _native
from rushlight._errors import InputError
from rushlight._model import checked_integer, checked_options, open_program
from rushlight._program import Path, Program, path_text
from rushlight.llm._reply import Reply

Messages = Sequence[Mapping[str, Any]]


class Chat:
    """Made by `LanguageModel.chat`. A message that is refused leaves it as it was."""

    def __init__(self, native: _native.Chat, model: _native.LanguageModel) -> None:
        self._native, self._model, self._turn = native, model, threading.RLock()

    def send(self, message: str | Messages, **sampling: Any) -> Reply:
        """Takes the user's text, or messages such as the results of tools, and the settings of
        `LanguageModel.generate`. The reply joins the chat as it is generated."""
        with self._turn:
            return Reply(
                self._native.send(_prompt("the message", message), _settings(self._model, sampling)),
                self._turn,
            )

    def save(self, path: Path, *, cache: bool = False) -> None:
        """With the `cache`, the file is far larger, and this model goes on without reading the chat again.

        It refuses to lose what another chat has put in the file since this one last restored or saved it.
        """
        with self._turn:
            self._native.save(path_text(path, "the chat's file"), bool(cache))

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
    """Made by `load`. Any thread may call it, and all replies that are under way are decoded together."""

    def __init__(self, native: _native.LanguageModel) -> None:
        self._native = native

    @property
    def context(self) -> int:
        """How many tokens a prompt and its reply can have together."""
        return self._native.context

    @property
    def has_chat_format(self) -> bool:
        return self._native.has_chat_format

    def generate(self, prompt: str | Messages, **sampling: Any) -> Reply:
        """Answers a list of messages, or one as text. A model without a chat template continues the text.

        A setting that is left out is as the model's generation_config.json has it. Where that says nothing,
        the likeliest token is taken until the model stops.

        Keyword Args:
            max_tokens, min_tokens: The most that the reply may have, and the fewest before it may stop.
            num_beams: Above 1, so many replies are followed at once, and the likeliest comes at the end.
            length_penalty: A beam's log-probability is divided by its length to this power.
            temperature: 0 always takes the likeliest token.
            top_k: Only so many of the likeliest tokens are drawn from. 0 means all.
            top_p: Only the fewest likeliest tokens that together have this probability are drawn from.
            min_p: No token is drawn that has less than this share of the likeliest one's probability.
            repetition_penalty: Above 1, it makes the tokens of the prompt and the reply less likely.
            presence_penalty, frequency_penalty: Taken from the logit of each token that the reply has: once,
                and for each time that it has it.
            seed: Without one, each reply draws differently.
            stop: A string, or a list of them, before the first of which the answer ends.
            logprobs: True, or how many of the likeliest tokens `Reply.logprobs` is to have too.
            schema: A JSON Schema that the answer must satisfy.
            choices: Strings, one of which is the answer.
            tools: The functions that the model may call, as OpenAI and transformers describe them.
            tool_choice: "auto", "none", "required", or the name of the tool that must be called.
            adapter: The file of a LoRA adapter.
            speculate: False stops it from guessing tokens ahead, which changes only the speed.
            template_options: Variables of the chat template. Those that it reads, such as `enable_thinking`,
                are keywords too.
        """
        return Reply(self._native.generate(_prompt("the prompt", prompt), _settings(self._native, sampling)))

    def prompt_of(self, messages: Messages, **sampling: Any) -> list[int]:
        """The tokens that `generate` starts from."""
        return self._native.prompt_of(
            _native.Messages(_json("the messages", messages)), _settings(self._native, sampling)
        )

    def complete(self, prompt: str | Iterable[int], **sampling: Any) -> Reply:
        """Continues text in no format, or exactly these tokens."""
        given = _text("the prompt", prompt) if isinstance(prompt, str) else _tokens(prompt)
        return Reply(self._native.complete(given, _settings(self._native, sampling)))

    def chat(self, system: str | None = None, *, drop_oldest: bool = False) -> Chat:
        """With `drop_oldest`, the model forgets the oldest turns when its context is full."""
        prompt = None if system is None else _text("the system prompt", system)
        return Chat(_native.Chat(self._native, prompt, bool(drop_oldest)), self._native)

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
    draft: Program | Path | bytes | None = None,
    loop_budget: int = _native.default_loop_budget,
    memory_limit: int | None = None,
    data: Path | Sequence[Path] | None = None,
    gpu: int | str | None = None,
) -> LanguageModel:
    """Makes what `llm.compile` wrote ready to generate.

    A `draft` is a smaller model with the same tokenizer, which guesses tokens ahead. The other arguments are
    those of `rushlight.load`.
    """
    options = checked_options(threads, loop_budget, memory_limit, gpu)
    smaller = None if draft is None else open_program(draft, data)
    return LanguageModel(_native.LanguageModel(open_program(program, data), *options, smaller))


def _plain(value: Any) -> Any:
    """For what `json` cannot write by itself."""
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    # Those of pydantic, such as the messages of OpenAI's client.
    if schema := getattr(value, "model_json_schema", None):
        return schema() if isinstance(value, type) else value.model_dump()
    if isinstance(value, Iterable) and not isinstance(value, bytes) and not get_origin(value):
        return dict(value) if isinstance(value, Mapping) else list(value)
    raise TypeError(f"a {type(value).__name__} is no value of JSON")


def _json(role: str, given: Any) -> str:
    try:
        return _text(role, json.dumps(given, default=_plain, allow_nan=False, ensure_ascii=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{role} cannot be read: {error}") from None


def _settings(model: _native.LanguageModel, given: dict[str, Any]) -> _native.Sampling:
    for name, bits in (("max_tokens", 64), ("top_k", 64), ("seed", 66)):
        if given.get(name) is not None:
            given[name] = (checked_integer(name, given[name], bits) + 2**63) % 2**64 - 2**63
    if given.get("adapter") is not None:
        given["adapter"] = path_text(given["adapter"], "the adapter")
    return model.read_settings(
        "{" + ",".join(f"{json.dumps(name)}:{_json(name, value)}" for name, value in given.items()) + "}"
    )


def _prompt(role: str, given: Any) -> str | _native.Messages:
    if isinstance(given, list | tuple | Mapping):
        return _native.Messages(_json("the messages", [given] if isinstance(given, Mapping) else given))
    return _text(role, given)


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
