import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rushlight import _native, _samples, targets
from rushlight._compile import Options, compile_sources
from rushlight._debug import Metric, Report, scoring, with_example
from rushlight._errors import InputError
from rushlight._model import checked_integer, checked_number
from rushlight._program import Path, Program, optional_path


class Tuning(Report):
    """What was tried, as text and as a mapping."""

    program: Program
    """The fastest that is accurate enough."""


class _Options(NamedTuple):
    """As the native module reads them."""

    formats: list[str]
    least_cosine: float | None
    most_drop: float
    device: str
    runner: str
    threads: int
    seconds: float
    labels: Any = None
    metrics: Any = None
    in_float: _native.Program | None = None


def tune(
    model: Any,
    samples: Iterable[Any] | Path,
    *,
    least_cosine: float | None = None,
    labels: Any = None,
    metric: Metric | Mapping[str, Metric] | None = None,
    most_drop: float = 0.01,
    formats: str | Sequence[str] = (),
    target: str | targets.Target | Sequence[str | targets.Target] = "cpu",
    threads: int | None = None,
    seconds: float = 1.0,
    device: str | None = None,
    runner: Path | None = None,
) -> Tuning:
    """Compiles a model in each format and precision, and keeps the fastest that is accurate enough.

    Args:
        model: A module, a `Method`, an `ExportedProgram` or a path. A module is exported with the first
            sample's shapes, so for sizes that vary give a `Method`.
        samples: Real inputs, as for `calibration`. The first is the one that is timed.
        least_cosine: Of each output with the float model's. By default 0.995, unless there is a metric.
        labels, metric: As in `compare`. A higher score must be a better one.
        most_drop: How far each score may fall under the float model's.
        formats: Those to try beside float32, such as "bf16" and "int8". By default there are eight.
        seconds: How long each is timed.
        device: "ssh:HOST" or "adb:SERIAL", to time there.
        runner: A `rushlight-runner` for the device. By default `rushlight-runner-MACHINE` on the PATH.
    """
    if isinstance(model, Mapping):
        raise InputError("only a model with one method can be tuned")
    options = _Options(
        [str(each) for each in (formats.split(",") if isinstance(formats, str) else formats)],
        None if least_cosine is None else checked_number("least_cosine", least_cosine),
        checked_number("most_drop", most_drop),
        str(device or ""),
        optional_path(runner, "runner"),
        checked_integer("threads", 0 if threads is None else threads, 32),
        checked_number("seconds", seconds),
    )
    model, samples = with_example(model, samples, "tuning")
    # They are taken many times, and a loader may shuffle them.
    if not isinstance(samples, str | os.PathLike) and _samples.sampler(samples, "tuning") is not None:
        samples = list(samples)
    if (sampler := _samples.sampler(samples, "tuning")) is None:
        raise InputError("tune needs samples")
    compiling, reports = Options(targets._in_plain_form(target)), []

    def search(files: list[Any], in_float: Program) -> Program:
        flat_labels, metrics = scoring(labels, metric, in_float._native, "")
        filled = options._replace(labels=flat_labels, metrics=metrics, in_float=in_float._native)
        program, report = _native.tune(files, compiling, sampler, filled)
        reports.append(report)
        return Program(program)

    program = compile_sources({"": model}, Options(targets._in_plain_form("cpu")), None, True, {}, search)
    tuning = Tuning(reports[0])
    tuning.program = program
    return tuning
