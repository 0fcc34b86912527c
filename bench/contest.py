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

TURNS_PER_ROUND = 5
# A peer that takes so many times as long as another gets no second turn, since its calls may take minutes.
HOPELESS_RATIO = 2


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
        if engine.suits(workload) and (cost := compile_once(engine, workload)):
            costs[engine] = cost
    return [result for threads in thread_counts for result in race(workload, costs, threads, rounds)]


def race(workload: Workload, costs: dict[Engine, CompileCost], threads: int, rounds: int) -> list[Result]:
    """The same for engines whose files are ready."""
    print(f"{workload.name}: timing with threads={threads}", file=sys.stderr)
    runs = _take_turns(list(costs), workload, threads, rounds)
    results = []
    for name in dict.fromkeys(engine.name for engine in runs):
        settings = [engine for engine in runs if engine.name == name]
        best = min(settings, key=lambda engine: runs[engine].latency_seconds)
        weight_bytes = workload.weight_bytes()
        results.append(
            Result(workload.name, weight_bytes, threads, name, best.setting, costs[best], runs[best])
        )
    return results


def compile_once(engine: Engine, workload: Workload) -> CompileCost | None:
    """A peer's file is kept, and so is its refusal."""
    file = engine.file(workload)
    record, refusal = file.with_suffix(".json"), file.with_suffix(".refused")
    if isinstance(engine, Rushlight) or not (record.exists() or refusal.exists()):
        print(f"{workload.name}: compiling for {engine.name} ({engine.setting})", file=sys.stderr)
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            record.write_text(json.dumps(asdict(_in_fresh_process(engine.compile, workload, file))))
        except Exception as error:
            if isinstance(engine, Rushlight):
                raise
            refusal.write_text(str(error))
    if refusal.exists():
        print(f"{workload.name}: {engine.name} cannot compile it; see {refusal}", file=sys.stderr)
        return None
    return recorded_cost(engine, workload)


def recorded_cost(engine: Engine, workload: Workload) -> CompileCost:
    return CompileCost(**json.loads(engine.file(workload).with_suffix(".json").read_text()))


def _take_turns(engines: list[Engine], workload: Workload, threads: int, rounds: int) -> dict[Engine, Trial]:
    """Short alternating turns spread a shared machine's slow spells over all engines."""
    trials: dict[Engine, list[Trial]] = {}
    for _ in range(rounds):
        with ExitStack() as stack:
            field = {
                each: stack.enter_context(closing(Contestant(each, workload, threads))) for each in engines
            }
            for contestant in field.values():
                contestant.wait_for_imports()
            for engine in engines:
                try:
                    field[engine].load()
                except EngineFailedError:
                    if isinstance(engine, Rushlight):
                        raise
                    print(f"{workload.name}: {engine.name} ({engine.setting}) cannot run it", file=sys.stderr)
                    del field[engine]
            engines = _contenders({engine: contestant.take_turn() for engine, contestant in field.items()})
            for engine in engines * (TURNS_PER_ROUND - 1):
                field[engine].take_turn()
            for engine, contestant in field.items():
                trials.setdefault(engine, []).append(contestant.finish())
    return {engine: _summarize(each) for engine, each in trials.items()}


def _contenders(seconds: dict[Engine, float]) -> list[Engine]:
    peers = {engine: own for engine, own in seconds.items() if not isinstance(engine, Rushlight)}
    limit = HOPELESS_RATIO * min(peers.values(), default=0)
    return [engine for engine in seconds if peers.get(engine, 0) <= limit]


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
