"""What goes to a delegate, in how many parts, and how those meet the model."""

import json
import random
import subprocess
from pathlib import Path

import numpy as np
import pytest
import rushlight
import torch
import torch.nn.functional as F
from checks import Function, assert_matches, compiled, decibels, steps_of
from rushlight import InputError, Quantization, UnsupportedError
from rushlight.targets import Tosa
from simulation import converted, xnnpack_quantizer
from torch import nn, randn
from tosa_tools import tosa_reference_model

FLOATS, INTEGERS = "tosa:TOSA-1.0+FP", "tosa:TOSA-1.0+INT"


class TwoBranches(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2, self.conv3, self.conv4 = (
            nn.Conv2d(32, 32, 3, padding=1, bias=bias) for bias in (True, True, False, False)
        )
        self.bn = nn.BatchNorm2d(32)
        self.linear = nn.Linear(4, 10)

    def forward(self, x, y):
        z = (
            self.conv2(self.bn(self.conv1(x)).relu()).relu()
            + self.conv4(self.bn(self.conv3(y)).relu()).relu()
        )
        return F.hardtanh(self.linear(z.permute(0, 3, 2, 1).mean((1, 2), keepdim=True).reshape(8, 4)), 0, 6)


@pytest.fixture(scope="module")
def two_branches(tmp_path_factory):
    """Compiles it with some options, and checks what the program computes."""
    torch.manual_seed(0)
    module, args = TwoBranches().eval(), (torch.rand(1, 32, 28, 28), torch.rand(1, 32, 28, 28))
    path = tmp_path_factory.mktemp("partitions") / "model.pt2"
    torch.export.save(torch.export.export(module, args), path)

    def build(quantize=None, **options):
        options.setdefault("target", INTEGERS if quantize else FLOATS)
        program = rushlight.compile(path, quantize=quantize, calibration=quantize and [args], **options)
        assert_matches(rushlight.load(bytes(program))(*args), module(*args), 0.02 if quantize else 1e-4)
        return program

    return build


@pytest.mark.parametrize("quantize", [None, "int8"])
@pytest.mark.parametrize(
    ("held", "count"),
    [([], 1), (["add", "mean"], 3), (torch.ops.aten.add.Tensor, 2), ("bn", 2), (nn.Linear, 2)],
)
def test_keep_on_cpu(two_branches, held, count, quantize):
    assert len(two_branches(quantize, keep_on_cpu=held).partitions) == count


@pytest.mark.parametrize(
    ("in_float", "target", "count"),
    [
        (["conv2d"], INTEGERS, 1),
        (["aten.add.Tensor"], INTEGERS, 2),
        (["add", "mean"], [INTEGERS, FLOATS], 5),
        (["add", "mean"], INTEGERS + "+FP", 1),
    ],
)
def test_calls_left_in_float(two_branches, in_float, target, count):
    assert (
        len(two_branches(Quantization(overrides=dict.fromkeys(in_float)), target=target).partitions) == count
    )


def test_the_report_gives_each_reason_and_line(two_branches):
    program = two_branches("int8", keep_on_cpu="mean", target=INTEGERS)
    assert "aten.mean.dim (node 'mean') at test_partitions.py:" in program.report
    assert ", because keep_on_cpu names 'mean'" in program.report
    first, second = program.partitions
    assert [(port.name, port.position, port.dtype) for port in first.inputs] == [
        ("x", 0, "int8"),
        ("y", 1, "int8"),
    ]
    assert [(port.name, port.position) for port in first.outputs + second.outputs] == [
        ("permute", None),
        ("output0", 0),
    ]
    assert second.nodes == ("reshape", "linear", "hardtanh")


@pytest.mark.parametrize("shards", [2, 5, 1000])
def test_shards(two_branches, shards):
    partitions = two_branches("int8", target=Tosa(shards=shards)).partitions
    assert len(partitions) == shards or 5 < len(partitions) < shards
    assert shards != 2 or len(partitions[0].payload) == pytest.approx(len(partitions[1].payload), rel=0.3)


def test_channels_last(two_branches):
    plain, last = (
        two_branches(target=Tosa("TOSA-1.0+FP", channels_last=flag)).partitions[0] for flag in (False, True)
    )
    assert (plain.inputs[0].shape, last.inputs[0].shape) == ((1, 32, 28, 28), (1, 28, 28, 32))


def test_transposes_cancel_between_operators(tmp_path):
    module = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.Hardswish(), nn.MaxPool2d(2), nn.Upsample(scale_factor=2), nn.Conv2d(8, 4, 1)
    )
    x = randn(1, 3, 10, 10)
    counts = []
    for flag in (False, True):
        (partition,) = compiled(
            module, x, target=Tosa(channels_last=flag), quantize="int8", calibration=[x]
        ).partitions
        counts.append(operators_in(partition.payload, tmp_path).count("TRANSPOSE"))
    assert counts == [2, 0]


