"""Judges a random operator by the distribution of its results."""

import io
from contextlib import redirect_stderr
from unittest import mock

import rushlight
import torch
from torch.testing._internal import common_methods_invocations

from conformance.compare import assert_same_distribution
from conformance.export import SampleModule, describe, stretches_of
from conformance.judge import Finding, Verdict, load, options_for
from conformance.operators import OPERATORS

DRAWS = 2000
MOST_ELEMENTS = 200


def judge_draws(operator, samples, runtime):
    op, findings = OPERATORS[operator], []
    # The database sets the seed before each call.
    with mock.patch.object(common_methods_invocations, "wrapper_set_seed", lambda op, *a, **k: op(*a, **k)):
        for stretch in stretches_of(op, torch.float32, samples):
            tries = (
                _judge(SampleModule(op, sample).eval(), describe(sample), runtime) for _, sample in stretch
            )
            findings.append(next(filter(None, tries), Finding(Verdict.UNEXPORTABLE)))
    return max(findings, key=lambda finding: finding.verdict, default=Finding(Verdict.UNEXPORTABLE))


def _judge(module, sample, runtime):
    """None if PyTorch cannot run or export it."""
    try:
        wanted = _draw(module, module)
        with redirect_stderr(io.StringIO()):
            torch.export.export(module, module.fresh_inputs())
    except Exception:
        return None
    try:
        program = rushlight.compile(module, module.fresh_inputs(), **options_for(runtime))
    except rushlight.UnsupportedError as error:
        return Finding(Verdict.REFUSED, str(error), sample)
    try:
        for got, want in zip(_draw(load(program, runtime), module), wanted, strict=True):
            assert_same_distribution(got, want)
    except Exception as error:
        return Finding(
            Verdict.WRONG if isinstance(error, AssertionError) else Verdict.FAILED, str(error), sample
        )
    return Finding(Verdict.RIGHT)


def _draw(model, module):
    results = [[torch.as_tensor(x).clone() for x in model(*module.fresh_inputs())] for _ in range(DRAWS)]
    return [
        torch.stack(each).reshape(DRAWS, each[0].numel())[:, :MOST_ELEMENTS]
        for each in zip(*results, strict=True)
    ]
