"""Where a model's bytes and time go, and where its numbers go wrong. See docs/debugging.md."""

import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rushlight import _native, _samples, _structure
from rushlight._compile import Method, compile
from rushlight._errors import InputError
from rushlight._model import checked_integer, checked_number, in_a_file, open_program
from rushlight._program import Path, Program, data_paths, optional_path, path_text
from rushlight._tensors import as_array, as_result, is_torch

_Content = bytes | bytearray | memoryview
Metric = Callable[..., float]


class Report(Mapping[str, Any]):
    """As text it is what the command prints, and as a mapping what it gives with `--json`."""

    def __init__(self, native: _native.Report) -> None:
        self._text = native.text()
        self._fields: dict[str, Any] = json.loads(native.json())

    def __getitem__(self, name: str) -> Any:
        return self._fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __repr__(self) -> str:
        return self._text


def inspect(
    program: Program | Path | _Content,
    *,
    method: str = "",
    html: Path | None = None,
    graph: Path | None = None,
    extract: Path | None = None,
    data: Path | Sequence[Path] | None = None,
) -> Report:
    """Tells a program's methods, placement, size and memory. It may be ExecuTorch's, or a `.pt2` file.

    Args:
        method: The one to draw. By default `forward`, or else the only one.
        html: A file for a page with all of it, which needs no network.
        graph: A `.svg` or `.dot` file for a drawing of the graph.
        extract: A folder for the delegates' payloads.
    """
    _refuse_overwriting([html, graph], [program, *data_paths(data)])
    options, folder = _options(program, method, html, graph), optional_path(extract, "extract")
    if isinstance(program, Program):
        return Report(_native.inspect(program._native, options, folder))
    if not isinstance(program, _Content):
        return Report(
            _native.inspect_file(path_text(program, "the program"), data_paths(data), options, folder)
        )
    with in_a_file(program) as path:
        return Report(_native.inspect_file(path, data_paths(data), options, folder))


def profile(
    program: Program | Path | _Content,
    args: Any = None,
    *,
    method: str = "",
    threads: int | None = None,
    seconds: float = 1.0,
    recording: Path | None = None,
    trace: Path | None = None,
    html: Path | None = None,
    graph: Path | None = None,
    data: Path | Sequence[Path] | None = None,
) -> Report:
    """Tells the time of each step, operator and module. `html` and `graph` are as for `inspect`.

    Args:
        args: A tuple of the model's arguments, a dict of them, or a path. By default they are made up.
        recording: What `rushlight_start_recording` made on a device. Then nothing runs here.
        trace: A `.json` file for a Chrome trace, which Perfetto opens.
    """
    _refuse_overwriting([html, graph, trace], [program, args, recording, *data_paths(data)])
    return Report(
        _native.profile(
            _open(program, data, intermediates=False),
            _samples.sampler(args if isinstance(args, str | os.PathLike | None) else [args], "profile"),
            _options(program, method, html, graph, threads, seconds),
            optional_path(recording, "recording"),
            optional_path(trace, "trace"),
        )
    )


def compare(
    program: Program | Path | _Content,
    reference: Any,
    inputs: Iterable[Any] | Path,
    *,
    labels: Any = None,
    metric: Metric | Mapping[str, Metric] | None = None,
    least_db: float = 20.0,
    values: Path | None = None,
    method: str = "",
    threads: int | None = None,
    html: Path | None = None,
    graph: Path | None = None,
    data: Path | Sequence[Path] | None = None,
) -> Report:
    """Tells each layer's error, and the first that diverges. `html` and `graph` are as for `inspect`.

    Args:
        reference: Another program, or the float source: a module, a `Method`, an `ExportedProgram` or a path.
            A module is exported with the first sample's shapes, so for sizes that vary give a `Method`.
        inputs: A tuple of the model's arguments; or samples, as for `calibration`.
        labels: The class of each row of the first output, through all the samples, for top-1 and top-5.
        metric: A function, or a dict of them by name, that scores the list of a model's results.
            With `labels` it gets those too, and takes the place of top-1 and top-5.
        least_db: A layer with a lower signal-to-noise ratio has diverged.
        values: A `.npz` file for both programs' values on the first sample.
    """
    _refuse_overwriting([html, graph, values], [program, reference, inputs, *data_paths(data)])
    reference, samples = with_example(reference, inputs, "comparison")
    if not isinstance(reference, Program | str | os.PathLike | _Content):
        reference = compile(reference, intermediates=True)
    if (sampler := _samples.sampler(samples, "comparison")) is None:
        raise InputError("compare needs inputs")
    theirs = _open(reference, data, intermediates=True)
    return Report(
        _native.compare(
            _open(program, data, intermediates=True),
            theirs,
            sampler,
            _options(program, method, html, graph, threads),
            checked_number("least_db", least_db),
            *scoring(labels, metric, theirs, method),
            optional_path(values, "values"),
        )
    )


