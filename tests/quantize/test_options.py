"""Formats, overrides, integer ports and the report."""

import re

import pytest
import rushlight
import torch
import torchvision
from checks import Function, compiled, decibels, steps_of
from rushlight import InputError, Quantization, UnsupportedError
from torch import nn, randn

from bench.weights import image_model, seeded


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 32, 3)
        self.block = torchvision.models.resnet.BasicBlock(32, 32)
        self.head = nn.Sequential(nn.Linear(32, 64), nn.Hardswish(), nn.Linear(64, 10))

    def forward(self, x):
        return self.head(self.block(self.stem(x)).mean((2, 3)))


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    """Compiles the model with some options, and gives the program and its signal-to-noise ratio."""
    module, (x,) = seeded(lambda: image_model(Net(), size=12))
    path = tmp_path_factory.mktemp("options") / "net.pt2"
    torch.export.save(torch.export.export(module, (x,)), path)

    def build(quantize, **options):
        program = rushlight.compile(path, quantize=quantize, **{"calibration": [x]} | options)
        loaded = rushlight.load(program)
        return program, decibels(
            loaded.outputs[0].dequantize(loaded(loaded.inputs[0].quantize(x))), module(x)
        )

    return build


def layers_of(program):
    """By module, the format and the signal-to-noise ratio of the result."""
    rows = re.findall(r"^ {10} *\S+ +(\S+)  (.+)  \w+ in (\S+)$", program.report, re.MULTILINE)
    return {module: (format, ratio) for ratio, format, module in rows}


def formats_of(program):
    return {module: format for module, (format, _) in layers_of(program).items()}


@pytest.mark.parametrize(
    ("quantization", "least"),
    [
        ("int8", 33),
        (Quantization(per_channel=False), 30),
        (Quantization(signed=False, limit_pairs=False), 33),
        ("a16w8", 38),
        ("a16w16", 65),
        (Quantization("a16w16", signed=False, observer="min_max"), 75),
        ("a16w4", 17),
        (Quantization("a16w4", block_size=16), 17),
        ("a8w4", 17),
        (Quantization("a8w4", block_size=16), 17),
    ],
)
def test_a_calibrated_format(net, quantization, least):
    program, ratio = net(quantization)
    # A layer runs once for each byte of its input, unless its weights are as wide.
    format = quantization if isinstance(quantization, str) else quantization.format
    runs = 2 if format in ("a16w8", "a16w4") else 1
    assert (steps_of(program)["integer_conv"], steps_of(program)["integer_matmul"]) == (3 * runs, 2 * runs)
    assert ratio > least
    assert float(layers_of(program)["head.2"][1]) == pytest.approx(ratio, abs=0.06)


@pytest.mark.parametrize(
    ("format", "step", "least"), [("da8w8", "integer_matmul", 35), ("da8w4", "block_matmul", 19)]
)
def test_a_dynamic_format_needs_no_samples(net, format, step, least):
    program, ratio = net(format, calibration=None)
    assert (steps_of(program)["conv"], steps_of(program)[step]) == (3, 2)
    assert ratio > least
    assert f"aten.conv2d.default, because {format} is only for linear layers" in program.report
    # Only the rounding has a use for one sample.
    assert bytes(net(format)[0]) != bytes(program)
    nearest = Quantization(format, rounding="nearest")
    assert bytes(net(nearest)[0]) == bytes(net(nearest, calibration=None)[0])


@pytest.mark.parametrize(
    ("format", "bytes_per_weight"), [("a16w16", 2), ("int8", 1), ("a8w4", 0.5), ("da8w4", 0.5625)]
)
def test_weights_take_their_bits(format, bytes_per_weight):
    x = randn(1, 1024)
    program = compiled(nn.Linear(1024, 512), x, quantize=format, calibration=[x])
    assert len(bytes(program)) == pytest.approx(1024 * 512 * bytes_per_weight, rel=0.05)


