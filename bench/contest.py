"""Compiles one model for every engine, and lets the engines take turns at running it."""

import json
import multiprocessing
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from typing import TypeVar

from bench.engines.engine import CompileCost, Engine
from bench.engines.rushlight import Rushlight
from bench.trial import Contestant, EngineFailedError, Trial
from bench.workload import Workload

T = TypeVar("T")

TURNS_PER_ROUND = 7


@dataclass(frozen=True)
class Result:
    model: str
    weight_bytes: int
    threads: int
    engine: str
    setting: str
    compile: CompileCost
    run: Trial


def contest(workload: Workload, engines: list[Engine], thread_counts: list[int], rounds: int) -> list[Result]:
    """Returns each engine's result at its fastest setting, for each thread count. A peer may drop out."""
    workload.export()
    costs = {}
    for engine in engines:
        try:
            if engine.suits(workload):
                costs[engine] = _compile(engine, workload)
        except Exception as error:
            if isinstance(engine, Rushlight):
                raise
            print(
                f"{workload.name}: {engine.name} ({engine.setting}) cannot compile it: {error!s:.200}",
                file=sys.stderr,
            )
    results = []
    for threads in thread_counts:
        print(f"{workload.name}: timing with threads={threads}", file=sys.stderr)
        runs = _take_turns(list(costs), workload, threads, rounds)
        for name in dict.fromkeys(engine.name for engine in runs):
            settings = [engine for engine in runs if engine.name == name]
            best = min(settings, key=lambda engine: runs[engine].latency_seconds)
            weight_bytes = workload.weight_bytes()
            results.append(
                Result(workload.name, weight_bytes, threads, name, best.setting, costs[best], runs[best])
            )
    return results


def _compile(engine: Engine, workload: Workload) -> CompileCost:
    file = engine.file(workload)
    record = file.with_suffix(".json")
    if isinstance(engine, Rushlight) or not record.exists():
        print(f"{workload.name}: compiling for {engine.name} ({engine.setting})", file=sys.stderr)
        file.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps(asdict(_in_fresh_process(engine.compile, workload, file))))
    return CompileCost(**json.loads(record.read_text()))


def _take_turns(engines: list[Engine], workload: Workload, threads: int, rounds: int) -> dict[Engine, Trial]:
    """Short alternating turns spread a shared machine's slow spells over all engines."""
    trials: dict[Engine, list[Trial]] = {engine: [] for engine in engines}
    for _ in range(rounds):
        with ExitStack() as stack:
            field = {}
            for engine in list(trials):
                try:
                    field[engine] = stack.enter_context(closing(Contestant(engine, workload, threads)))
                except EngineFailedError:
                    if isinstance(engine, Rushlight):
                        raise
                    print(f"{workload.name}: {engine.name} ({engine.setting}) cannot run it", file=sys.stderr)
                    del trials[engine]
            for contestant in [*field.values()] * TURNS_PER_ROUND:
                contestant.take_turn()
            for engine, contestant in field.items():
                trials[engine].append(contestant.finish())
    return {engine: _summarize(each) for engine, each in trials.items()}


def _summarize(trials: list[Trial]) -> Trial:
    return Trial(
        latency_seconds=statistics.median(trial.latency_seconds for trial in trials),
        first_result_seconds=statistics.median(trial.first_result_seconds for trial in trials),
        added_bytes=statistics.median(trial.added_bytes for trial in trials),
        error=max(trial.error for trial in trials),
    )


def _in_fresh_process(function: Callable[..., T], *args: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *args).result()
