import json
import threading
from collections import deque
from typing import Any, NamedTuple

from rushlight import _native

_ENDS = (None, "stop_token", "max_tokens", "cancelled", "failed", "stop_string")


class Speed(NamedTuple):
    prompt_tokens: int
    """Of the prompt, those that the cache did not hold already."""
    prompt_tokens_per_second: float
    tokens_per_second: float


class Logprob(NamedTuple):
    token: int
    logprob: float
    top: list[tuple[int, float]]
    """The likeliest tokens, with theirs."""


class Reply:
    """Yields the answer as it is generated, in whole characters. `str` of it is all of that, once it is done.

    What waits for later tokens loses none of the answer: iterating still yields it.
    """

    def __init__(self, native: _native.Reply, turn: "threading.RLock | None" = None) -> None:
        self._native, self._turn = native, turn or threading.RLock()
        self._unread: deque[str] = deque()

    def _advance(self) -> bool:
        with self._turn:
            piece = self._native.next()
            if piece:
                self._unread.append(piece)
            return piece is not None

    def _finished(self) -> _native.Reply:
        while self._advance():
            pass
        return self._native

    def __iter__(self) -> "Reply":
        return self

    def __next__(self) -> str:
        while True:
            with self._turn:
                if self._unread:
                    return self._unread.popleft()
                if not self._advance():
                    raise StopIteration

    def __str__(self) -> str:
        for _ in self:
            pass
        return self.text

    def cancel(self) -> None:
        """Ends the reply before the model runs again. Any thread may call it."""
        self._native.cancel()

    @property
    def text(self) -> str:
        """The answer so far."""
        with self._turn:
            return self._native.text

    @property
    def tokens(self) -> list[int]:
        """So far, without the stop token."""
        with self._turn:
            return self._native.tokens

    @property
    def reasoning(self) -> str:
        """What the model thought before it answered. It waits until the answer starts."""
        while not self.text and self._advance():
            pass
        with self._turn:
            return self._native.reasoning

    @property
    def message(self) -> dict[str, Any]:
        """The assistant's message, to add to the list that `generate` takes. It waits for the end."""
        return dict(json.loads(self._finished().message()))

    @property
    def tool_calls(self) -> list[dict[str, Any]]:
        """Each has an "id", and a "function" with its "name" and its "arguments". It waits for the end."""
        return list(self.message.get("tool_calls", []))

    @property
    def logprobs(self) -> list[Logprob]:
        """For each of the tokens, if `logprobs` was set. It waits for the end."""
        return [Logprob(*each) for each in self._finished().logprobs]

    @property
    def end(self) -> str | None:
        """Why it ended: "stop_token", "stop_string", "max_tokens", "cancelled" or "failed"."""
        with self._turn:
            return _ENDS[self._native.end]

    @property
    def speed(self) -> Speed:
        with self._turn:
            return Speed(*self._native.speed)
