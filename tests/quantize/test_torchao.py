"""Programs that torchao quantized keep their scales, and run on the integer kernels."""

import pytest
import rushlight
import torch
import torchvision
from checks import Function, assert_matches, decibels, steps_of
from simulation import converted, xnnpack_quantizer
from slices import sliced
from torch import nn, randn
from torchao import quantization
from torchao.quantization.granularity import PerAxis, PerGroup
from torchao.quantization.pt2e import move_exported_model_to_eval
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_qat_pt2e

from bench.weights import image_model

FLOAT_LAYERS = {"conv", "matmul"}


def small_cnn():
    block = torchvision.models.resnet.BasicBlock(16, 16)
    stem = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU6(), nn.MaxPool2d(2)
    return image_model(
        nn.Sequential(*stem, block, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 40)), 20
    )


def forked():
    normed = nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4))
    module = Function(
        lambda m, x: torch.cat([m.normed(x), m.plain(x) * 30], 1), normed=normed, plain=nn.Conv2d(3, 4, 1)
    )
    return module, (randn(2, 3, 8, 8),)


def perceptron():
    return nn.Sequential(nn.Linear(64, 96), nn.GELU(), nn.Linear(96, 20)).eval(), (randn(2, 7, 64),)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("decomposed", sliced([False, True], False))
def test_static(per_channel, decomposed):
    module, args = small_cnn()
    simulated = converted(module, xnnpack_quantizer(is_per_channel=per_channel), [args])
    exported = torch.export.export(simulated, args)
    program = rushlight.compile(exported.run_decompositions() if decomposed else exported, quantized_io=True)
    assert "  float " not in program.report, program.report

    conversions = [
        node.args[1:3]
        for node in simulated.graph.nodes
        if "per_tensor" in str(node.target) and node.args[0].op != "get_attr"
    ]
    (given,), (result,) = program.inputs, program.outputs
    assert [(given.scale, given.zero_point), (result.scale, result.zero_point)] == [
        conversions[0],
        conversions[-1],
    ]
    got = rushlight.load(program)(given.quantize(args[0]))
    assert (got.int() - result.quantize(simulated(*args))).abs().max() <= 1
    with pytest.raises(rushlight.InputError, match="quantized already"):
        rushlight.compile(exported, quantize="da8w8")


@pytest.mark.parametrize(
    "quantizer",
    [xnnpack_quantizer(is_per_channel=True, is_dynamic=True), rushlight.quantizer("cpu", "da8w8")],
)
def test_dynamic(quantizer):
    module, args = perceptron()
    simulated = converted(module, quantizer, [args])
    program = rushlight.compile(simulated, args)
    assert steps_of(program)["integer_matmul"] == 2
    assert decibels(rushlight.load(program)(*args), simulated(*args)) > 60


@pytest.mark.parametrize(
    ("config", "on_integers"),
    [
        (quantization.Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32)), True),
        (
            quantization.Int8DynamicActivationIntxWeightConfig(
                torch.int4, PerGroup(16), quantization.MappingType.ASYMMETRIC
            ),
            True,
        ),
        (quantization.Int8DynamicActivationIntxWeightConfig(torch.int8, PerAxis(0)), True),
        (quantization.Int8DynamicActivationInt8WeightConfig(), True),
        (quantization.IntxWeightOnlyConfig(torch.int4, PerGroup(32)), False),
        (quantization.Int8WeightOnlyConfig(), False),
    ],
)
def test_quantize_in_place(config, on_integers):
    module, args = perceptron()
    quantization.quantize_(module, config)
    program = rushlight.compile(module, args)
    assert steps_of(program)["integer_matmul" if on_integers else "matmul"] == 2
    assert decibels(rushlight.load(program)(*args), module(*args)) > 60


def test_an_embedding_stays_quantized():
    module, tokens = nn.Sequential(nn.Embedding(4096, 64)).eval(), torch.randint(4096, (2, 9))
    config = quantization.IntxWeightOnlyConfig(torch.int8, PerAxis(0))
    quantization.quantize_(module, config, lambda layer, _: isinstance(layer, nn.Embedding))
    program = rushlight.compile(module, (tokens,))
    assert len(bytes(program)) < 1.3 * 4096 * 64
    assert_matches(rushlight.load(program)(tokens), module(tokens), 1e-6)


@pytest.mark.parametrize(
    ("target", "format"), [("cpu", "int8"), ("cpu", "a16w8"), ("tosa:TOSA-1.0+INT+int4", "a8w4")]
)
def test_our_rules_give_the_same_model_in_torchao(target, format):
    module, args = small_cnn()
    simulated = converted(module, rushlight.quantizer(target, format), [args])
    nearest = rushlight.Quantization(format, rounding="nearest")
    program = rushlight.compile(module, args, target=target, quantize=nearest, calibration=[args])
    assert (
        decibels(rushlight.load(program)(*args), simulated(*args))
        > decibels(simulated(*args), module(*args)) + 6
    )


@pytest.mark.parametrize(
    ("build", "target", "format"),
    [
        (forked, "cpu", "int8"),
        pytest.param(small_cnn, "cpu", "int8", marks=pytest.mark.sweep),
        pytest.param(small_cnn, "tosa:TOSA-1.0+INT+int4", "a8w4", marks=pytest.mark.sweep),
        (perceptron, "cpu", "da8w8"),
    ],
)
def test_what_was_trained_is_what_runs(build, target, format):
    module, (x,) = build()
    x = torch.cat([x, -x])
    exported = torch.export.export(module.train().requires_grad_(), (x,))
    prepared = prepare_qat_pt2e(exported.module(), rushlight.quantizer(target, format))
    optimizer = torch.optim.SGD(prepared.parameters(), 1e-2)
    for _ in range(3):
        prepared(x).square().mean().backward()
        optimizer.step()
    simulated = move_exported_model_to_eval(convert_pt2e(prepared))
    program = rushlight.compile(simulated, (x,))
    assert not FLOAT_LAYERS & steps_of(program).keys()
    assert decibels(rushlight.load(program)(x), simulated(x)) > 45
