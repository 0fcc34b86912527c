"""Qualcomm's back end, on its emulator."""

import json
import os
import pydoc_data.topics
import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest
import rushlight
import torch
from checks import Function, assert_matches, compiled, decibels, steps_of
from rushlight import Method, Quantization
from rushlight.targets import Qnn
from slices import sliced
from tiny_models import saved_model
from torch import nn, randn
from torch.export import Dim

pytestmark = pytest.mark.qnn

TARGET = "qnn:SM8650"
TEXT = pydoc_data.topics.topics["assert"]


class TwoBranches(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(32, 32, 3, padding=1, bias=index < 2) for index in range(4))
        self.norm, self.linear = nn.BatchNorm2d(32), nn.Linear(4, 10)

    def forward(self, x, y):
        z = (
            self.convs[1](self.norm(self.convs[0](x)).relu()).relu()
            + self.convs[3](self.norm(self.convs[2](y)).relu()).relu()
        )
        return nn.functional.hardtanh(
            self.linear(z.permute(0, 3, 2, 1).mean((1, 2), True).reshape(8, 4)), 0, 6
        )


@pytest.mark.parametrize(
    ("held", "overrides", "count"),
    [
        *(
            (held, overrides, count)
            for held, count in [([], 1), (["add", "mean"], 3), (["aten.add.Tensor"], 2)]
            for overrides in (None, {})
        ),
        ([], {"conv2d": "float"}, 1),
        ([], {"aten.add.Tensor": "float"}, 2),
        ([], {"add": "fp16", "mean": "fp16"}, 5),
    ],
)
def test_partition_counts(held, overrides, count):
    model, args = TwoBranches().eval(), (torch.rand(1, 32, 28, 28), torch.rand(1, 32, 28, 28))
    options = (
        {}
        if overrides is None
        else {"quantize": Quantization("int8", overrides=overrides), "calibration": [args]}
    )
    program = compiled(model, *args, target=TARGET, keep_on_cpu=held, **options)
    assert len(program.partitions) == count, program.report
    assert_matches(rushlight.load(program)(*args), model(*args), 0.03)


def mlp(width=64, depth=2):
    return nn.Sequential(
        *(layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.Tanh()))
    ).eval()


def in_int8(model, x, target=TARGET, **options):
    return compiled(model, x, target=target, quantize="int8", calibration=[x], **options)


def command(line, folder):
    result = subprocess.run(["rushlight", *line.split()], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_same_bytes_each_time():
    model, x = mlp(), randn(3, 64)
    assert bytes(in_int8(model, x)) == bytes(in_int8(model, x))


@pytest.mark.parametrize("soc", ["SM8550", "SM8750", "SA8295"])
def test_other_socs(soc):
    model, x = mlp(), randn(3, 64)
    program = in_int8(model, x, f"qnn:{soc}")
    assert len(program.partitions) == 1 and decibels(rushlight.load(program)(x), model(x)) > 30


def test_formats_by_module_and_integer_ports():
    model, x = mlp(depth=3), randn(3, 64)
    formats = Quantization("int8", overrides={"2": "a16w8", "3": "a16w8", "4": "fp16"})
    program = compiled(model, x, target=TARGET, quantize=formats, calibration=[x], quantized_io=True)
    net = rushlight.load(program)
    assert len(program.partitions) == 3 and not steps_of(program) and net.inputs[0].dtype == "uint8"
    assert decibels(net.outputs[0].dequantize(net(net.inputs[0].quantize(x))), model(x)) > 30


def test_a_trained_model():
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_qat_pt2e

    model, x = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32, 5)), randn(2, 3, 4, 4)
    prepared = prepare_qat_pt2e(
        torch.export.export(model, (x,)).module(), rushlight.quantizer(TARGET, "int8")
    )
    prepared(x).sum().backward()
    converted = convert_pt2e(prepared)
    program = rushlight.compile(torch.export.export(converted, (x,)), target=TARGET)
    assert len(program.partitions) == 1
    assert_matches(rushlight.load(program)(x), converted(x), 0.02)


def test_methods_share_weights():
    model, x = mlp(512), randn(4, 512)
    methods = {
        "one": Method(model, (x[:1],), calibration=[x[:1]]),
        "four": Method(model, (x,), calibration=[x]),
    }
    apart, shared = (
        rushlight.compile(methods, target=Qnn(share_weights=each), quantize="int8") for each in (False, True)
    )
    assert len(bytes(shared)) < 0.6 * len(bytes(apart))
    assert decibels(rushlight.load(apart).method("one")(x[:1]), model(x[:1])) > 30
    with pytest.raises(rushlight.UnsupportedError, match=r"emulator cannot load.*without share_weights"):
        rushlight.load(shared)


def test_shards_and_the_spill_fill_size():
    model, x = (
        nn.Sequential(*(nn.Conv2d(32, 32, 3, padding=1) for _ in range(4))).eval(),
        randn(1, 32, 160, 160),
    )
    program = in_int8(model, x, Qnn(shards=2, htp={"vtcm_mb": 1}))
    assert [each.estimates["spill_fill_bytes"] > 0 for each in program.partitions] == [True, True]
    assert decibels(rushlight.load(program)(x), model(x)) > 28


