"""Runs language models beside llama.cpp: the default format beside Q4_K_M, and da8w4 beside Q4_0.

llama.cpp and its files are kept in build/bench/language.
"""

import argparse
import itertools
import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from bench.language import apps, llama_cpp, ours, serving
from bench.language.models import FOLDER, SHAPES, calibration_text, source
from bench.report import describe_machine

T = TypeVar("T")
COMMAND = FOLDER.parents[1] / "develop" / "bin" / "rushlight"
# Tokens that are in the cache already, of the prompt, and to generate.
TASKS = {"prefill": (0, 256, 0), "decode": (0, 0, 64), "deep-decode": (1900, 0, 64)}
# Each of our formats, and the one of llama.cpp that it stands beside.
FORMATS = {"auto": "Q4_K_M", "da8w4": "Q4_0"}
# Random weights have no structure to survive rounding, so this only tells a right result from a wrong one.
LEAST_CORRELATION = 0.7


def apart(function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def row(*cells: Any) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def compare(label: str, rates: Sequence[Sequence[float]]) -> None:
    """Ours come first."""
    medians = list(map(statistics.median, rates))
    row(label, *(f"{each:.1f}" for each in medians), f"{medians[0] / max(medians[1:]):.2f}")


def first_token_seconds(path: Path, threads: int) -> float:
    start = time.perf_counter()
    command = [COMMAND, "generate", path, "Hello", "--max-tokens", "1", "--threads", str(threads)]
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.perf_counter() - start


def show_compiling(names: list[str], formats: list[str], threads: int) -> None:
    header("Model", "Compile, s", "Peak memory, MB", "File, MB", "First token, s", "Correlation of logits")
    for name, quantize in itertools.product(names, formats):
        folder, path = apart(source, name), FOLDER / f"{name}-{quantize}.pte"
        seconds, peak = apart(ours.compile_model, folder, path, quantize, None)
        first = statistics.median(first_token_seconds(path, threads) for _ in range(3))
        correlation = apart(ours.agreement, folder, path)
        row(
            f"{name} in {quantize}",
            f"{seconds:.0f}",
            f"{peak:.0f}",
            f"{path.stat().st_size / 1e6:.0f}",
            f"{first:.2f}",
            f"{correlation:.3f}",
        )
        if not correlation > LEAST_CORRELATION:
            sys.exit(f"the logits of {name} are wrong")


def show_speed(names: list[str], formats: list[str], tasks: list[str], threads: int, rounds: int) -> None:
    header("Tokens per second", "Rushlight", "llama.cpp", "with flash attention", "Ratio to the better")
    for name, quantize in itertools.product(names, formats):
        theirs = apart(llama_cpp.convert, name, FORMATS[quantize])
        for task in tasks:
            sizes = TASKS[task]
            if sizes[0] > 0 and name != "smollm2":
                continue
            rates: list[list[float]] = [[], [], []]
            for _ in range(rounds):
                rates[0] += apart(ours.speed, FOLDER / f"{name}-{quantize}.pte", threads, *sizes)
                rates[1] += llama_cpp.speed(theirs, threads, *sizes, False)
                rates[2] += llama_cpp.speed(theirs, threads, *sizes, True)
            compare(f"{name} in {quantize} and {FORMATS[quantize]}: {task}", rates)


def show_apps(names: list[str], formats: list[str], threads: int) -> None:
    header("Tokens per second", "Without", "With", "Ratio")
    for name, quantize, task in itertools.product(names, formats, apps.TASKS):
        if name not in SHAPES or not apps.TASKS[task][1]:
            plain, other = apart(apps.measure, task, FOLDER / f"{name}-{quantize}.pte", threads)
            row(f"{name} in {quantize}: {task}", f"{plain:.1f}", f"{other:.1f}", f"{other / plain:.2f}")


def show_serving(names: list[str], formats: list[str], threads: int, rounds: int) -> None:
    header(
        "Four clients, tokens per second",
        "Rushlight",
        "llama.cpp",
        "with flash attention",
        "Ratio to the better",
    )
    for name, quantize in itertools.product(names, formats):
        theirs: list[Any] = [
            llama_cpp.tool("llama-server"),
            "-m",
            apart(llama_cpp.convert, name, FORMATS[quantize]),
        ]
        theirs += ["-t", threads, "-tb", threads, "-np", serving.CLIENTS, "-c", 2048, "-fa"]
        own = [COMMAND, "serve", FOLDER / f"{name}-{quantize}.pte", "--threads", threads]
        lines = [own, [*theirs, "off"], [*theirs, "on"]]
        rates = [[serving.throughput(*line) for line in lines] for _ in range(rounds)]
        compare(f"{name} in {quantize} and {FORMATS[quantize]}", list(zip(*rates, strict=True)))


def show_quality() -> None:
    header("SmolLM2", "Compile, s", "File, MB", "Perplexity", "Above float")
    path, exact = FOLDER / "scored.pte", None
    for quantize, texts in [
        (None, None),
        ("auto", None),
        ("da8w8", None),
        ("da8w6", None),
        ("da8w4", None),
        ("da8w4", [calibration_text()]),
    ]:
        seconds, _ = apart(ours.compile_model, source("smollm2"), path, quantize, texts)
        score = apart(ours.perplexity, path)
        exact = exact or score
        label = (quantize or "float") + (", calibrated" if texts else "")
        row(
            label,
            f"{seconds:.0f}",
            f"{path.stat().st_size / 1e6:.0f}",
            f"{score:.2f}",
            f"{score / exact - 1:.1%}",
        )
    for kind in FORMATS.values():
        theirs = apart(llama_cpp.convert, "smollm2", kind)
        score = llama_cpp.perplexity(theirs)
        row(
            f"llama.cpp {kind}",
            "",
            f"{theirs.stat().st_size / 1e6:.0f}",
            f"{score:.2f}",
            f"{score / (exact or 1) - 1:.1%}",
        )


def main() -> None:
    parts = ["compiling", "speed", "apps", "serving", "quality"]
    parser = argparse.ArgumentParser(prog="python -m bench.language", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=["smollm2", *SHAPES], default=["smollm2", "llama-1b"])
    parser.add_argument(
        "--parts", nargs="+", choices=parts, default=parts, help="the next three run what compiling left"
    )
    parser.add_argument("--formats", nargs="+", choices=list(FORMATS), default=list(FORMATS))
    parser.add_argument("--tasks", nargs="+", choices=list(TASKS), default=list(TASKS), help="of speed")
    parser.add_argument("--threads", type=int, default=2, metavar="N")
    parser.add_argument("--rounds", type=int, default=3, metavar="N", help="fresh starts of each engine")
    options = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    print(f"{describe_machine([])['CPU']}, {options.threads} threads, {llama_cpp.PACKAGE}.")
    if "compiling" in options.parts:
        show_compiling(options.models, options.formats, options.threads)
    if "speed" in options.parts:
        show_speed(options.models, options.formats, options.tasks, options.threads, options.rounds)
    if "apps" in options.parts:
        show_apps(options.models, options.formats, options.threads)
    if "serving" in options.parts:
        show_serving(options.models, options.formats, options.threads, options.rounds)
    if "quality" in options.parts:
        show_quality()


if __name__ == "__main__":
    main()