def test_blocks_follow_weights_of_uneven_size():
    layer, x = nn.Linear(128, 64), randn(9, 128)
    layer.weight.data[:, :32] *= 10
    x[:, :32] /= 10
    ratios = [
        decibels(
            rushlight.load(compiled(layer, x, quantize=Quantization("da8w4", block_size=size)))(x), layer(x)
        )
        for size in (0, 32)
    ]
    assert ratios[1] > ratios[0] + 10


@pytest.mark.parametrize("layer", [nn.Conv2d(16, 8, 3), nn.Conv2d(16, 16, 5, groups=16), nn.Linear(64, 32)])
def test_balanced_rounding_errors_cancel_on_smooth_inputs(layer):
    x = 1 + randn(1, 16, 9, 64) / 20
    nearest, balanced = (
        rushlight.load(compiled(layer, x, quantize=Quantization("a16w4", rounding=name), calibration=[x]))(x)
        for name in ("nearest", "balanced")
    )
    assert decibels(balanced, layer(x)) > decibels(nearest, layer(x)) + 6


def test_int8_has_no_float_step(net):
    program, _ = net("int8")
    assert steps_of(program) == {
        "quantize": 1,
        "integer_conv": 3,
        "integer_pool": 1,
        "integer_matmul": 2,
    }
    assert "  float " not in program.report


ALL = dict.fromkeys(["stem", "block.conv1", "block.conv2", "head.0", "head.2"], "int8")


@pytest.mark.parametrize(
    ("overrides", "changed"),
    [
        ({"block": "a16w8"}, {"block.conv1": "a16w8", "block.conv2": "a16w8"}),
        ({"block.conv1": "a8w4", "block": None}, {"block.conv1": "a8w4", "block.conv2": None}),
        ({torchvision.models.resnet.BasicBlock: None}, {"block.conv1": None, "block.conv2": None}),
        ({"Linear": "da8w8", "head.2": "a16w16"}, {"head.0": "da8w8", "head.2": "a16w16"}),
        ({torch.ops.aten.linear: None}, {"head.0": None, "head.2": None}),
        ({"aten.linear.default": "a8w4", "linear_1": None}, {"head.0": "a8w4", "head.2": None}),
        ({"node:conv2d": Quantization("a16w4", block_size=3)}, {"stem": "a16w4 in blocks of 3"}),
    ],
)
def test_overrides(net, overrides, changed):
    program, ratio = net(Quantization(overrides=overrides))
    assert formats_of(program) == {module: format for module, format in (ALL | changed).items() if format}
    assert ratio > 17


def test_only_what_is_named_can_be_quantized(net):
    assert formats_of(net(Quantization("float", overrides={"stem": "int8"}))[0]) == {"stem": "int8"}


def test_the_report_says_why_a_call_is_in_float(net):
    report = net(Quantization(overrides={"aten.add": None, "block.bn1": None}))[0].report
    assert "aten.add_.Tensor, because the override for 'aten.add' says so: add_" in report
    assert "aten.batch_norm.default, because the override for 'block.bn1' says so: batch_norm" in report
    assert "aten.relu_.default, because its input comes in float" in report
    x = randn(4, 8)
    program = compiled(
        nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Softmax(1)), x, quantize="int8", calibration=[x]
    )
    assert "aten.softmax.int, because the CPU has no int8 form of it: softmax" in program.report
    assert "aten.tanh.default, because its result is wanted in float: tanh" in program.report


def test_the_report_cuts_a_long_list_of_calls_and_the_json_has_it_whole():
    model = nn.Sequential(*(each for _ in range(20) for each in (nn.Linear(32, 32), nn.Tanh())))
    program = compiled(model, randn(4, 32), quantize=Quantization("da8w8", least_cosine=0))
    assert "tanh_6, tanh_7 and 12 more" in program.report
    calls = rushlight.inspect(program)["methods"][0]["float_calls"]
    assert [each["op"] for each in calls] == ["aten.tanh.default"] * 20


