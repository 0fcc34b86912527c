"""Moves a module's counters and running sums ahead, to see state that would show only after many calls."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from rushlight._snapshot import Change

_FAR = 100_000
_MOST_MARKS = 4


class _Counter(int):
    """An integer that notes the numbers that it is compared with or divided by."""

    marks: set[int]

    @staticmethod
    def of(value: int, marks: set[int]) -> "_Counter":
        counter = _Counter(value)
        counter.marks = marks
        return counter

    def __add__(self, other: Any) -> Any:
        return _Counter.of(int(self) + other, self.marks) if isinstance(other, int) else NotImplemented

    def __sub__(self, other: Any) -> Any:
        return self + -other if isinstance(other, int) else NotImplemented


def _noting(name: str) -> Callable[[_Counter, Any], Any]:
    def method(self: _Counter, other: Any) -> Any:
        if type(other) is int:
            self.marks.add(other)
        return getattr(int, name)(self, other)

    return method


for _name in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__mod__", "__floordiv__"):
    setattr(_Counter, _name, _noting(_name))


def run_ahead(changes: list[Change], call: Callable[[], bool]) -> None:
    """`changes` are those of the last call. `call` makes another, and says whether the module took it."""
    moving = [
        (each.assign, _plain(each.new), step)
        for each in changes
        if each.assign and (step := _step(each)) is not None
    ]
    counters = [(assign, value, step, set[int]()) for assign, value, step in moving if isinstance(value, int)]
    for assign, value, _, marks in counters:
        assign(_Counter.of(value, marks))
    if not moving or (counters and not call()):
        return
    # The counters of a model's equal layers pass their marks together.
    for number in range(min(max((len(marks) for *_, marks in counters), default=0), _MOST_MARKS)):
        for assign, value, step, marks in counters:
            ahead = sorted((mark - value) // step for mark in marks if 1 < (mark - value) / step < _FAR)
            assign(value + step * (ahead[min(number, len(ahead) - 1)] - 1 if ahead else 0))
        if not (call() and call()):
            return
    for assign, value, step in moving:
        assign(value + step * _FAR)
    call()


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.number) else value


def _step(change: Change) -> Any:
    """How far a number or a tensor moved, or None."""
    old, new = _plain(change.old), _plain(change.new)
    if type(old) in (int, float) and type(new) in (int, float):
        return new - old or None
    if not (torch.is_tensor(old) and torch.is_tensor(new)) or new.dtype == torch.bool:
        return None
    is_alike = (old.shape, old.dtype) == (new.shape, new.dtype) and not isinstance(new, torch.nn.Parameter)
    return new - old if is_alike and not torch.equal(old, new) else None
