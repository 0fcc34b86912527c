import contextlib
import json
import math
import operator
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

from rushlight import _native, _structure
from rushlight._errors import FormatError, InputError
from rushlight._program import Path, Port, Program, Signature, data_paths, path_text
from rushlight._tensors import as_array, as_result, is_torch


class LoadedMethod:
    """One entry point of a model. It takes the module's own arguments, and gives its results.

    NumPy arrays give NumPy arrays, and torch tensors give torch tensors. The results are new, unless `out`
    gives tensors to write to, arranged as the results are.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    def __init__(self, native: _native.Method) -> None:
        self._native = native
        signature = Signature._of(native.signature)
        self.inputs, self.outputs = signature.inputs, signature.outputs
        try:
            structure = json.loads(native.signature.structure)
            self._parameters, self._result = structure["parameters"], structure["result"]
            self._takes_out = any(parameter["name"] == "out" for parameter in self._parameters)
        except (ValueError, KeyError, TypeError) as error:
            raise FormatError(f"the structure of method '{native.signature.name}' is damaged") from error
        self._written = [port.mutated for port in self.inputs]
        self._bfloat16 = [port.dtype == "bfloat16" for port in self.outputs]
        is_plain = all(list(each["value"]) == ["tensor"] and not each["keyword"] for each in self._parameters)
        is_fixed = not any(-1 in port.shape for port in self.outputs) and not any(self._bfloat16)
        self._quickly = _native.QuickCall(native).run if is_plain and is_fixed else lambda args: None
        self._gives_one_tensor = "tensor" in self._result

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(args, kwargs)

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not kwargs and (made := self._quickly(args)) is not None:
            if self._gives_one_tensor:
                return made
            return _structure.rebuild(self._result, made if type(made) is list else [made])
        out = None if self._takes_out else kwargs.pop("out", None)
        leaves = self._leaves(args, kwargs)
        if out is None:
            return _structure.rebuild(self._result, self._run(leaves))
        destinations = self._result_leaves(out, "out")
        self._native.run(self._arrays(leaves), [as_array(*leaf, written=True) for leaf in destinations])
        return _structure.rebuild(self._result, [value for _, value in destinations])

    def _leaves(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[tuple[str, Any]]:
        leaves: list[tuple[str, Any]] = []
        for parameter, given in zip(
            self._parameters, _structure.bind(self._parameters, args, kwargs), strict=True
        ):
            _structure.flatten(parameter["value"], given, parameter["name"], leaves)
        return leaves

    def _result_leaves(self, result: Any, name: str) -> list[tuple[str, Any]]:
        leaves: list[tuple[str, Any]] = []
        _structure.flatten(self._result, result, name, leaves)
        return leaves

    def _feed(self, leaves: list[tuple[str, Any]]) -> None:
        """For a method that only takes samples, and writes to none."""
        self._native.feed([as_array(*leaf, written=False) for leaf in leaves])

    def _arrays(self, leaves: list[tuple[str, Any]]) -> list[Any]:
        return [as_array(*leaf, written) for leaf, written in zip(leaves, self._written, strict=True)]

    def _run(self, leaves: list[tuple[str, Any]], prefers_torch: bool = False) -> list[Any]:
        for_torch = prefers_torch or any(is_torch(value) for _, value in leaves)
        outputs = zip(self._native.run(self._arrays(leaves), None), self._bfloat16, strict=True)
        return [as_result(*output, for_torch) for output in outputs]


class Model:
    """A program with its own threads, working memory and state. Made by `load`.

    Calling it calls `forward`, or else its only method. Calls from several threads take turns.
    """

    def __init__(
        self,
        program: _native.Program,
        threads: int,
        loop_budget: int,
        memory_limit: int = 0,
        gpu: str = "",
        seed: int | None = None,
    ) -> None:
        self._native = _native.Model(program, threads, loop_budget, memory_limit, gpu, seed)
        self._methods: dict[str, LoadedMethod] = {}
        self._program = Program(program)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return (self._methods.get("") or self.method(""))._call(args, kwargs)

    def method(self, name: str) -> LoadedMethod:
        if name not in self._methods:
            self._methods[name] = LoadedMethod(self._native.method(str(name)))
        return self._methods[name]

    @property
    def method_names(self) -> tuple[str, ...]:
        return self._program.method_names

    @property
    def inputs(self) -> tuple[Port, ...]:
        """Of `forward`, or else of the only method."""
        return self.method("").inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self.method("").outputs

    def check(self) -> str:
        """Runs the samples that were compiled into the program, and raises unless there are some and all give
        the outputs that they should. Returns how near they came, for people. It resets the state.
        """
        return self._native.check()

    def reset(self) -> None:
        """Puts the state back to its exported values, and starts the random numbers again from their seed."""
        self._native.reset()

    def cancel(self) -> None:
        """Makes the call in progress on another thread fail before its next step."""
        self._native.cancel()

    @property
    def threads(self) -> int:
        return self._native.threads

    @property
    def isa(self) -> str:
        """The instruction set of the kernels in use, such as "avx2". `RUSHLIGHT_ISA` forces one."""
        return self._native.isa


def load(
    program: Program | Path | bytes | bytearray | memoryview,
    threads: int | None = None,
    *,
    loop_budget: int = _native.default_loop_budget,
    memory_limit: int | None = None,
    data: Path | Sequence[Path] | None = None,
    seed: int | None = None,
    gpu: int | str | None = None,
) -> Model:
    """Makes a program ready to run. One for ExecuTorch's runtime is compiled first.

    A large file is mapped. If it is then overwritten in place, and not replaced by renaming, calls fail.

    Args:
        threads: By default one for each core that this process may use, up to 8.
        loop_budget: How many times one call may go round its loops, all counted together.
        memory_limit: The most bytes of state and working memory to take. By default the machine's memory.
        data: The `.ptd` files that hold its weights, if they were saved apart.
        seed: For the model's random operators. Without one, each load draws other numbers.
        gpu: For the target vulkan: its number among those in `backends()`, or a part of its name.
            By default the first, which is the best.
    """
    if seed is not None and not (hasattr(seed, "__index__") and 0 <= (seed := operator.index(seed)) < 2**64):
        raise InputError(f"seed is {seed!r}, but must be an integer from 0 to 2**64 - 1")
    return Model(open_program(program, data), *checked_options(threads, loop_budget, memory_limit, gpu), seed)


def checked_options(threads: Any, loop_budget: Any, memory_limit: Any, gpu: Any) -> tuple[int, int, int, str]:
    if gpu is not None and not isinstance(gpu, str):
        gpu = str(checked_integer("gpu", gpu, 32))
    return (
        checked_integer("threads", 0 if threads is None else threads, 32),
        checked_integer("loop_budget", loop_budget, 64),
        checked_integer("memory_limit", 0 if memory_limit is None else memory_limit, 64),
        (gpu or "").removeprefix("vulkan:"),
    )


def open_program(program: Any, data: Any) -> _native.Program:
    if isinstance(program, Program) and not program._native.is_foreign:
        return program._native
    if not isinstance(program, Program | bytes | bytearray | memoryview):
        return _native.Program.open(
            path_text(program, "a program that is no Program or bytes"), data_paths(data)
        )
    content = bytes(program)
    if not _native.Program.is_executorchs(content):
        return _native.Program.from_bytes(content, data_paths(data))
    with in_a_file(content) as path:
        return _native.Program.open(path, data_paths(data))


@contextlib.contextmanager
def in_a_file(content: bytes | bytearray | memoryview) -> Iterator[str]:
    """The compiler reads only files."""
    with tempfile.NamedTemporaryFile(prefix="rushlight-") as file:
        file.write(content)
        file.flush()
        yield file.name


def backends() -> dict[str, str | None]:
    """The back ends that can be in a program, each with the reason why it cannot run here, or None.

    After them come this machine's GPUs, as "vulkan:NAME", with the best first.
    """
    return _native.backends()


def checked_integer(name: str, value: Any, bits: int) -> int:
    if not hasattr(value, "__index__") or operator.index(value).bit_length() >= bits:
        raise InputError(f"{name} is {value!r}, but must be an integer of {bits} bits")
    return operator.index(value)


def checked_number(name: str, value: Any) -> float:
    if isinstance(value, str) or not hasattr(value, "__float__") or not math.isfinite(value):
        raise InputError(f"{name} is {value!r}, but must be a finite number")
    return float(value)
