import gc
import os

import pytest
import torch

# They start first, so that no worker is left alone with one at the end.
LONGEST = {"test_emulated.py", "test_examples.py", "test_microcontrollers.py", "test_pretrained.py"}

# By default, a fifth of the time goes to searching the libraries' millions of objects for garbage.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()


@pytest.fixture(autouse=True)
def fresh_torch():
    torch.manual_seed(0)
    # PyTorch turns these checks off for the whole process when it first traces a branch or a loop.
    torch.distributions.Distribution.set_default_validate_args(True)


def pytest_collection_modifyitems(config, items):
    items.sort(key=lambda item: item.path.name not in LONGEST)
    if os.environ.get("QNN") != "1":
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("qnn")])
        items[:] = [item for item in items if not item.get_closest_marker("qnn")]
