import os

import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def pytest_collection_modifyitems(config, items):
    if os.environ.get("QNN") != "1":
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("qnn")])
        items[:] = [item for item in items if not item.get_closest_marker("qnn")]
