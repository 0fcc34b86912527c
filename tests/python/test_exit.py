"""Python exits while a daemon thread is inside Rushlight."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rushlight
import torch
from torch import nn

ROOT = Path(__file__).parents[2]
SCRIPT = """
import threading, time, numpy as np, rushlight
x, started = np.ones((64, 256), "float32"), threading.Event()
class Slow:  # Keeps the process alive, and the lock free, after Python has begun to end other threads.
    def __del__(self, sleep=time.sleep):
        sleep(0.05)
slow = Slow()
def busy(*_):
    started.set()
    while True:
        pass
def work():
    {start}
    while True:
        {work}
        started.set()
threading.Thread(target=work, daemon=True).start()
assert started.wait(60)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exit")
    layers, x = nn.Sequential(nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 8)).eval(), torch.randn(64, 256)
    torch.export.save(torch.export.export(layers, (x,)), folder / "model.pt2")
    rushlight.compile(folder / "model.pt2").save(folder / "model.pte")
    np.save(folder / "x.npy", x)
    (folder / "llama.pte").symlink_to(ROOT / "tests/compatibility/version_1/llama.pte")
    return folder


@pytest.mark.parametrize(
    ("start", "work"),
    [
        ("net = rushlight.load('model.pte', threads=2)", "net(x)"),
        ("import torch; net, y = rushlight.load('model.pte'), torch.ones(64, 256)", "net(y); y.exp()"),
        ("pass", "rushlight.load('model.pte')"),
        ("pass", "rushlight.compile('model.pt2', quantize='int8', calibration='x.npy')"),
        ("started.set()", "rushlight.profile('model.pte', seconds=999)"),
        ("pass", "rushlight.compile('model.pt2', quantize='int8', calibration=map(busy, [x]))"),
        ("pass", "rushlight.compare('model.pte', 'model.pt2', 'x.npy', metric=busy)"),
        ("model = rushlight.llm.load('llama.pte')", "str(model.complete('Hello', max_tokens=9))"),
    ],
)
def test_it_exits_cleanly(folder, start, work):
    line = [sys.executable, "-c", SCRIPT.format(start=start, work=work)]
    result = subprocess.run(line, cwd=folder, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")


def test_only_our_guards_take_the_lock():
    assert not [path.name for path in (ROOT / "python/native").iterdir() if "gil_scoped" in path.read_text()]
