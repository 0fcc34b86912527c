"""A model exported once and cached, so that every engine starts from the same graph and weights."""

from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import wide

Array = NDArray[Any]

CACHE = Path(__file__).resolve().parents[1] / "build" / "bench"
# These end the name of a model that is to be in another form than float32.
INT8, DA8W8, BF16, FP16 = "_int8", "_da8w8", "_bf16", "_fp16"
# For `error_of`. That of da8w8 is a cosine of 0.99.
TOLERANCES = {"": 1e-4, INT8: 0.1, DA8W8: 0.141, BF16: 0.1, FP16: 0.02}
CALIBRATION_SAMPLES = 32


def versions_key(*packages: str) -> str:
    return "_".join(f"{package}-{version(package)}" for package in packages)


@dataclass(frozen=True)
class Workload:
    name: str

    @property
    def form(self) -> str:
        return max((ending for ending in TOLERANCES if self.name.endswith(ending)), key=len)

    @property
    def is_int8(self) -> bool:
        return self.form == INT8

    @property
    def is_quantized(self) -> bool:
        return self.form in (INT8, DA8W8)

    @property
    def tolerance(self) -> float:
        return TOLERANCES[self.form]

    @property
    def model(self) -> str:
        return self.name.removesuffix(self.form)

    @property
    def varies(self) -> bool:
        return self.model in wide.VARYING

    @property
    def is_detector(self) -> bool:
        return wide.FAMILY_OF.get(self.model) == "detectors"

    @property
    def folder(self) -> Path:
        """Of the engines' files."""
        return CACHE / versions_key("torch", "torchvision", "transformers") / self.name

    @property
    def exported(self) -> Path:
        """The folder of what does not depend on quantization."""
        return self.folder.with_name(self.model)

    @property
    def pt2(self) -> Path:
        return self.exported / "model.pt2"

    @property
    def calibration(self) -> Path:
        """For each input, its samples along an axis of their own."""
        return self.folder / "calibration.npz"

    def samples(self) -> list[tuple[Array, ...]]:
        with np.load(self.calibration) as arrays:
            return list(zip(*arrays.values(), strict=True))

    def inputs(self) -> list[Array]:
        with np.load(self.exported / "inputs.npz") as arrays:
            return list(arrays.values())

    def calls(self) -> list[list[Array]]:
        """The arguments of the calls that are timed together. The last has the whole `inputs`."""
        if not self.varies:
            return [self.inputs()]
        axes, sizes = wide.VARYING[self.model]

        def cut(x: Array, size: int) -> Array:
            return x[tuple(slice(size if axis in axes else None) for axis in range(x.ndim))].copy()

        return [[cut(x, size) for x in self.inputs()] for size in sizes]

    def weight_bytes(self) -> int:
        return int(self._facts()["weight_bytes"])

    def takes_images(self) -> bool:
        return all(array.ndim == 4 for array in self.inputs())

    def uses(self, operator: str) -> bool:
        return any(operator in target for target in self._facts()["operators"])

    def error_of(self, output: Array) -> float:
        """The difference from eager PyTorch, as a fraction of its output.

        For floats it compares the largest elements. For integers, whose largest error is a matter of luck, it
        compares root mean squares.
        """
        expected = self._facts()["expected"]
        if output.shape != expected.shape or not np.isfinite(output).all():
            return float("inf")
        order = 2 if self.is_quantized else np.inf
        return float(
            np.linalg.norm((output - expected).ravel(), order) / np.linalg.norm(expected.ravel(), order)
        )

    def build(self) -> tuple[Any, tuple[Any, ...]]:
        """The module and its arguments."""
        # Imported here, because the processes that time an engine must not carry PyTorch along.
        from bench.weights import seeded

        family = wide.FAMILY_OF.get(self.model)
        return seeded(import_module(f"bench.wide.{family}" if family else "bench.models").MODELS[self.model])

    def export(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        if not (self.exported / "facts.npz").exists():
            self._export_model()
        if self.is_quantized and not self.calibration.exists():
            import torch

            from bench.weights import signal

            def like(x: Array) -> Any:
                return (
                    signal(*x.shape) if x.dtype.kind == "f" else torch.randint(x.min(), x.max() + 1, x.shape)
                )

            torch.manual_seed(1)
            count = CALIBRATION_SAMPLES // len(self.inputs()[0])
            np.savez(self.calibration, *([like(x) for _ in range(count)] for x in self.inputs()))

    def _export_model(self) -> None:
        import torch
        from rushlight._adjustments import adjusted

        module, args = self.build()
        expected = module(*args)
        self.exported.mkdir(exist_ok=True)
        shapes = torch.export.ShapesCollection()
        if self.varies:
            axes, sizes = wide.VARYING[self.model]
            for x in args:
                shapes[x] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC(min=min(sizes), max=max(sizes)))
        with adjusted():
            program = torch.export.export(module, args, dynamic_shapes=shapes if self.varies else None)
            torch.export.save(program, self.pt2)
        np.savez(self.exported / "inputs.npz", *args)
        np.savez(
            self.exported / "facts.npz",
            expected=expected,
            weight_bytes=sum(tensor.nbytes for tensor in module.state_dict().values()),
            operators=[str(node.target) for node in program.graph.nodes if node.op == "call_function"],
        )

    def _facts(self) -> dict[str, Array]:
        with np.load(self.exported / "facts.npz") as arrays:
            return dict(arrays)
