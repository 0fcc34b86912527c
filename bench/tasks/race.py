import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import rushlight

FOLDER = Path(__file__).parents[2] / "build" / "bench" / "tasks"
# By bits: our format, and CTranslate2's.
FORMATS = {32: ("float", "float32"), 8: ("auto", "int8")}


@dataclass
class Race:
    """An engine may enter with several settings, as "name, setting", and its fastest counts."""

    job: str
    entries: dict[str, Callable[[], Any]]
    error_of: Callable[[Any], float]
    most_error: float

    def run(self, rounds: int) -> list[str]:
        """A row of the table. The entries take turns, after one round that is not timed."""
        errors = {name: self.error_of(run()) for name, run in self.entries.items()}
        times: dict[str, list[float]] = {name: [] for name in self.entries}
        for _ in range(rounds):
            for name, run in self.entries.items():
                # The threads of the one before stop spinning.
                time.sleep(0.2)
                start = time.perf_counter()
                run()
                times[name].append(time.perf_counter() - start)
        if not errors["Rushlight"] <= self.most_error:
            raise SystemExit(
                f"{self.job}: our error is {errors['Rushlight']}, and {self.most_error} is the most"
            )
        medians = {name: statistics.median(each) for name, each in times.items()}
        best: dict[str, str] = {}
        for name in sorted(medians, key=medians.__getitem__):
            best.setdefault(name.partition(",")[0], name)
        ours = best.pop("Rushlight")

        def shown(name: str) -> str:
            return f"{medians[name]:.2f} ({errors[name]:.2g})"

        peers = "; ".join(f"{engine} {shown(name)}" for engine, name in best.items())
        return [
            self.job,
            shown(ours),
            peers,
            f"{min(medians[name] for name in best.values()) / medians[ours]:.2f}",
        ]


def ours(name: str, bits: int, threads: int) -> rushlight.tasks.Task:
    return rushlight.tasks.load(rushlight.tasks.compile(name, FORMATS[bits][0]), threads)


def for_ctranslate2(name: str, *files: str) -> str:
    import ctranslate2

    folder = FOLDER / f"{name.replace('/', '-')}-ctranslate2"
    if not (folder / "model.bin").exists():
        ctranslate2.converters.TransformersConverter(name, copy_files=list(files)).convert(
            str(folder), force=True
        )
    return str(folder)
