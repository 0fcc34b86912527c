import ctypes
import json
import time
from pathlib import Path

import numpy as np
import pytest
import rushlight
import torch
from checks import Function, compiled
from torch import nn
from torch.utils.flop_counter import FlopCounterMode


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


def inverted_residual():
    layers = nn.Conv2d(12, 40, 1), nn.ReLU6(), nn.Conv2d(40, 40, 3, 2, 1, groups=40), nn.Conv2d(40, 20, 1)
    return nn.Sequential(*layers)


@pytest.mark.parametrize("options", [{}, {"precision": "fp16"}, {"quantize": "int8"}, {"quantize": "a8w4"}])
@pytest.mark.parametrize(
    "make",
    [lambda: nn.Conv2d(12, 40, 3, stride=2), lambda: nn.Conv2d(12, 72, (1, 3), groups=3), inverted_residual],
)
def test_a_convolutions_count_is_pytorchs(make, options):
    module, x = make().eval(), torch.randn(2, 12, 9, 11)
    with FlopCounterMode(display=False) as counter:
        module(x)
    calibration = {"calibration": [(x,)]} if "quantize" in options else {}
    steps = rushlight.profile(compiled(module, x, **options, **calibration), seconds=0)["steps"]
    assert 2 * sum(step["multiply_adds"] for step in steps) == counter.get_total_flops()


@pytest.mark.parametrize(("cache", "element_bytes"), [("float32", 4), ("float16", 2)])
@pytest.mark.parametrize("positions", [[200], [0, 1, 2, 3, 4], [70, 71, 72]])
def test_cached_attention_counts_only_what_it_sees(positions, cache, element_bytes):
    length, heads, cached_heads, depth = 1024, 6, 2, 16

    def step(m, query, key, value, positions):
        m.keys.index_copy_(1, positions, key)
        m.values.index_copy_(1, positions, value)
        seen = torch.arange(length) <= positions[:, None]
        return nn.functional.scaled_dot_product_attention(query, m.keys, m.values, seen, enable_gqa=True)

    module = Function(
        step, keys=torch.zeros(cached_heads, length, depth), values=torch.zeros(cached_heads, length, depth)
    )
    query, key, value = (
        torch.randn(count, len(positions), depth) for count in (heads, cached_heads, cached_heads)
    )
    inputs = (query, key, value, torch.tensor(positions))
    program = compiled(module, *inputs, quantize=rushlight.Quantization("float", cache=cache))
    steps = {step["kernel"]: step for step in rushlight.profile(program, inputs, seconds=0)["steps"]}
    seen = torch.arange(length) <= inputs[-1][:, None]
    assert steps["cached_attention"]["multiply_adds"] == int(seen.sum()) * heads * 2 * depth
    position_bytes = cached_heads * depth * element_bytes
    others = 2 * query.nbytes
    # The rest is the two vectors of positions.
    read = int(seen.any(0).sum()) * 2 * position_bytes
    assert 0 < steps["cached_attention"]["bytes"] - read - others <= 2 * inputs[-1].nbytes
    assert steps["cache_write"]["bytes"] == len(positions) * position_bytes + key.nbytes + inputs[-1].nbytes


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