def operators_in(payload, folder):
    """As Arm's own schema reads them."""
    tools = Path(tosa_reference_model.__file__).parents[1] / "bin"
    (folder / "graph.tosa").write_bytes(payload)
    line = [tools / "flatc", "--json", "--strict-json", tools / "tosa.fbs", "--", "graph.tosa"]
    subprocess.run(line, cwd=folder, check=True, capture_output=True)
    (block,) = json.loads((folder / "graph.json").read_text())["regions"][0]["blocks"]
    return [operator["op"] for operator in block["operators"]]


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_get_the_fewest_partitions(seed):
    """No partition can hold both ends of a path through the CPU, so the path with most of those decides."""
    random.seed(seed)
    steps = [
        (random.random() < 0.3, random.randrange(i + 1), random.randrange(max(i - 3, 0), i + 1))
        for i in range(25)
    ]

    def forward(x):
        values = [x]
        for on_cpu, a, b in steps:
            values.append(torch.hypot(values[a], values[b]) if on_cpu else values[a] - values[b] * 0.5)
        return values[1:]

    paths = [(0, True)]
    for on_cpu, *sources in steps:
        paths.append(
            (
                max(count + (was_cpu and not on_cpu) for count, was_cpu in map(paths.__getitem__, sources)),
                on_cpu,
            )
        )
    program = compiled(forward, x := randn(5), target=FLOATS)
    assert len(program.partitions) == max(count for count, _ in paths)
    assert_matches(rushlight.load(program)(x), forward(x))


def test_branches_loops_state_and_varying_sizes():
    def forward(m, x, rows):
        y = m.first(x) + m.total
        y = torch.cond(y.sum() > 0, lambda y: m.second(y).tanh(), lambda y: y.cumsum(1) * 2, (y,))
        _, y = torch.while_loop(
            lambda i, y: i < 3, lambda i, y: (i + 1, m.first(y).sigmoid()), (torch.tensor(0), y)
        )
        m.total.add_(y)
        return y[y > 0.5] * 2, rows * y[0] + 1

    module = Function(forward, first=nn.Linear(4, 4), second=nn.Linear(4, 4), total=torch.zeros(2, 4))
    program = compiled(
        module, randn(2, 4), randn(3, 4), shapes=[None, {0: torch.export.Dim.DYNAMIC}], target=FLOATS
    )
    assert "matmul" not in steps_of(program) and "varies" in program.report
    net = rushlight.load(program)
    for x in (randn(2, 4) * 9 for _ in range(4)):
        with torch.no_grad():
            assert_matches(net(x, rows := randn(5, 4)), module(x, rows))


def test_ports_keep_the_models_order_and_an_unused_input_shifts_none():
    def forward(a, unused, b, c):
        late, early = c * b + a, c.tanh()
        return early, late, early, a.sum()

    args = randn(3), randn(2), randn(3), randn(3)
    program = compiled(forward, *args, target=FLOATS)
    (partition,) = program.partitions
    assert [(port.name, port.position) for port in partition.inputs] == [
        ("args_0", 0),
        ("args_2", 2),
        ("args_3", 3),
    ]
    assert [port.position for port in partition.outputs] == [0, 1, 2, 3]
    outputs, _ = tosa_reference_model.run(
        partition.payload, [args[port.position].numpy() for port in partition.inputs]
    )
    assert_matches(outputs[:3], list(forward(*args)[:3]))
    assert_matches(rushlight.load(program)(*args), forward(*args))


