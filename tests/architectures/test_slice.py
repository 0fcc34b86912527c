"""A slice of the sweep over architectures, and the file of verdicts itself."""

import pytest

from architectures.judge import LIBRARIES, all_names
from architectures.sweep import read_verdicts, sweep

SLICE = ["timm/starnet", "torchvision/squeezenet1_0", "transformers/t5", "transformers/vit_mae"]


@pytest.mark.parametrize("names", [SLICE, pytest.param(None, marks=pytest.mark.sweep)], ids=["slice", "all"])
def test_they_have_their_recorded_verdicts(names):
    recorded = read_verdicts()
    assert not [found for found in sweep(names or all_names()) if found[1] != recorded[found[0]]]


def test_nearly_all_are_right_and_the_rest_are_refused():
    recorded = read_verdicts()
    assert set(recorded) == set(all_names())
    assert set(recorded.values()) <= {"right", "refused", "unbuilt"}
    for library in LIBRARIES:
        verdicts = [verdict for name, verdict in recorded.items() if name.startswith(library)]
        assert verdicts.count("right") >= 0.97 * (verdicts.count("right") + verdicts.count("refused"))
