"""Each tool opens with what costs most, and says when its timing cannot be trusted."""

import json
import os
import re
import struct
import subprocess
import sys

import pytest
import rushlight
import torch
from checks import Function, compiled
from debug.test_profile import record, with_a_slow_layer
from torch import nn


def test_time():
    report = rushlight.profile(compiled(with_a_slow_layer(), torch.randn(256, 64)), threads=1, seconds=0)
    first = report["findings"][0]
    assert (
        "in 0.2.1 at" in first["cause"]
        and first["cost"].endswith("of the time")
        and first["advice"] in str(report)
    )


def test_accuracy_and_the_advice_mends_it():
    class Spiky(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.spiky, self.last = (nn.Linear(64, 64) for _ in range(3))
            self.first.weight.data[0] *= 300
            self.spiky.weight.data[:, 0] = 0

        def forward(self, x):
            return self.last(self.spiky(self.first(x).tanh() + self.first(x)))

    model, x = Spiky().eval(), torch.randn(16, 64)

    def findings(**overrides):
        quantize = rushlight.Quantization("da8w8", least_cosine=0, overrides=overrides)
        return rushlight.compare(compiled(model, x, quantize=quantize), model, (x,))["findings"]

    assert "--override 'spiky' float" in findings()[0]["advice"] and findings(spiky=None) == []


def test_inputs_beyond_the_calibrated_range_are_named_as_the_cause():
    model = nn.Sequential(nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 3)).eval()
    x = torch.randn(1, 1, 16, 16)
    program = compiled(model, x, quantize="int8", calibration=[(x,)])
    reach = float(model[:3](6 * x).max() / model[:3](x).max())
    advice = rushlight.compare(program, model, (6 * x,))["findings"][0]["advice"]
    assert float(re.search(r"reach (\S+) times the range", advice)[1]) == pytest.approx(reach, abs=0.2)


def test_size_and_partitions():
    model, x = nn.Linear(256, 256).eval(), torch.randn(1, 256)
    assert "weights in float32" in rushlight.inspect(compiled(model, x))["findings"][0]["cause"]
    assert rushlight.inspect(compiled(model, x, quantize="da8w8"))["findings"] == []
    split = compiled(Function(lambda x: (x + x).sort()[0] * x), x, target="tosa:TOSA-1.0+FP")
    assert rushlight.inspect(split)["findings"][0]["cost"] == "2 partitions"


@pytest.mark.parametrize(("lengths", "is_disturbed"), [((10, 11, 90), False), ((10, 20, 21), True)])
def test_runs_that_vary_are_called_disturbed(lengths, is_disturbed, tmp_path):
    compiled(nn.Linear(64, 4).eval(), torch.randn(8, 64)).save(tmp_path / "model.pte")
    record(tmp_path / "model.pte", tmp_path / "times")
    content, lengths = bytearray((tmp_path / "times").read_bytes()), iter(lengths)
    for at in range(32, len(content), 24):
        if content[at : at + 4] == b"\xff" * 4:
            struct.pack_into("<QQ", content, at + 8, 0, next(lengths) * 10**6)
    (tmp_path / "times").write_bytes(content)
    report = rushlight.profile(tmp_path / "model.pte", recording=tmp_path / "times")
    assert report["is_disturbed"] == ("disturbed the timing" in str(report)) == is_disturbed


@pytest.mark.parametrize("tool", ["bench", "profile"])
def test_sharing_a_core_is_called_disturbed(tool, tmp_path):
    compiled(nn.Linear(64, 4).eval(), torch.randn(8, 64)).save(tmp_path / "model.pte")
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    with subprocess.Popen([*pinned, sys.executable, "-c", "while True: pass"]) as other:
        line = [*pinned, "rushlight", tool, tmp_path / "model.pte", "--seconds", "0.3", "--json"]
        shown = subprocess.run(line, capture_output=True).stdout
        other.kill()
    assert json.loads(shown)["is_disturbed"]
