from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight import _native
from rushlight._model import checked_options, open_program
from rushlight._program import Path, Program
from rushlight.llm._generate import LanguageModel, Messages, _prompt, _settings, _text
from rushlight.llm._reply import Reply
from rushlight.tasks._inputs import audio_of, image_of, is_one_image, texts_of, without_pictures
from rushlight.tasks._results import Encoding, Entity, Label, Ranked, Transcript


class Task:
    """Made by `load`. Any thread may call it. What its model cannot do raises `UnsupportedError`."""

    def __init__(self, native: _native.Task) -> None:
        self._native = native

    @property
    def abilities(self) -> list[str]:
        """Some of "embed", "rank", "classify", "transcribe" and "generate"."""
        return self._native.abilities

    def transcribe(
        self,
        audio: Any,
        rate: int | None = None,
        *,
        language: str | None = None,
        translate: bool = False,
        prompt: str | None = None,
        timestamps: bool = True,
    ) -> Transcript:
        """Turns speech into text.

        Args:
            audio: The path or the bytes of a WAV, FLAC, Ogg or MP3 file; or samples, with or without an axis
                for channels.
            rate: That of samples, per second. By default it is the model's own, which is mostly 16,000.
            language: A code such as "de", or an English name. By default it is detected.
            translate: Whether to write English, whatever is spoken.
            prompt: Text in the style that is wanted, with names as they are to be spelled.
            timestamps: Without them, sound that the model hears at once is one segment.
        """
        spoken, before = _text("the language", language or ""), _text("the prompt", prompt or "")
        return Transcript(
            self._native.transcribe(audio_of(audio, rate), spoken, bool(translate), before, bool(timestamps))
        )

    def embed(self, texts: str | Iterable[str], *, prompt: str | None = None) -> NDArray[np.float32]:
        """A row for each text, or a vector for one. `prompt` names one of the model's, such as "query"."""
        numbers, width = self._native.embed(texts_of(texts), _text("the prompt's name", prompt or ""))
        return np.frombuffer(numbers, np.float32).reshape(-1 if isinstance(texts, str) else (-1, width))

    def rank(self, query: str, texts: Iterable[str]) -> list[Ranked]:
        """The best is first. A model that embeds gives the cosines."""
        listed = texts_of(texts)
        return [
            Ranked(listed[each.index], each.score, each.index)
            for each in self._native.rank(_text("the query", query), listed)
        ]

    def classify(self, inputs: Any) -> list[Any]:
        """For a text or an image, a list of each `Label`, the likeliest first. For several, a list of those.

        A model that labels tokens gives each `Entity` that it finds instead. An image is a path, a file's
        bytes, an image of Pillow's, or an array of bytes.
        """
        if self._native.reads_images:
            if not is_one_image(inputs):
                return list(map(self.classify, inputs))
            return [Label(each.label, each.score) for each in self._native.classify_image(image_of(inputs))]
        texts = texts_of(inputs)
        found = list(map(_labels_in, texts, self._native.classify_texts(texts)))
        return found[0] if isinstance(inputs, str) else found

    def generate(self, prompt: str | Messages = "", images: Any = (), **sampling: Any) -> Reply:
        """As `LanguageModel.generate`. The images go before a text, or in the messages' image parts."""
        settings = _settings(self._native.language_model(), sampling)
        listed = [] if images is None else [images] if is_one_image(images) else list(images)
        if isinstance(prompt, list | tuple | Mapping):
            prompt = without_pictures(prompt, listed)
        return Reply(
            self._native.generate(_prompt("the prompt", prompt), list(map(image_of, listed)), settings)
        )

    @property
    def language_model(self) -> LanguageModel:
        """That of a model which generates, for chats. Its messages may hold pictures as data: URLs."""
        return LanguageModel(self._native.language_model())

    def tokenize(self, text: str, second: str | None = None) -> Encoding:
        """What a model that embeds, ranks or classifies reads of a text or a pair."""
        native = self._native.tokenize(
            _text("the text", text), None if second is None else _text("the text", second)
        )
        first, other = _character_places(text), _character_places(second or "")
        offsets = [
            (places[start], places[end])
            for at, (start, end) in enumerate(native.offsets)
            for places in [first if at < native.second_start else other]
        ]
        return Encoding(native.tokens, native.types, offsets)


def _character_places(text: str) -> list[int]:
    """For each place in its bytes, how many characters start before that."""
    return [0, *np.cumsum(np.frombuffer(text.encode(), np.uint8) & 0xC0 != 0x80).tolist()]


def _labels_in(text: str, labels: list[_native.Label]) -> list[Any]:
    if not labels or labels[0].end == 0:
        return [Label(each.label, each.score) for each in labels]
    places = _character_places(text)
    spans = [(each, places[each.start], places[each.end]) for each in labels]
    return [Entity(each.label, each.score, text[start:end], start, end) for each, start, end in spans]


def load(
    program: Program | Path | bytes,
    threads: int | None = None,
    *,
    memory_limit: int | None = None,
    data: Path | Sequence[Path] | None = None,
    gpu: int | str | None = None,
) -> Task:
    """Makes what `tasks.compile` wrote ready for use. The arguments are those of `rushlight.load`."""
    options = checked_options(threads, _native.default_loop_budget, memory_limit, gpu)
    return Task(_native.Task(open_program(program, data), *options))