def test_preparing_on_the_device(tmp_path):
    model, x = mlp(), randn(3, 64)
    program = in_int8(model, x, Qnn(prepare_on_device=True), dump=tmp_path)
    assert program.partitions[0].payload == (tmp_path / "forward.partition-0.onnx").read_bytes()
    assert torch.equal(rushlight.load(program)(x), rushlight.load(in_int8(model, x))(x))
    described = json.loads((tmp_path / "forward.partition-0.qnn.json").read_text())
    assert {node["type"] for node in described["graph"]["nodes"].values()} >= {"FullyConnected"}


def test_shared_buffers_are_refused_on_the_emulator():
    with pytest.raises(rushlight.UnsupportedError, match="emulator has no shared buffers"):
        rushlight.load(compiled(mlp(), randn(64), target=Qnn(shared_buffers=True)))


def test_a_set_of_sizes():
    model = Function(lambda m, x: m.layers(x).sum(1), layers=mlp())
    shapes = [{0: Dim("batch", max=8), 1: Dim("length", max=16)}]
    program = compiled(model, randn(2, 5, 64), shapes=shapes, target=Qnn(sizes=[(1, 4), (2, 5), (8, 16)]))
    net = rushlight.load(program)
    assert len(program.partitions) == 3
    for x in (randn(8, 16, 64), randn(1, 4, 64), randn(2, 5, 64)):
        assert_matches(net(x), model(x), 0.02)
    with pytest.raises(rushlight.InputError, match="compiled sizes 1x4, 2x5, 8x16"):
        net(randn(2, 4, 64))
    for sizes, message in [([3], "do not fit"), ([(9, 4)], "outside what")]:
        with pytest.raises(rushlight.InputError, match=message):
            compiled(model, randn(2, 5, 64), shapes=shapes, target=Qnn(sizes=sizes))


def test_the_command_traces_events_and_values(tmp_path):
    model, x = mlp(), randn(3, 64)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "samples.npy", x[None])
    command(
        "compile model.pt2 --target qnn:SM8650,htp.vtcm_mb=4 --intermediates"
        " --quantize a16w8 --calibration samples.npy",
        tmp_path,
    )
    events = json.loads(command("profile model.pte x.npy --seconds 0 --json", tmp_path))["events"]
    cycles = {event["node"]: event["count"] for event in events if event["unit"] == "cycles"}
    assert {"linear", "linear_1"} <= set(cycles) and sum(cycles.values()) > 0
    command("run model.pte x.npy --intermediates -o out.npz", tmp_path)
    values = np.load(tmp_path / "out.npz")
    for count, name in enumerate(["linear", "tanh", "linear_1", "tanh_1"], 1):
        assert decibels(values[f"values/{name}"], model[:count](x)) > 35


def test_context_binaries_alone_and_chained(tmp_path):
    first, second, x = mlp(), mlp(), randn(3, 64)
    in_int8(first, x).save(tmp_path / "first.bin")
    compiled(second, x, target=TARGET).save(tmp_path / "second.bin")
    np.save(tmp_path / "x.npy", x)
    command("run first.bin x.npy -o y.npy", tmp_path)
    assert np.array_equal(np.load(tmp_path / "y.npy"), rushlight.load(in_int8(first, x))(x))

    apart = rushlight.load(compiled(second, x, target=TARGET))(torch.tensor(np.load(tmp_path / "y.npy")))
    part = json.loads((tmp_path / "second.bin.json").read_text()) | {"payload": "second.bin"}
    part["inputs"][0]["from"] = "output0"
    (tmp_path / "chain.json").write_text(json.dumps({"parts": ["first.bin", part]}))
    program = rushlight.compile(tmp_path / "chain.json")
    assert len(program.partitions) == 2 and torch.equal(rushlight.load(program)(x), apart)

    part["inputs"][0]["from"] = "nothing"
    (tmp_path / "chain.json").write_text(json.dumps({"parts": ["first.bin", part]}))
    with pytest.raises(rushlight.FormatError, match="'nothing', which no earlier part has"):
        rushlight.compile(tmp_path / "chain.json")


@pytest.mark.parametrize(
    "change",
    [
        lambda ports: ports[0].update(shape=[4, 64]),
        lambda ports: ports[0].update(dtype="uint8"),
        lambda ports: ports.append(ports[0] | {"name": "more"}),
    ],
)
def test_a_context_that_does_not_fit_its_inputs(change, tmp_path):
    compiled(mlp(), randn(3, 64), target=TARGET).save(tmp_path / "model.bin")
    part = json.loads((tmp_path / "model.bin.json").read_text())
    change(part["inputs"])
    (tmp_path / "model.bin.json").write_text(json.dumps(part))
    with pytest.raises(rushlight.Error, match="does not fit its declared inputs"):
        net = rushlight.load(rushlight.compile(tmp_path / "model.bin"))
        net(*(np.zeros(port.shape, port.dtype) for port in net.inputs))


