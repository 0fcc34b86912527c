"""A slice of the operator sweep, short enough for every test run, and the file of verdicts itself."""

import hashlib
import random
from pathlib import Path

import pytest

from conformance.judge import Finding, Verdict
from conformance.operators import OPERATORS, group_of
from conformance.sweep import sweep
from conformance.verdicts import FILE, differences, read_verdicts, write_verdicts

SOURCES = Path(__file__).parents[2] / "src"
SLICE_SIZE = 20


def slice_for(folder):
    """The sources are the seed, so each change gets other operators, and a second run gets the same ones."""
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*.cpp")) + sorted(folder.rglob("*.h")):
        digest.update(path.read_bytes())
    return random.Random(digest.digest()).sample(sorted(OPERATORS), SLICE_SIZE)


def test_a_slice_of_the_operators_has_its_recorded_verdicts():
    operators, recorded = slice_for(SOURCES), read_verdicts()
    print(f"To repeat this slice: make conformance OPS='{' '.join(operators)}'")
    changes = [line for name, found in sweep(operators) for line in differences(name, found, recorded)]
    assert not changes, "\n".join([*changes, "If that is meant, `make verdicts` records it."])


def test_the_slice_changes_with_the_sources_and_only_with_them(tmp_path):
    (tmp_path / "source.cpp").write_text("one")
    first = slice_for(tmp_path)
    assert slice_for(tmp_path) == first
    (tmp_path / "source.cpp").write_text("another")
    assert set(slice_for(tmp_path)) != set(first)


def test_a_change_either_way_is_a_difference():
    recorded = {"add": {"rushlight": Verdict.RIGHT, "executorch": Verdict.REFUSED}}
    right, refused = Finding(Verdict.RIGHT), Finding(Verdict.REFUSED, "no kernel", "float32-0")
    assert not list(differences("add", {"rushlight": right, "executorch": refused}, recorded))
    assert list(differences("add", {"rushlight": refused, "executorch": right}, recorded)) == [
        "add in rushlight is refused, but recorded as right. float32-0: no kernel",
        "add in executorch is right, but recorded as refused",
    ]
    assert list(differences("new", {"rushlight": right}, recorded))


def test_the_file_has_every_operator_as_the_command_writes_it(tmp_path):
    recorded = read_verdicts()
    assert set(recorded) == set(OPERATORS)
    write_verdicts(recorded, tmp_path / "verdicts.txt")
    assert (tmp_path / "verdicts.txt").read_text() == FILE.read_text()


# ExecuTorch has fewer kernels.
@pytest.mark.parametrize(("runtime", "least_share"), [("rushlight", 570 / 589), ("executorch", 0.75)])
def test_recording_refusals_wholesale_is_no_way_to_pass(runtime, least_share):
    recorded = [each[runtime] for name, each in read_verdicts().items() if group_of(name) == "operators"]
    verdicts = [verdict for verdict in recorded if verdict > Verdict.UNEXPORTABLE]
    assert max(verdicts) <= Verdict.REFUSED
    assert verdicts.count(Verdict.RIGHT) >= least_share * len(verdicts)