@pytest.mark.parametrize(
    ("quantization", "options", "error", "message"),
    [
        ("int4", {}, InputError, "no format 'int4'; choose from int8, a16w8"),
        (8, {}, InputError, "must be a name such as 'int8'"),
        (Quantization(observer="minmax"), {}, InputError, "choose from histogram, min_max"),
        (Quantization(block_size="32"), {}, InputError, "block_size must be a int"),
        (Quantization(block_size=-1), {}, InputError, "cannot be negative"),
        (
            Quantization(overrides={"blok.conv1": None}),
            {},
            InputError,
            "nearest names are 'block.conv1', 'block.conv2'",
        ),
        (
            Quantization(overrides={nn.Conv1d: None}),
            {},
            InputError,
            "nearest names are 'torch.nn.modules.conv.Conv2d'",
        ),
        (Quantization(overrides={nn.ReLU(): None}), {}, InputError, "not by a ReLU"),
        (
            "a16w8",
            {"target": "tosa:TOSA-1.0+INT"},
            UnsupportedError,
            "INT has no format 'a16w8'; it has int8",
        ),
        (Quantization(signed=False), {"target": "tosa:TOSA-1.0+INT"}, UnsupportedError, "no unsigned"),
        ("int8", {"quantized_io": ["output"]}, InputError, "nearest names are 'output0'"),
        ("da8w8", {"quantized_io": True}, InputError, "not quantized with one fixed scale"),
    ],
)
def test_bad_options(net, quantization, options, error, message):
    with pytest.raises(error, match=message):
        net(quantization, **options)


@pytest.mark.parametrize(
    ("quantization", "ports", "dtypes"),
    [
        ("int8", True, ("int8", "int8")),
        (Quantization(signed=False), "x", ("uint8", "float32")),
        ("a16w8", ["output0"], ("float32", "int16")),
        (Quantization(overrides={"stem": None, "head.2": None}), True, ("int8", "int8")),
    ],
)
def test_integer_ports(net, quantization, ports, dtypes):
    program, ratio = net(quantization, quantized_io=ports)
    loaded = rushlight.load(bytes(program))
    assert (program.inputs, program.outputs) == (loaded.inputs, loaded.outputs)
    assert (program.inputs[0].dtype, program.outputs[0].dtype) == dtypes
    assert all((port.scale is None) == (port.dtype == "float32") for port in loaded.inputs + loaded.outputs)
    assert ratio > 30


def test_an_input_that_is_written_to_cannot_be_an_integer():
    x = randn(4)
    with pytest.raises(InputError, match="the model writes to it"):
        compiled(lambda x: x.add_(1) * 2, x, quantize="int8", calibration=[x], quantized_io="inputs")


@pytest.mark.parametrize("target", ["cpu", "tosa:TOSA-1.0+INT+int16"])
@pytest.mark.parametrize("quantization", ["int8", "a16w8", Quantization(per_channel=False)])
@pytest.mark.parametrize("input_size", [0, 1e-6, 1])
def test_dead_channels_keep_their_bias(target, quantization, input_size):
    conv, x = nn.Conv2d(4, 4, 3), randn(1, 4, 6, 6)
    conv.weight.data[0] = 0
    conv.weight.data[1] *= 1e-12
    conv.bias.data = torch.tensor([30.0, -20, 0, 1])
    module = Function(lambda m, x: m.conv(x * input_size), conv=conv)
    program = compiled(module, x, target=target, quantize=quantization, calibration=[x])
    assert not program.overrides and decibels(rushlight.load(program)(x), module(x)) > 40


@pytest.mark.parametrize("target", ["cpu", "tosa:TOSA-1.0+INT"])
def test_floats_that_become_indices_are_not_rounded(target):
    module = Function(
        lambda m, x: m.layer(x[:, 1:]) + m.table(x[:, 0].long()),
        layer=nn.Linear(8, 8),
        table=nn.Embedding(10, 8),
    )
    x = torch.cat([torch.arange(10.0)[:, None], randn(10, 8)], 1)
    program = compiled(module, x, target=target, quantize="int8", calibration=[x])
    assert decibels(rushlight.load(program)(x), module(x)) > 28


