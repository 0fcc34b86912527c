"""The target vulkan fits the device that it finds, and outlives one that fails."""

import pytest
import torch
from checks import compiled
from gpus import run_on
from torch import nn, randn
from torch.export import Dim

LOAD = "net, x = rushlight.load('wide.pte'), np.ones((3, 1024), 'f')\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("devices")
    model = nn.Sequential(nn.Linear(1024, 1024), nn.GELU(), nn.Linear(1024, 4))
    compiled(model, randn(3, 1024), shapes=[{0: Dim("rows")}], target="vulkan").save(folder / "wide.pte")
    return folder


def counts(gpu, code, folder):
    """Of each word that the driver prints, between the code's calls of `mark`."""
    mark = "import ctypes\ndef mark(): ctypes.CDLL(None).puts(b'=')\n"
    parts = run_on(f"{gpu} counting", mark + code, folder).stdout.split("=")
    return [{word: part.split().count(word) for word in part.split()} for part in parts]


@pytest.mark.parametrize("gpu", ["discrete", "integrated"])
def test_commands_are_recorded_once_for_each_set_of_sizes(gpu, folder):
    code = LOAD + "for rows in (3, 2, 3, 2): mark(); net(x[:rows])"
    assert counts(gpu, code, folder)[2:] == [{"recording": 1, "submission": 1}] + 2 * [{"submission": 1}]


def test_long_work_is_split(folder):
    code = LOAD + "x = np.ones((6000, 1024), 'f'); y = net(x); assert (y == y[0]).all(); mark(); net(x)"
    assert counts("integrated", code, folder)[1]["submission"] > 2


def test_a_later_start_reuses_the_pipeline_cache_unless_it_is_damaged(folder, tmp_path):
    (tmp_path / "wide.pte").symlink_to(folder / "wide.pte")
    assert ["cached" in counts("", LOAD + "net(x)", tmp_path)[0] for _ in range(2)] == [False, True]
    (cache,) = (tmp_path / "cache").iterdir()
    cache.write_bytes(cache.read_bytes()[:-1])
    assert "cached" not in counts("", LOAD + "net(x)", tmp_path)[0]


@pytest.mark.parametrize(
    ("gpu", "message"), [("lost", "the device was lost; load the model again"), ("full", "out of memory")]
)
def test_a_failure_is_an_error_and_the_process_lives(gpu, message, folder):
    code = f"""
import ctypes
try:
    {LOAD}    net(x)
except rushlight.Error as error:
    print(error)
ctypes.CDLL(None).unsetenv(b"OTHER_GPU")
{LOAD}print(net(x).shape)"""
    said = run_on(gpu, code, folder).stdout
    assert message in said and said.endswith("(3, 4)\n")


def test_a_tensor_beyond_the_devices_range_is_refused(folder):
    said = run_on("least", LOAD + "net(np.ones((40_000, 1024), 'f'))", folder, check=False).stderr
    assert "this GPU binds up to 134217728; give a smaller input" in said


def test_more_groups_than_one_dispatch_may_have(tmp_path):
    compiled(torch.neg, torch.ones(4_200_001), target="vulkan").save(tmp_path / "long.pte")
    code = "x = np.arange(4_200_001, dtype='f'); assert (rushlight.load('long.pte')(x) == -x).all(); print(1)"
    assert run_on("least", code, tmp_path).stdout == "1\n"
