"""A seeded slice of the operator sweep, short enough for every test run."""

import random

from conformance.judge import Verdict
from conformance.operators import OPERATORS
from conformance.sweep import describe, sweep


def test_no_operator_in_a_seeded_slice_is_wrong_or_fails():
    findings = dict(sweep(random.Random(0).sample(sorted(OPERATORS), 40)))

    faults = [describe(name, found) for name, found in findings.items() if found.verdict > Verdict.REFUSED]
    assert not faults, "\n".join(faults)
    right = [name for name, found in findings.items() if found.verdict is Verdict.RIGHT]
    assert len(right) >= 30, "refusing operators wholesale is no way to pass"