def with_example(model: Any, inputs: Any, role: str) -> tuple[Any, Any]:
    """A module becomes a `Method` with the first sample. Also returns all the samples."""
    samples: Any = [inputs] if isinstance(inputs, tuple) else inputs
    if not hasattr(model, "named_modules") or _samples.sampler(samples, role) is None:
        return model, samples
    rest = iter([] if isinstance(samples, str | os.PathLike) else samples)
    if (first := next(rest, None)) is None:
        raise InputError("a module needs a first sample to be exported with; or give a rushlight.Method")
    args, kwargs = _samples.arguments_of(first)
    return Method(model, args, kwargs=kwargs), itertools.chain([first], rest)


def scoring(
    labels: Any, metric: Metric | Mapping[str, Metric] | None, program: _native.Program, method: str
) -> tuple[Any, dict[str, Callable[[Any], float]]]:
    """The labels for top-1 and top-5, and the user's metrics, as the native module takes them."""
    if isinstance(labels, str | os.PathLike):
        raise InputError("labels must be an array or a list; read the file with numpy.load")
    if not metric:
        return None if labels is None else _flat(labels), {}
    metrics = metric if isinstance(metric, Mapping) else {getattr(metric, "__name__", "metric"): metric}
    return None, {str(name): _on_results(each, program, method, labels) for name, each in metrics.items()}


def _refuse_overwriting(*sides: list[Any]) -> None:
    written, read = (
        [path_text(each, "a file") for each in side if isinstance(each, str | os.PathLike)] for side in sides
    )
    _native.refuse_overwriting(written, read)


def _open(program: Any, data: Any, intermediates: bool) -> _native.Program:
    if isinstance(program, str | os.PathLike):
        return _native.open_any(path_text(program, "the program"), data_paths(data), intermediates)
    return open_program(program, data)


def _options(
    program: Any, method: str, html: Any, graph: Any, threads: int | None = None, seconds: float = 1.0
) -> _native.DebugOptions:
    name = os.path.basename(program) if isinstance(program, str | os.PathLike) else "program"
    return _native.DebugOptions(
        os.fsencode(name).decode(errors="replace"),
        str(method),
        checked_integer("threads", 0 if threads is None else threads, 32),
        checked_number("seconds", seconds),
        optional_path(html, "html"),
        optional_path(graph, "graph"),
    )


def _flat(labels: Any) -> Any:
    """They may come in batches."""
    parts = [labels] if hasattr(labels, "dtype") or not isinstance(labels, Iterable) else labels
    try:
        arrays = [
            as_array("labels", each if is_torch(each) else np.asarray(each), False).ravel() for each in parts
        ]
    except ValueError as error:
        raise InputError(f"labels must be integers, or batches of them: {error}") from None
    return np.concatenate(arrays) if arrays else np.zeros(0, np.int64)


def _on_results(metric: Any, program: _native.Program, method: str, labels: Any) -> Callable[[Any], float]:
    if not callable(metric):
        raise InputError(f"a metric must be a function, and {metric!r} is not one")
    signature = program.signature(method if len(program.signatures()) > 1 else "")
    structure = json.loads(signature.structure)["result"]
    is_bfloat16 = [port[1] == "bfloat16" for port in signature.outputs]

    def measure(samples: list[list[Any]]) -> float:
        flat = [
            [as_result(*each, False) for each in zip(outputs, is_bfloat16, strict=True)]
            for outputs in samples
        ]
        results = [_structure.rebuild(structure, outputs) for outputs in flat]
        score = metric(results) if labels is None else metric(results, labels)
        if not hasattr(score, "__float__"):
            raise InputError(f"a metric must give a number, and one gave {score!r}")
        return float(score)

    return measure
