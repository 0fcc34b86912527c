"""A model exported once and cached, so that every engine starts from the same graph and weights."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

CACHE = Path(__file__).resolve().parents[1] / "build" / "bench"
INT8 = "_int8"  # Ends the name of an image model that is to be quantized.
CALIBRATION_SAMPLES = 32


def versions_key(*packages: str) -> str:
    return "_".join(f"{package}-{version(package)}" for package in packages)


@dataclass(frozen=True)
class Workload:
    name: str

    @property
    def is_int8(self) -> bool:
        return self.name.endswith(INT8)

    @property
    def tolerance(self) -> float:
        """For `error_of`."""
        return 0.1 if self.is_int8 else 1e-4

    @property
    def calibration(self) -> Path:
        """Samples of the one input, along an axis of their own."""
        return self.folder / "calibration.npy"

    @property
    def folder(self) -> Path:
        return CACHE / versions_key("torch", "torchvision", "transformers") / self.name

    @property
    def pt2(self) -> Path:
        return self.folder / "model.pt2"

    def inputs(self) -> list[Array]:
        with np.load(self.folder / "inputs.npz") as arrays:
            return list(arrays.values())

    def weight_bytes(self) -> int:
        return int(self._facts()["weight_bytes"])

    def takes_images(self) -> bool:
        return all(array.ndim == 4 for array in self.inputs())

    def uses(self, operator: str) -> bool:
        return any(operator in target for target in self._facts()["operators"])

    def error_of(self, output: Array) -> float:
        """The largest difference from eager PyTorch, as a fraction of its largest output."""
        expected = self._facts()["expected"]
        if output.shape != expected.shape or not np.isfinite(output).all():
            return float("inf")
        return float(np.abs(output - expected).max() / np.abs(expected).max())

    def build(self) -> tuple[Any, tuple[Any, ...]]:
        """The module and its arguments."""
        # Imported here, because the processes that time an engine must not carry PyTorch along.
        from bench.models import MODELS
        from bench.weights import seeded

        return seeded(MODELS[self.name.removesuffix(INT8)])

    def export(self) -> None:
        if (self.folder / "facts.npz").exists():
            return
        import torch

        from bench.weights import images

        module, args = self.build()
        self.folder.mkdir(parents=True, exist_ok=True)
        program = torch.export.export(module, args)
        torch.export.save(program, self.pt2)
        np.savez(self.folder / "inputs.npz", *args)
        if self.is_int8:
            np.save(self.calibration, images(args[0].shape[-1], batch=CALIBRATION_SAMPLES)[:, None])
        np.savez(
            self.folder / "facts.npz",
            expected=module(*args),
            weight_bytes=sum(tensor.nbytes for tensor in module.state_dict().values()),
            operators=[str(node.target) for node in program.graph.nodes if node.op == "call_function"],
        )

    def _facts(self) -> dict[str, Array]:
        with np.load(self.folder / "facts.npz") as arrays:
            return dict(arrays)
