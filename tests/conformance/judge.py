"""Compiles, loads and runs one exported sample, and gives the verdict."""

from dataclasses import dataclass
from enum import IntEnum

import rushlight
import torch
from their_files import their_method

from conformance.compare import assert_same_outputs

RUNTIMES = ("rushlight", "executorch")
# What the GPU lacks stays on the CPU, so it must repeat the verdicts of "rushlight".
ON_GPU = "vulkan"


class Verdict(IntEnum):
    """From best to worst: an operator gets the worst verdict among its samples."""

    UNEXPORTABLE = 0
    RIGHT = 1
    REFUSED = 2
    FAILED = 3
    WRONG = 4


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    message: str = ""
    sample: str = ""


def judge(case, runtime):
    inputs, expected = torch.load(case.values)
    stage = "compile"
    try:
        program = _compile(case.program, runtime)
        stage = "load"
        net = load(program, runtime)
        stage = "run"
        outputs = net(*inputs)
        stage = "compare"
        assert_same_outputs(outputs, expected)
    except Exception as error:
        if stage == "compile" and isinstance(error, rushlight.UnsupportedError):
            return Finding(Verdict.REFUSED, str(error))
        if runtime == ON_GPU and _has_wide_integers(inputs) and "32 bits" in str(error):
            return Finding(Verdict.UNEXPORTABLE, str(error))
        if stage == "compare":
            return Finding(Verdict.WRONG, str(error))
        return Finding(Verdict.FAILED, f"{type(error).__name__} at {stage}: {error}")
    return Finding(Verdict.RIGHT)


def _has_wide_integers(inputs):
    """The GPU refuses such a sample when it runs, so it does not count there."""
    return any(x.dtype == torch.int64 and (x != x.int()).any() for x in inputs)


def options_for(runtime):
    return {"target": runtime} if runtime == ON_GPU else {"runtime": runtime}


def load(program, runtime):
    if runtime != "executorch":
        return rushlight.load(program, threads=2, seed=0)
    method = their_method(bytes(program))
    # It wants contiguous inputs, and first gives back those that it writes to.
    return lambda *inputs: method(*(x.contiguous() for x in inputs))[sum(x.mutated for x in program.inputs) :]


def _compile(path, runtime):
    try:
        return rushlight.compile(path, **options_for(runtime))
    except rushlight.UnsupportedError:
        # Slower, but given the program itself the package can apply PyTorch's decompositions.
        return rushlight.compile(torch.export.load(path), **options_for(runtime))
