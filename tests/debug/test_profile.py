import ctypes
import json
import time
from pathlib import Path

import numpy as np
import pytest
import rushlight
import torch
from checks import compiled
from torch import nn


def with_a_slow_layer():
    def block(inner):
        return nn.Sequential(nn.Linear(64, inner), nn.Tanh(), nn.Linear(inner, 64, bias=False))

    blocks = nn.Sequential(block(64), block(64), nn.Sequential(nn.Linear(64, 4096), nn.Linear(4096, 1024)))
    return nn.Sequential(blocks, nn.Linear(1024, 8)).eval()


def test_it_names_the_slow_layer_and_the_steps_add_up(tmp_path):
    program = compiled(with_a_slow_layer(), torch.randn(256, 64))
    report = rushlight.profile(program, threads=1, seconds=0.3, trace=tmp_path / "trace.json")
    slowest = report["steps"][0]
    assert (slowest["module"], slowest["op"], slowest["limit"]) == (
        "0.2.1",
        "aten.linear.default",
        "arithmetic",
    )
    assert slowest["shapes"] == "256x4096 -> 256x1024" and slowest["share_of_limit"] > 0
    assert "slowest: linear_5 (aten.linear.default) in 0.2.1" in str(report)
    assert [module["name"] for module in report["modules"][:3]] == ["0", "0.2", "0.2.1"]
    for parts in ("steps", "operators"):
        assert sum(part["ms"] for part in report[parts]) == pytest.approx(report["run_ms"], rel=0.05)

    run, *events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"][
        : len(report["steps"]) + 1
    ]
    assert max(events, key=lambda event: event["dur"])["args"]["module"] == "0.2.1"
    assert all(
        run["ts"] <= each["ts"] <= each["ts"] + each["dur"] <= run["ts"] + run["dur"] for each in events
    )


def test_loops_varying_sizes_and_partitions():
    def looping(x):
        return torch.while_loop(lambda i, y: i < 5, lambda i, y: (i + 1, y.sin()), (torch.tensor(0), x))[1]

    program = compiled(looping, torch.randn(4, 3), shapes=[{0: torch.export.Dim("rows", max=99)}])
    steps = rushlight.profile(program, (torch.randn(7, 3),), seconds=0)["steps"]
    assert [(step["calls"], step["shapes"]) for step in steps if "sin" in step.get("op", "")] == [
        (5, "7x3 -> 7x3")
    ]
    with pytest.raises(rushlight.InputError, match="has the varying shape"):
        rushlight.profile(program)
    program = compiled(lambda x: (x + x).sort()[0], torch.randn(4, 3), target="tosa:TOSA-1.0+FP")
    kernels = {step["kernel"] for step in rushlight.profile(program, seconds=0)["steps"]}
    assert "partition 0 on tosa:TOSA-1.0+FP" in kernels


class Recorder(ctypes.Structure):
    Clock = ctypes.CFUNCTYPE(ctypes.c_uint64)
    _fields_ = (
        ("clock", Clock),
        ("rate", ctypes.c_uint64),
        ("memory", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
    )


def record(path, recording):
    """Three runs through the C interface, as an app would make them."""
    library = ctypes.CDLL(Path(__file__).parents[2] / "build/develop/src/librushlight.so")
    library.rushlight_stop_recording.restype = ctypes.c_size_t
    model, memory, x = ctypes.c_void_p(), np.zeros(999, np.uint64), np.ones((8, 64), np.float32)
    tensor = np.zeros(26, np.int64)
    tensor[[0, 1, 2, 3, 14, 15]] = x.ctypes.data, 6 + (2 << 32), *x.shape, 64, 1
    recorder = Recorder(Recorder.Clock(time.perf_counter_ns), 10**9, memory.ctypes.data, memory.nbytes)
    assert library.rushlight_load(bytes(path), None, ctypes.byref(model), None) == 0
    assert library.rushlight_start_recording(model, ctypes.byref(recorder), None) == 0
    for _ in range(3):
        one, output = ctypes.c_size_t(1), np.zeros_like(tensor)
        assert library.rushlight_run(model, None, tensor.ctypes, one, output.ctypes, one, None) == 0
    recording.write_bytes(memory.tobytes()[: library.rushlight_stop_recording(model)])
    library.rushlight_free(model)


def test_a_recording_of_a_stripped_file_is_read_against_the_whole_one(tmp_path, command):
    model = with_a_slow_layer()
    compiled(model, torch.randn(8, 64)).save(tmp_path / "model.pte")
    compiled(model, torch.randn(8, 64), strip=True).save(tmp_path / "shipped.pte")
    compiled(model[0], torch.randn(8, 64)).save(tmp_path / "other.pte")
    record(tmp_path / "shipped.pte", tmp_path / "times")
    report = json.loads(command("profile model.pte --recording times --json"))
    assert (report["runs"], report["steps"][0]["module"]) == (3, "0.2.1")
    assert "no whole run of the method 'forward'" in command("profile other.pte --recording times", 1)
    assert "no recording" in command("profile model.pte --recording model.pte", 1)
