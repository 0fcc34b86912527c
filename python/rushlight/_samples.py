"""The user's samples, as a path or as a function that calls a native method with each."""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike
from typing import Any

from rushlight import _native
from rushlight._errors import InputError
from rushlight._model import LoadedMethod
from rushlight._program import path_text

Sampler = str | Callable[[_native.Method], None] | None


def sampler(samples: Any, role: str) -> Sampler:
    def run(method: LoadedMethod, sample: Any) -> None:
        method._feed(method._leaves(*arguments_of(sample)))

    return _sampler(samples, role, run)


def example_sampler(program: Any) -> Sampler:
    """For an `ExportedProgram`. A path has none, since a `.pt2` file holds its example inputs as a pickle."""
    given = getattr(program, "example_inputs", None)
    if given is None:
        return None
    return _sampler([given], "example", lambda method, each: method._feed(method._leaves(*each)))


def results_sampler(results: Any) -> Sampler:
    """For a method whose inputs are the model's outputs."""
    return _sampler(
        results, "expected", lambda method, result: method._feed(method._result_leaves(result, "result"))
    )


def arguments_of(sample: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(sample, Mapping):
        return (), dict(sample)
    return tuple(sample) if isinstance(sample, tuple | list) else (sample,), {}


def _sampler(samples: Any, role: str, run: Callable[[LoadedMethod, Any], None]) -> Sampler:
    if samples is None:
        return None
    if isinstance(samples, str | PathLike):
        return path_text(samples, f"{role} data")
    is_iterable = isinstance(samples, Iterable) or hasattr(samples, "__getitem__")
    # Iterating over these would give their rows or keys, which is never what was meant.
    if hasattr(samples, "dtype") or isinstance(samples, Mapping) or not is_iterable:
        raise InputError(
            f"{role} data must be a path or an iterable of samples, such as [(x1,), (x2,)], "
            f"and not a {type(samples).__name__}"
        )

    def run_samples(native: _native.Method) -> None:
        method = LoadedMethod(native)
        for number, sample in enumerate(samples, 1):
            try:
                run(method, sample)
            except InputError as error:
                if str(error).startswith(f"{role} sample"):
                    raise
                raise InputError(f"{role} sample {number}: {error}") from None

    return run_samples
