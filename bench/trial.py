"""One engine in a process of its own: it loads a file, takes the first result, then runs when told to."""

import importlib
import multiprocessing
import os
import signal
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from bench.engines.engine import Engine
from bench.workload import Workload

WARM_UP_SECONDS = 0.02
TURN_SECONDS = 0.1


@dataclass(frozen=True)
class Trial:
    latency_seconds: float
    first_result_seconds: float
    added_bytes: float
    error: float


class EngineFailedError(Exception):
    """Its argument is the engine's name. The engine's own process has printed why."""


class Contestant:
    """Its process is stopped between turns, because an idle thread pool spins and slows its rivals."""

    def __init__(self, engine: Engine, workload: Workload, threads: int) -> None:
        self._name = engine.name
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process: Any = context.Process(target=_serve, args=(theirs, engine, workload, threads))
        self._process.start()
        theirs.close()

    def wait_for_imports(self) -> None:
        self._wait()

    def load(self) -> None:
        self._ask(True)

    def take_turn(self) -> float:
        """Returns the seconds of a call."""
        return float(self._ask(True))

    def finish(self) -> Trial:
        return Trial(*self._ask(False))

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def _ask(self, goes_on: bool) -> Any:
        os.kill(self._process.pid, signal.SIGCONT)
        self._pipe.send(goes_on)
        return self._wait()

    def _wait(self) -> Any:
        try:
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise EngineFailedError(self._name) from None
        os.kill(self._process.pid, signal.SIGSTOP)
        return answer


def _serve(pipe: Connection, engine: Engine, workload: Workload, threads: int) -> None:
    importlib.import_module(engine.runtime_module)
    file = engine.file(workload)
    calls = [[engine.convert(array) for array in call] for call in workload.calls()]
    pipe.send(None)

    pipe.recv()
    _bring_into_page_cache(file)
    resident_before = _memory_bytes("VmRSS")
    start = time.perf_counter()
    model = engine.load(file, threads)

    def run() -> Any:
        for inputs in calls:
            output = model(inputs)
        return output

    first_output = run()
    first_result_seconds = time.perf_counter() - start
    first_output = np.array(first_output)
    pipe.send(None)

    turns = []
    while pipe.recv():
        _time_calls(run, WARM_UP_SECONDS)
        turns.append(statistics.median(_time_calls(run, TURN_SECONDS)))
        pipe.send(turns[-1])
    added_bytes = _memory_bytes("VmHWM") - resident_before
    error = max(workload.error_of(np.asarray(output)) for output in (first_output, run()))
    pipe.send((statistics.median(turns), first_result_seconds, added_bytes, error))
    pipe.recv()


def _bring_into_page_cache(file: Path) -> None:
    for part in file.parent.glob(file.name.split(".")[0] + ".*"):
        with part.open("rb") as stream:
            while stream.read(1 << 16):
                pass


def _time_calls(run: Callable[[], Any], seconds: float) -> list[float]:
    durations = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline:
        run()
        durations.append(time.perf_counter() - start)
    return durations


def _memory_bytes(field: str) -> int:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].removesuffix("kB")) * 1024
