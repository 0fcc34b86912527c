import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rushlight import _native
from rushlight._errors import InputError
from rushlight._tensors import as_array, as_result, is_torch

Path = str | os.PathLike[str]


def path_text(path: object, role: str) -> str:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise InputError(f"{role} must be a path, and {path!r} is not one")
    return os.path.expanduser(os.fsdecode(path))


def optional_path(path: object, role: str) -> str:
    return "" if path is None else path_text(path, role)


def data_paths(data: Any) -> list[str]:
    given = data if isinstance(data, list | tuple) else [] if data is None else [data]
    return [path_text(path, "data") for path in given]


@dataclass(frozen=True)
class Port:
    """An input or output of a method."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    """A size that varies between calls is -1."""
    mutated: bool
    """Whether it is an input that the method writes to."""
    scale: float | None
    """Of a quantized port, whose integer q stands for (q - zero_point) * scale."""
    zero_point: int | None

    def quantize(self, numbers: Any) -> Any:
        """The integers for an array or a tensor of floats. A port that is not quantized takes it as it is."""
        if self.scale is None or self.zero_point is None:
            return numbers
        floats = as_array(self.name, numbers, written=False).astype(np.float32)
        if np.isnan(floats).any():
            raise InputError(f"'{self.name}' holds NaN, which no integer stands for")
        limits = np.iinfo(self.dtype)
        levels = np.rint(floats * (1 / np.float32(self.scale))) + self.zero_point
        return as_result(
            np.asarray(levels.clip(limits.min, limits.max), self.dtype), False, is_torch(numbers)
        )

    def dequantize(self, integers: Any) -> Any:
        """The inverse of `quantize`."""
        if self.scale is None or self.zero_point is None:
            return integers
        levels = as_array(self.name, integers, written=False).astype(np.float32)
        return as_result(
            np.asarray((levels - self.zero_point) * self.scale, np.float32), False, is_torch(integers)
        )


@dataclass(frozen=True)
class PartitionPort(Port):
    """Its name is that of the model's port, or else of the node that makes it."""

    position: int | None
    """Of the model's input or output that it is, apart from a conversion."""


@dataclass(frozen=True)
class Partition:
    """A part of a method that a delegate runs. The model's own ports come first, in their order."""

    target: str
    payload: bytes = field(repr=False)
    """In the vendor's format."""
    inputs: tuple[PartitionPort, ...]
    outputs: tuple[PartitionPort, ...]
    nodes: tuple[str, ...]
    """The exported nodes in it."""
    estimates: dict[str, int]
    """Figures from the vendor's compiler, such as "cycles"."""

    @staticmethod
    def _of(native: _native.Partition) -> "Partition":
        inputs, outputs = (
            tuple(PartitionPort(*each) for each in ports) for ports in (native.inputs, native.outputs)
        )
        return Partition(
            native.target, native.payload, inputs, outputs, tuple(native.nodes), native.estimates
        )


@dataclass(frozen=True)
class Signature:
    """The ports of a method: its tensors and varying numbers, flattened in order."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    _source: _native.Signature = field(repr=False, compare=False)

    @property
    def partitions(self) -> tuple[Partition, ...]:
        """In the order in which they run."""
        return tuple(map(Partition._of, self._source.partitions))

    @staticmethod
    def _of(native: _native.Signature) -> "Signature":
        inputs, outputs = (tuple(Port(*each) for each in ports) for ports in (native.inputs, native.outputs))
        return Signature(inputs, outputs, native)


class Program:
    """A compiled model: the content of a `.pte` file, which `bytes(program)` gives. Made by `compile`."""

    def __init__(self, native: _native.Program) -> None:
        self._native = native

    def save(self, path: Path, *, data: Path | None = None) -> None:
        """An earlier file at `path` is replaced only once the new one is whole, and an input never is.

        A path that ends in `.tosa` gets the bare graph, and with `.json` added a description of its ports.
        With `data`, the weights go to that `.ptd` file. It keeps those of other programs, and holds equal
        ones once.
        """
        self._native.save(path_text(path, "the file to save to"), optional_path(data, "data"))

    def save_statistics(self, path: Path) -> None:
        """Writes the ranges that calibration chose to a `.json` file, which `calibration=` takes."""
        self._native.save_statistics(path_text(path, "the file to save to"))

    def method(self, name: str) -> Signature:
        return Signature._of(self._native.signature(str(name)))

    @property
    def method_names(self) -> tuple[str, ...]:
        return tuple(method.name for method in self._native.signatures())

    @property
    def inputs(self) -> tuple[Port, ...]:
        """Of `forward`, or else of the only method."""
        return self.method("").inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self.method("").outputs

    @property
    def partitions(self) -> tuple[Partition, ...]:
        """Of all methods, each one's in the order in which they run."""
        return tuple(
            Partition._of(each) for method in self._native.signatures() for each in method.partitions
        )

    @property
    def report(self) -> str:
        """Signatures, steps, memory, file size and what quantizing cost, for people."""
        return self._native.report()

    @property
    def overrides(self) -> dict[str, str]:
        """What the accuracy guard chose to keep wider. Given as overrides, they make the same file."""
        return dict(self._native.overrides())

    def __bytes__(self) -> bytes:
        return self._native.to_bytes()
