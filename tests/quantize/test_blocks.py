"""Weights in blocks of 32, which the CPU has its own kernels for."""

import pytest
import rushlight
import torch
from checks import Function, assert_matches, compiled, decibels, steps_of
from rushlight import Quantization
from torch import nn, randn

FORMATS = {4: "da8w4", 6: "da8w6", 8: Quantization("da8w8", block_size=32)}


def rounded_inputs(x):
    blocks = x.unflatten(-1, (-1, 32))
    factor = torch.tensor(127.0) / blocks.abs().amax(-1, keepdim=True)
    return ((blocks * factor).round() / factor).flatten(-2)


@pytest.mark.parametrize("rows", [1, 2, 7, 300])
@pytest.mark.parametrize("bits", FORMATS)
def test_a_layer_multiplies_its_rounded_inputs_and_weights(bits, rows):
    layer = nn.Linear(704, 75)
    net = rushlight.load(
        compiled(layer, randn(3, 704), shapes=[{0: torch.export.Dim.DYNAMIC}], quantize=FORMATS[bits])
    )
    weights, x = net(torch.eye(704)) - layer.bias, randn(rows, 704)
    assert decibels(weights, layer.weight.T) > 6 * bits - 2
    assert_matches(net(x), rounded_inputs(x) @ weights + layer.bias)


def test_the_search_and_uneven_levels_beat_plain_rounding():
    layer = nn.Linear(256, 64, bias=False)
    blocks = layer.weight.data.normal_().view(-1, 32)
    scale = blocks.gather(1, blocks.abs().argmax(1, keepdim=True)) / -8
    plain = decibels((blocks / scale).round().clamp(-8, 7) * scale, blocks)
    weights = rushlight.load(compiled(layer, torch.eye(256), quantize="da8w4"))(torch.eye(256))
    assert decibels(weights, layer.weight.T) > plain + 1


def test_calibration_makes_errors_cancel():
    layer, mixing = nn.Linear(96, 64), randn(96, 96) * 0.9 ** torch.arange(96)[:, None]
    x, samples = randn(500, 96) @ mixing, [randn(500, 96) @ mixing for _ in range(3)]

    def ratio(quantize, calibration):
        return decibels(
            rushlight.load(compiled(layer, x, quantize=quantize, calibration=calibration))(x), layer(x)
        )

    assert ratio("da8w4", samples) > ratio("da8w4", None) + 4
    assert ratio(Quantization("da8w4", rounding="nearest"), samples) == ratio("da8w4", None)


@pytest.mark.parametrize("depth", [32, 96])
def test_a_layer_in_blocks_leaves_the_calibration_of_the_next_alone(depth):
    model = Function(lambda m, x, y: (m.a(x), m.b(y)), a=nn.Linear(depth, 64), b=nn.Linear(96, 64))
    mixing = randn(96, 96) * 0.9 ** torch.arange(96)[:, None]
    first, *samples = [(randn(500, depth), randn(500, 96) @ mixing) for _ in range(4)]

    def ratio(other):
        quantize = Quantization("da8w8", overrides={"a": other}, least_cosine=0)
        net = rushlight.load(compiled(model, *first, quantize=quantize, calibration=samples))
        return decibels(net(*first)[1], model(*first)[1])

    assert ratio("da8w4") == pytest.approx(ratio("float"), abs=0.1)


def test_an_embedding():
    table, index = nn.Embedding(70, 64), torch.randint(70, (3, 9))
    program = compiled(table, index, quantize="da8w4")
    assert steps_of(program) == {"block_rows": 1}
    assert decibels(rushlight.load(program)(index), table(index)) > 44
    with pytest.raises(rushlight.InputError, match="index 70 is out of range"):
        rushlight.load(program)(index * 0 + 70)


def test_what_is_not_finite_stays_so():
    layer, x = nn.Linear(64, 8), randn(9, 64)
    x[1, 3], x[4, 40], x[6] = torch.nan, torch.inf, 0
    got = rushlight.load(compiled(layer, x, quantize="da8w4"))(x)
    assert torch.equal(got.isfinite(), layer(x).isfinite()) and torch.equal(got[6], layer.bias)
    layer.weight.data[0, 0] = torch.nan
    with pytest.raises(rushlight.InputError, match="hold NaN or infinity"):
        compiled(layer, x, quantize="da8w4")


def test_layers_with_one_input_become_one():
    def heads(m, x):
        return m.a(x), m.b(x) * 2, nn.functional.gelu(m.gate(x)) * m.up(x)

    layers = {
        "a": nn.Linear(64, 10),
        "b": nn.Linear(64, 40, False),
        "gate": nn.Linear(64, 50),
        "up": nn.Linear(64, 50, False),
    }
    module, x = Function(heads, **layers), randn(2, 5, 64)
    program = compiled(module, x, quantize=FORMATS[8])
    assert steps_of(program)["block_matmul"] == 2
    assert min(map(decibels, rushlight.load(program)(x), module(x))) > 37
