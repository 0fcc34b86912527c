"""Results as Markdown."""

import platform
import re
import statistics
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from bench import wide
from bench.contest import Result
from bench.engines.engine import Engine
from bench.engines.rushlight import Rushlight
from bench.workload import BF16, Workload

FIGURES: dict[str, Callable[[Result], float]] = {
    "Latency, ms": lambda result: result.run.latency_seconds * 1e3,
    "Load + first result, ms": lambda result: result.run.first_result_seconds * 1e3,
    "Added peak memory, MB": lambda result: result.run.added_bytes / 1e6,
    "Compile, s": lambda result: result.compile.seconds,
}


def describe_machine(engines: list[Engine]) -> dict[str, str]:
    model_name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = ["torch", *(package for engine in engines for package in engine.packages)]
    cpu = model_name[1] if model_name else platform.machine()
    return {"CPU": cpu} | {package: version(package) for package in packages}


def markdown(machine: dict[str, str], results: list[Result]) -> str:
    parts = [
        ", ".join(f"{name} {value}" for name, value in machine.items()) + ".",
        "Medians. In brackets: the ratio to Rushlight, which leads where it is over 1.",
    ]
    for threads in sorted({result.threads for result in results}):
        chosen = [result for result in results if result.threads == threads]
        parts += [
            f"### {threads} thread{'s' if threads > 1 else ''}",
            _comparison(chosen),
            _standings(chosen),
            _means(chosen),
        ]
    if compiler_rows := list({result.model: result for result in results if _is_ours(result)}.values()):
        parts += ["### `rushlight compile`", _compiler_costs(compiler_rows)]
    return "\n\n".join(parts)


def _comparison(results: list[Result]) -> str:
    ours = {result.model: result for result in results if _is_ours(result)}
    rows = []
    for result in results:
        baseline = None if _is_ours(result) else ours.get(result.model)
        engine = result.engine if result.setting == Engine.setting else f"{result.engine}, {result.setting}"
        cells = [
            number(figure(result)) + (f" ({figure(result) / figure(baseline):.2f}x)" if baseline else "")
            for figure in FIGURES.values()
        ]
        rows.append([result.model, engine, *cells, f"{result.run.error:.0e}"])
    return table(["Model", "Engine", *FIGURES, "Error"], rows)


def contests(results: list[Result]) -> list[tuple[Result, list[Result]]]:
    """Each of our results that has rivals, with those."""
    pairs = [
        (
            ours,
            [
                each
                for each in results
                if (each.model, each.threads) == (ours.model, ours.threads) and each is not ours
            ],
        )
        for ours in filter(_is_ours, results)
    ]
    return [(ours, peers) for ours, peers in pairs if peers]


def speed_up(ours: Result, peers: list[Result]) -> float:
    return min(peer.run.latency_seconds for peer in peers) / ours.run.latency_seconds


def _means(results: list[Result]) -> str:
    groups: dict[str, dict[str, float]] = {}
    for ours, peers in contests(results):
        workload = Workload(ours.model)
        name = workload.form[1:] or "float32"
        if workload.form == BF16:
            for peer in peers:
                groups.setdefault(f"{name}, over {peer.engine}", {})[ours.model] = speed_up(ours, [peer])
            continue
        for group in [name, f"{name}, held out"] if workload.model in wide.HELD_OUT else [name]:
            groups.setdefault(group, {})[ours.model] = speed_up(ours, peers)
    rows = []
    for group, leads in sorted(groups.items()):
        worst = min(leads, key=leads.__getitem__)
        mean = statistics.geometric_mean(leads.values())
        rows.append([group, str(len(leads)), f"{mean:.2f}", f"{leads[worst]:.2f}, {worst}"])
    return table(["Speed-up over the fastest", "Models", "Geometric mean", "Worst"], rows)


def _standings(results: list[Result]) -> str:
    engines = list(dict.fromkeys(result.engine for result in results))
    rows = []
    for ours, peers in contests(results):
        latencies = {each.engine: number(each.run.latency_seconds * 1e3) for each in [ours, *peers]}
        rows.append(
            [ours.model, *(latencies.get(engine, "") for engine in engines), f"{speed_up(ours, peers):.2f}"]
        )
    return table(["Latency, ms", *engines, "Speed-up over the fastest"], rows)


def _compiler_costs(results: list[Result]) -> str:
    rows = []
    for result in results:
        peak, weights = result.compile.peak_bytes or 0, result.weight_bytes
        figures = (result.compile.seconds, peak / 1e6, weights / 1e6, peak / weights)
        rows.append([result.model, *map(number, figures)])
    return table(["Model", "Wall time, s", "Peak memory, MB", "Weights, MB", "Peak / weights"], rows)


def _is_ours(result: Result) -> bool:
    return result.engine == Rushlight.name


def number(value: float) -> str:
    return f"{value:.3g}" if value < 100 else f"{value:.0f}"


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
