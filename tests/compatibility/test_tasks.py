import json

import pytest
import rushlight
from tiny_tasks import FROZEN

from compatibility.write_tasks import USES


@pytest.mark.parametrize("name", USES)
def test_a_stored_task_gives_what_it_gave(name):
    wanted = json.loads((FROZEN / f"{name}.json").read_text())
    assert wanted and USES[name](rushlight.tasks.load(FROZEN / f"{name}.pte")) == pytest.approx(
        wanted, abs=1e-4
    )
