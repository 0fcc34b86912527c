import threading
from collections.abc import Iterator
from typing import NamedTuple

from rushlight import _native


class Encoding(NamedTuple):
    tokens: list[int]
    types: list[int]
    """Which text of a pair each is of, as the model numbers them."""
    offsets: list[tuple[int, int]]
    """Where each starts and ends in its text. Both are 0 for a token that the model adds."""


class Ranked(NamedTuple):
    text: str
    score: float
    position: int
    """Among the texts that were given."""


class Label(NamedTuple):
    label: str
    score: float


class Entity(NamedTuple):
    label: str
    score: float
    text: str
    start: int
    end: int


class Segment(NamedTuple):
    start: float
    """In seconds."""
    end: float
    text: str


class Transcript:
    """Yields its segments as they are recognised. `str` of it is all of the text.

    What is not marked as "so far" waits for the end.
    """

    def __init__(self, native: _native.Transcript) -> None:
        self._native, self._turn = native, threading.RLock()
        self._segments: list[Segment] = []

    def _advance(self) -> bool:
        with self._turn:
            goes_on = self._native.next()
            self._segments += map(Segment._make, self._native.segments_from(len(self._segments)))
            return goes_on

    def _finished(self) -> _native.Transcript:
        while self._advance():
            pass
        return self._native

    def __iter__(self) -> Iterator[Segment]:
        count = 0
        while count < len(self._segments) or self._advance() or count < len(self._segments):
            for segment in self._segments[count:]:
                count += 1
                yield segment

    def __str__(self) -> str:
        return self.text

    @property
    def text(self) -> str:
        return self._finished().text

    @property
    def segments(self) -> list[Segment]:
        return list(self)

    @property
    def language(self) -> str | None:
        """Its code, after the first segment. None if the model tells none apart, or hears no speech."""
        next(iter(self), None)
        with self._turn:
            return self._native.language or None

    @property
    def seconds(self) -> float:
        """How much has been heard so far."""
        with self._turn:
            return self._native.seconds

    @property
    def progress(self) -> float:
        """So far, from 0 to 1."""
        with self._turn:
            return self._native.progress

    def format(self, name: str) -> str:
        """As "text", "json", "srt" or "vtt"."""
        return self._finished().format(str(name).lower())