@pytest.mark.parametrize("format", ["int8", "da8w8"])
def test_a_batch_may_be_empty(format):
    module, x = (
        nn.Sequential(nn.Conv1d(4, 8, 3), nn.ReLU(), nn.MaxPool1d(2), nn.Linear(4, 5)),
        randn(3, 4, 10),
    )
    batch = torch.export.Dim("batch", min=0, max=9)
    program = compiled(module, x, shapes=[{0: batch}], quantize=format, calibration=[x])
    assert rushlight.load(program)(x[:0]).shape == (0, 8, 5)


def test_the_report_measures_each_output():
    x = randn(100)
    forced = Quantization("float", overrides={"aten.cat": "int8"})
    program = compiled(lambda x: torch.cat([x * 1000, x])[100:], x, quantize=forced, calibration=[x])
    assert abs(float(re.search(r"(\S+)  output  output0", program.report)[1])) < 1


def test_a_model_of_zeros_gives_zeros():
    module, x = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 4)), randn(2, 4)
    for parameter in module.parameters():
        parameter.data.zero_()
    for format in ("int8", "a16w4", "da8w8"):
        assert not rushlight.load(compiled(module, x, quantize=format, calibration=[x]))(randn(2, 4)).any()


def test_weights_that_hold_nan_are_refused():
    module = nn.Sequential(nn.Linear(4, 4))
    module[0].weight.data[1, 2] = torch.nan
    with pytest.raises(InputError, match=r"node 'linear' in module '0' .* hold NaN"):
        compiled(module, randn(2, 4), quantize="da8w8")


@pytest.mark.parametrize(
    ("module", "shape"),
    [
        (nn.Conv1d(2, 6, 4, padding="same"), (1, 2, 15)),
        (nn.Sequential(nn.Conv2d(1, 3, (6, 1), padding="same"), nn.ReLU()), (1, 1, 22, 1)),
        (
            nn.Sequential(nn.ConvTranspose2d(8, 6, 4, 2, 1, groups=2), nn.BatchNorm2d(6), nn.ReLU()),
            (2, 8, 5, 5),
        ),
        (
            nn.Sequential(nn.Conv2d(4, 8, 3, groups=4), nn.Upsample(scale_factor=2), nn.PixelShuffle(2)),
            (1, 4, 9, 9),
        ),
        (nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(3, 8, 3), nn.MaxPool2d(2), nn.Dropout()), (3, 8, 8)),
        (
            Function(lambda m, x: torch.cat(m.conv(x).chunk(2, 1)[::-1], 2), conv=nn.Conv2d(3, 8, 1)),
            (1, 3, 4, 4),
        ),
        (
            Function(lambda m, x: (y := m.conv(x)) * y.mean((2, 3), True).sigmoid(), conv=nn.Conv2d(3, 8, 1)),
            (2, 3, 4, 4),
        ),
        (Function(lambda x: x @ x.mT), (2, 9, 30)),
    ],
)
@pytest.mark.parametrize("decomposed", [False, True])
def test_odd_layers_run_on_integers(module, shape, decomposed):
    x = randn(shape)
    exported = torch.export.export(module.eval(), (x,))
    program = rushlight.compile(
        exported.run_decompositions() if decomposed else exported, quantize="int8", calibration=[x]
    )
    assert "  float " not in program.report, program.report
    assert decibels(rushlight.load(program)(x), module(x)) > 30


def test_a_float_type_has_two_names():
    module, x = nn.Linear(64, 64), randn(2, 64)
    short, long, full = (
        bytes(compiled(module, x, precision=name)) for name in ("fp16", "float16", "float32")
    )
    assert short == long != full
