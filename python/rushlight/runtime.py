"""The calls of `executorch.runtime`, so that switching is one changed import."""

import json
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache
from typing import Any

from rushlight import _model, _native, _structure
from rushlight._errors import InputError, UnsupportedError
from rushlight._program import Port, Signature

__all__ = ["BackendRegistry", "Method", "MethodMeta", "Program", "Runtime", "TensorInfo", "Verification"]

# PyTorch's number for each type, and its size.
_DTYPES = {
    "uint8": (0, 1), "int8": (1, 1), "int16": (2, 2), "int32": (3, 4), "int64": (4, 8), "float16": (5, 2),
    "float32": (6, 4), "float64": (7, 8), "complex64": (9, 8), "bool": (11, 1), "bfloat16": (15, 2),
    "uint16": (27, 2),
}  # fmt: skip


class _UnknownMethod(InputError, KeyError):
    """ExecuTorch raises a `KeyError`."""


class Verification(Enum):
    """Either way, the whole file is checked."""

    Minimal = 0
    InternalConsistency = 1


@dataclass(frozen=True)
class TensorInfo:
    _dtype: str
    _sizes: tuple[int, ...]

    def sizes(self) -> tuple[int, ...]:
        """A size that varies is given by its upper bound."""
        return self._sizes

    def dtype(self) -> int:
        return _DTYPES[self._dtype][0]

    def nbytes(self) -> int:
        return math.prod(self._sizes) * _DTYPES[self._dtype][1]

    def is_memory_planned(self) -> bool:
        """Never: inputs and outputs stay in the caller's memory."""
        return False


def _leaves(tree: _structure.Tree) -> Iterator[_structure.Tree]:
    kind, content = next(iter(tree.items()))
    if kind in ("list", "tuple", "dict"):
        for child in content:
            yield from _leaves(child)
    else:
        yield tree


class MethodMeta:
    """As in ExecuTorch, arguments that export fixed count as inputs, and those written to as outputs too."""

    def __init__(self, program: _native.Program, name: str) -> None:
        native = program.signature(name)
        structure = json.loads(native.structure)
        self._name, self._ports = name, Signature._of(native)
        self._bounds = program.upper_bounds(name)
        self._inputs = [leaf for each in structure["parameters"] for leaf in _leaves(each["value"])]
        self._outputs = list(_leaves(structure["result"]))
        self._written = [
            index
            for index, leaf in enumerate(self._inputs)
            if "tensor" in leaf and self._ports.inputs[leaf["tensor"]].mutated
        ]

    def name(self) -> str:
        return self._name

    def num_inputs(self) -> int:
        return len(self._inputs)

    def num_outputs(self) -> int:
        return len(self._written) + len(self._outputs)

    def num_attributes(self) -> int:
        return 0

    def input_tensor_meta(self, index: int) -> TensorInfo:
        return self._describe(self._inputs, index, self._ports.inputs, 0)

    def output_tensor_meta(self, index: int) -> TensorInfo:
        if 0 <= index < len(self._written):
            return self.input_tensor_meta(self._written[index])
        return self._describe(
            self._outputs, index - len(self._written), self._ports.outputs, len(self._ports.inputs)
        )

    def _describe(self, leaves: list[Any], index: int, ports: Sequence[Port], first: int) -> TensorInfo:
        if not 0 <= index < len(leaves) or "tensor" not in leaves[index]:
            raise IndexError(f"method '{self._name}' has no tensor at that place")
        position = leaves[index]["tensor"]
        return TensorInfo(ports[position].dtype, tuple(self._bounds[first + position]))


class Method:
    def __init__(self, loaded: _model.LoadedMethod, metadata: MethodMeta) -> None:
        self._loaded, self.metadata = loaded, metadata

    def execute(self, inputs: Sequence[Any]) -> list[Any]:
        """Takes and gives flat lists."""
        meta = self.metadata
        given = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
        if len(given) != meta.num_inputs():
            raise InputError(f"got {len(given)} inputs, but method '{meta.name()}' wants {meta.num_inputs()}")
        leaves: list[tuple[str, Any]] = []
        for index, (tree, value) in enumerate(zip(meta._inputs, given, strict=True)):
            _structure.flatten(tree, value, f"input {index}", leaves)
        outputs = self._loaded._run(leaves, prefers_torch=not leaves and "torch" in sys.modules)
        return [given[index] for index in meta._written] + [
            _structure.rebuild(leaf, outputs) for leaf in meta._outputs
        ]


class Program:
    """Its methods share one model, and so any state that they were exported to share."""

    def __init__(self, native: _native.Program, threads: int) -> None:
        self._native = native
        self._model = _model.Model(native, threads, _native.default_loop_budget)

    @property
    def method_names(self) -> set[str]:
        return {signature.name for signature in self._native.signatures()}

    def metadata(self, method_name: str) -> MethodMeta:
        if method_name not in self.method_names:
            raise _UnknownMethod(f"there is no method '{method_name}', only {sorted(self.method_names)}")
        return MethodMeta(self._native, method_name)

    def load_method(self, name: str) -> Method:
        metadata = self.metadata(name)
        return Method(self._model.method(name), metadata)


class BackendRegistry:
    """XNNPACK is among them, since its partitions are compiled for our own kernels."""

    @property
    def registered_backend_names(self) -> list[str]:
        return ["RushlightBackend", "XnnpackBackend", *_model.backends()]

    def is_available(self, backend_name: str) -> bool:
        return backend_name in self.registered_backend_names and _model.backends().get(backend_name) is None


class Runtime:
    backend_registry = BackendRegistry()

    @staticmethod
    @cache
    def get() -> "Runtime":
        return Runtime()

    def load_program(
        self,
        data: Any,
        *,
        verification: Verification = Verification.InternalConsistency,
        enable_etdump: bool = False,
        debug_buffer_size: int = 0,
        data_path: Any = None,
        backend_options: Any = None,
        threads: int = 0,
    ) -> Program:
        """`data` is a path, bytes or an open file, which Rushlight or ExecuTorch wrote.

        `backend_options` tune back ends that do not run here, so they change nothing.
        """
        if enable_etdump:
            raise UnsupportedError("Rushlight writes no ETDump")
        return Program(
            _model.open_program(data.read() if hasattr(data, "read") else data, data_path), threads
        )