@pytest.mark.parametrize(
    "quantizer",
    [xnnpack_quantizer(is_per_channel=True), rushlight.quantizer(INTEGERS), rushlight.quantizer()],
)
def test_a_program_that_torchao_quantized(quantizer):
    def forward(m, x):
        y = m.first(x).relu()
        return m.last(F.max_pool2d((m.second(y) + y).relu(), 2).flatten(1)).relu().flatten()

    module = Function(forward, first=nn.Conv2d(3, 8, 3), second=nn.Conv2d(8, 8, 1), last=nn.Linear(72, 30))
    simulated = converted(module, quantizer, [args := (randn(2, 3, 8, 8),)])
    program = rushlight.compile(simulated, args, target=INTEGERS)
    assert len(program.partitions) == 1 and set(steps_of(program)) <= {"quantize", "dequantize", "look_up"}, (
        program.report
    )
    assert decibels(rushlight.load(program)(*args), simulated(*args)) > 40


def test_the_command_writes_a_bare_graph(tmp_path):
    module, x = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU()).eval(), randn(1, 3, 6, 6)
    torch.export.save(torch.export.export(module, (x,)), tmp_path / "model.pt2")
    np.save(tmp_path / "x.npy", x)

    def command(line):
        return subprocess.run(["rushlight", *line.split()], cwd=tmp_path, capture_output=True, text=True)

    start = f"compile model.pt2 --target {INTEGERS} --quantize int8 --calibration x.npy"
    refused = command(start + " --keep-on-cpu relu -o model.tosa")
    assert refused.returncode == 1 and "keep_on_cpu names 'relu'" in refused.stderr
    assert not list(tmp_path.glob("*.tosa*"))
    assert command(start + " -o model.tosa").returncode == 0
    described = json.loads((tmp_path / "model.tosa.json").read_text())
    (given,), (result,) = described["inputs"], described["outputs"]
    assert (given["name"], given["shape"], result["position"]) == ("input", [1, 3, 6, 6], 0)
    integers = (x / given["scale"] + given["zero_point"]).round().clamp(-128, 127).to(torch.int8).numpy()
    (y,), _ = tosa_reference_model.run((tmp_path / "model.tosa").read_bytes(), [integers])
    assert decibels((y.astype(float) - result["zero_point"]) * result["scale"], module(x)) > 30

    assert command(start).returncode == command("run model.pte x.npy -o y.npy").returncode == 0
    assert decibels(np.load(tmp_path / "y.npy"), module(x)) > 30
    (listed,) = json.loads(command("inspect model.pte --json").stdout)["methods"][0]["partitions"]
    assert listed == described


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"target": "tosa:TOSA-0.80+BI"}, InputError, "the version must be TOSA-1.0"),
        ({"target": "tosa:TOSA-1.0+INT+int8"}, InputError, "'int8' is none of INT, FP, int16"),
        ({"target": "tosa:TOSA-1.0"}, InputError, "needs a profile"),
        ({"target": "tosa:TOSA-1.0+FP+int16"}, InputError, "need the profile INT"),
        ({"target": INTEGERS}, UnsupportedError, "only in integers, and the model is in float; quantize it"),
        ({"target": FLOATS, "quantize": "int8"}, UnsupportedError, "it has only float"),
        ({"target": FLOATS + ",shard=2"}, InputError, "no option 'shard'; it has shards, channels_last"),
        ({"target": Tosa(shards=0)}, InputError, "whole number from 1"),
        ({"target": ["cpu", FLOATS]}, InputError, "must be the last"),
        ({"target": 55}, InputError, "a target must be a name"),
        ({"target": "ethos-u55-100"}, UnsupportedError, "choose from ethos-u55-32"),
        ({"target": FLOATS, "keep_on_cpu": "tanj"}, InputError, "nearest names are 'tanh'"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        compiled(torch.tanh, randn(3), **options)


def test_a_missing_tool_comes_with_its_install_command(monkeypatch, tmp_path):
    assert rushlight.backends()["tosa"] is None
    monkeypatch.setenv("RUSHLIGHT_TOOLS", str(tmp_path))
    (tmp_path / "vela").mkdir()  # A folder is no program.
    program = compiled(torch.tanh, x := randn(3), target=FLOATS)
    with pytest.raises(UnsupportedError, match=r"pip install 'rushlight\[tosa\]'"):
        rushlight.load(program)
    assert "rushlight[tosa]" in rushlight.backends()["tosa"]
    with pytest.raises(rushlight.Error, match=r"pip install 'rushlight\[ethos-u\]'"):
        compiled(torch.tanh, x, target="ethos-u55-128", quantize="int8", calibration=[x])
