from functools import cache

import pytest
import rushlight
from tiny_tasks import FROZEN

from bench.tasks import voice


@pytest.fixture(scope="session")
def frozen():
    """Loads one of the stored tiny tasks."""
    return lambda name: rushlight.tasks.load(FROZEN / f"{name}.pte")


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    """Gives the file of a model with real weights, which it downloads."""

    @cache
    def file_of(name, quantize):
        path = tmp_path_factory.mktemp("pretrained") / "model.pte"
        rushlight.tasks.compile(name, quantize).save(path)
        return path

    return file_of


@pytest.fixture(scope="session")
def speech():
    """Over half a minute of it."""
    return voice.story(8)
