"""One engine's turn: load a file, take the first result, then run for a moment."""

import importlib
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.engines.engine import Engine, Run
from bench.workload import Workload

WARM_UP_SECONDS = 0.1
TIMED_SECONDS = 0.5


@dataclass(frozen=True)
class Trial:
    latency_seconds: float
    first_result_seconds: float
    added_bytes: float
    error: float


def run_trial(engine: Engine, workload: Workload, file: Path, threads: int) -> Trial:
    """Needs a process of its own, or memory and the first result show what ran before."""
    importlib.import_module(engine.runtime_module)
    inputs = [engine.convert(array) for array in workload.inputs()]

    resident_before = _memory_bytes("VmRSS")
    start = time.perf_counter()
    run = engine.load(file, threads, inputs)
    first_output = run()
    first_result_seconds = time.perf_counter() - start

    _time_calls(run, WARM_UP_SECONDS)
    latency_seconds = statistics.median(_time_calls(run, TIMED_SECONDS))
    added_bytes = _memory_bytes("VmHWM") - resident_before
    error = max(workload.error_of(np.asarray(output)) for output in (first_output, run()))
    return Trial(latency_seconds, first_result_seconds, added_bytes, error)


def _time_calls(run: Run, seconds: float) -> list[float]:
    durations = []
    deadline = time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline:
        run()
        durations.append(time.perf_counter() - start)
    return durations


def _memory_bytes(field: str) -> int:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].removesuffix("kB")) * 1024