def test_bad_requests(monkeypatch):
    with pytest.raises(rushlight.UnsupportedError, match=r"no SoC 'SM9'; choose from .*SM8650"):
        compiled(mlp(), randn(64), target="qnn:SM9")
    with pytest.raises(
        rushlight.UnsupportedError, match=r"(?s)aten.linear.*node 'linear'.*\.py:\d+.*refuses it.*keep_on_cpu"
    ):
        compiled(mlp(), randn(64), target="qnn:SM8350", quantize="a16w16", calibration=[randn(64)])
    monkeypatch.setenv("RUSHLIGHT_QNN", "/nowhere")
    assert "rushlight[qnn]" in rushlight.backends()["qnn"]
    with pytest.raises(rushlight.UnsupportedError, match=r"rushlight\[qnn\]"):
        compiled(mlp(), randn(64), target=TARGET)


def with_executorch(code, folder):
    """Its back end looks for Qualcomm's SDK, for which the same libraries stand in."""
    libraries = str(files("onnxruntime_qnn"))
    (folder / "sdk/lib").mkdir(parents=True)
    (folder / "sdk/lib/x86_64-linux-clang").symlink_to(libraries)
    environment = os.environ | {"QNN_SDK_ROOT": str(folder / "sdk"), "LD_LIBRARY_PATH": libraries}
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]


@pytest.mark.parametrize("quantize", sliced([None, "int8"], "int8"))
def test_executorch_runs_our_file(quantize, tmp_path):
    model = Function(lambda m, a, b, c: (m.layers(c) - a, b.sigmoid(), m.layers(b).atan() * 2), layers=mlp())
    args = tuple(randn(3, 3, 64))
    options = {"target": TARGET, "quantize": quantize, "calibration": [args] if quantize else None}
    compiled(model, *args, runtime="executorch", **options).save(tmp_path / "model.pte")
    torch.save([x.clone() for x in args], tmp_path / "x.pt")
    code = """import torch
from executorch.runtime import Runtime
import executorch.kernels.quantized
program = Runtime.get().load_program("model.pte")
torch.save(tuple(y.clone() for y in program.load_method("forward").execute(torch.load("x.pt"))), "y.pt")"""
    with_executorch(code, tmp_path)
    wanted = rushlight.load(compiled(model, *args, **options))(*args)
    assert_matches(torch.load(tmp_path / "y.pt"), wanted, 0.01)
    assert_matches(rushlight.load(tmp_path / "model.pte")(*args), wanted, 0.01)


@pytest.mark.sweep
def test_we_run_executorchs_file(tmp_path):
    code = """import torch
from executorch.backends.qualcomm.serialization.qc_schema import QcomChipset
from executorch.backends.qualcomm.utils import utils
class Model(torch.nn.Linear):
    def forward(self, a, b): return super().forward(b).relu() - a, b.tanh()
model, args = Model(8, 8).eval(), (torch.randn(2, 8), torch.randn(2, 8))
htp = utils.generate_htp_compiler_spec(use_fp16=True)
spec = utils.generate_qnn_executorch_compiler_spec(QcomChipset.SM8650, htp)
edge = utils.to_edge_transform_and_lower_to_qnn(model, args, spec)
open("model.pte", "wb").write(edge.to_executorch().buffer)
torch.save((args, model(*args)), "case.pt")"""
    with_executorch(code, tmp_path)
    args, wanted = torch.load(tmp_path / "case.pt")
    assert b"QnnBackend" in (tmp_path / "model.pte").read_bytes()
    assert_matches(rushlight.load(tmp_path / "model.pte")(*args), wanted, 0.01)


@pytest.mark.parametrize("shards", [pytest.param(1, marks=pytest.mark.sweep), 2])
def test_a_language_model_follows_the_cpu(shards, tmp_path):
    saved_model(tmp_path, "llama")
    program = rushlight.llm.compile(tmp_path, "a16w4", 64, target=Qnn(shards=shards), calibration=[TEXT])
    assert len(program.partitions) == 2 * shards, program.report
    assert "CPU     aten.cos" in program.report
    on_htp = rushlight.llm.load(program)
    # Only the CPU would quantize the embedding.
    alike = Quantization("a16w4", signed=False, overrides={nn.Embedding: None})
    on_cpu = rushlight.llm.load(rushlight.llm.compile(tmp_path, alike, 64, calibration=[TEXT]))
    tokens = on_htp.encode(TEXT)[:64]
    # A padded chunk, one token, whole chunks, and too near the end to pad.
    for length in (9, 10, 2, 36, 63):
        assert decibels(on_htp.logits(tokens[:length]), on_cpu.logits(tokens[:length])) > 25
    replies = [model.generate("Hello", max_tokens=6) for model in (on_htp, on_cpu)]
    assert len({"".join(reply) for reply in replies}) == 1 and len(replies[0].tokens) == 6
