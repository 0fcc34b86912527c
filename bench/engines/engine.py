from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.workload import BF16, FP16, Array, Workload, versions_key

Run = Callable[[list[Any]], Any]


@dataclass(frozen=True)
class CompileCost:
    seconds: float
    peak_bytes: int | None = None


class Engine(ABC):
    """One way to run a model. Of the classes that share a `name`, the fastest stands for the engine."""

    name: str
    setting = "default"
    suffix: str
    packages: tuple[str, ...]  # Their versions key the cached file.
    runtime_module: str  # Imported before time and memory start to count.

    def suits(self, workload: Workload) -> bool:
        return workload.form not in (BF16, FP16)

    def file(self, workload: Workload) -> Path:
        return workload.folder / (versions_key(*self.packages) or self.name) / (self.setting + self.suffix)

    def convert(self, array: Array) -> Any:
        """Returns an input in the form that the engine likes best. This is not timed."""
        return array

    @abstractmethod
    def compile(self, workload: Workload, file: Path) -> CompileCost:
        """Turns the exported program into the engine's file. The cost leaves out `torch.export`."""

    @abstractmethod
    def load(self, file: Path, threads: int) -> Run:
        """Returns a function that runs the model on inputs from `convert`, and returns its output."""
