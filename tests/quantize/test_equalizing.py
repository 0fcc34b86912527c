"""Narrow channels get gains, so that one scale serves all of them."""

import json

import pytest
import rushlight
import timm
import torch
from checks import Function, compiled, decibels, steps_of
from photos import views_of
from rushlight import InputError, Quantization
from torch import nn, randn

PLAIN = Quantization(least_cosine=0)


def transformer_block():
    """As in trained ones, a few channels of the norm and the activation are huge, with small weights."""
    norm, widen, narrow = nn.LayerNorm(64), nn.Linear(64, 96), nn.Linear(96, 64)
    with torch.no_grad():
        norm.weight[:2] *= 60
        widen.weight[:, :2] /= 20
        widen.bias[0] = 80
        narrow.weight[:, 0] /= 40
    return nn.Sequential(norm, widen, nn.GELU(), narrow).eval(), (48, 64)


def depthwise_block():
    """As after batch norms are folded, the channels before the depthwise layer differ a hundredfold."""
    widen, depthwise = nn.Conv2d(16, 48, 1), nn.Conv2d(48, 48, 3, groups=48, bias=False)
    factors = torch.logspace(-2, 0.3, 48)
    with torch.no_grad():
        widen.weight *= factors.view(-1, 1, 1, 1)
        widen.bias *= factors
        depthwise.weight /= factors.view(-1, 1, 1, 1)
    model = nn.Sequential(widen, nn.ReLU6(), depthwise, nn.ReLU6(), nn.Conv2d(48, 16, 1))
    return model.eval(), (1, 16, 24, 24)


def stem():
    """As in EfficientNet, most channels before a SiLU are wide, and the few narrow ones have huge filters."""
    first, depthwise = nn.Conv2d(16, 32, 1), nn.Conv2d(32, 32, 3, groups=32, bias=False)
    factors = torch.where(torch.arange(32) < 5, 0.2, 20)
    with torch.no_grad():
        first.weight *= factors.view(-1, 1, 1, 1)
        depthwise.weight /= factors.view(-1, 1, 1, 1)
    return nn.Sequential(first, nn.SiLU(), depthwise).eval(), (1, 16, 24, 24)


def statistics_of(program, tmp_path):
    program.save_statistics(tmp_path / "ranges.json")
    return json.loads((tmp_path / "ranges.json").read_text())


def from_statistics(model, x, statistics, tmp_path, quantize=PLAIN):
    (tmp_path / "edited.json").write_text(json.dumps(statistics))
    return compiled(model, x, quantize=quantize, calibration=tmp_path / "edited.json")


def with_gains(statistics):
    return [entry for entry in statistics["methods"]["forward"].values() if "gains" in entry]


@pytest.mark.parametrize(
    ("make", "format"),
    [(transformer_block, "int8"), (transformer_block, "da8w8"), (depthwise_block, "int8"), (stem, "int8")],
)
def test_gains_lower_the_error_on_fresh_inputs(make, format, tmp_path):
    model, shape = make()
    x, quantize = randn(shape), Quantization(format, least_cosine=0, rounding="nearest")
    program = compiled(model, x, quantize=quantize, calibration=[(randn(shape),) for _ in range(8)])
    statistics = statistics_of(program, tmp_path)
    assert bytes(from_statistics(model, x, statistics, tmp_path, quantize)) == bytes(program)
    for entry in with_gains(statistics):
        del entry["gains"]
    without = from_statistics(model, x, statistics, tmp_path, quantize)
    assert decibels(rushlight.load(program)(x), model(x)) > decibels(rushlight.load(without)(x), model(x)) + 8
    if make is depthwise_block:
        assert steps_of(program) == steps_of(without)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["efficientnet_b0.ra_in1k", "mobilenetv3_small_100.lamb_in1k"])
def test_gains_help_pretrained_models(name, tmp_path):
    model = timm.create_model(name, pretrained=True).eval().requires_grad_(False)
    samples = views_of(["astronaut", "coffee"], model)
    program = compiled(model, *samples[0], quantize=PLAIN, calibration=samples)
    statistics = statistics_of(program, tmp_path)
    for entry in with_gains(statistics):
        del entry["gains"]
    nets = (
        model,
        rushlight.load(program),
        rushlight.load(from_statistics(model, *samples[0], statistics, tmp_path)),
    )
    want, *got = (torch.cat([net(x) for (x,) in views_of(["chelsea", "rocket"], model)]) for net in nets)
    print(f"{decibels(got[0], want):.1f} dB, and without gains {decibels(got[1], want):.1f}")
    assert decibels(got[0], want) > decibels(got[1], want)


def test_the_guard_then_has_nothing_to_widen():
    model, shape = transformer_block()
    assert not compiled(
        model, randn(shape), quantize="int8", calibration=[(randn(shape),) for _ in range(8)]
    ).overrides


def test_channels_that_are_seldom_wide_get_no_gains(tmp_path):
    """Each sample stirs other channels, as a classifier's last features do."""
    samples = [(randn(64, 64) + 100 * (torch.arange(64) == number),) for number in range(6)]
    program = compiled(nn.Linear(64, 8), *samples[0], quantize=PLAIN, calibration=samples)
    assert not with_gains(statistics_of(program, tmp_path))


def test_few_numbers_give_no_gains(tmp_path):
    """After a pooling, each sample shows one number of a channel."""
    model, _ = transformer_block()
    program = compiled(model, randn(1, 64), quantize=PLAIN, calibration=[(randn(1, 64),) for _ in range(8)])
    assert not with_gains(statistics_of(program, tmp_path))


def test_other_readers_see_the_tensor_as_it_is():
    block, shape = transformer_block()
    model = Function(lambda m, x: (m.block[1](y := m.block[0](x)), y, y.relu() + 1), block=block)
    x = randn(shape)
    program = compiled(model, x, quantize="int8", calibration=[(x,), *((randn(shape),) for _ in range(7))])
    for got, want in zip(rushlight.load(program)(x), model(x), strict=True):
        assert decibels(got, want) > 28


@pytest.mark.parametrize(
    ("gains", "message"),
    [([2, 2], "2 gains for 'layer_norm', which has 64"), ([0] * 64, "must lie between 1")],
)
def test_gains_that_do_not_fit_are_refused(gains, message, tmp_path):
    model, shape = transformer_block()
    program = compiled(model, randn(shape), quantize=PLAIN, calibration=[(randn(shape),) for _ in range(8)])
    statistics = statistics_of(program, tmp_path)
    statistics["methods"]["forward"]["layer_norm"]["gains"] = gains
    with pytest.raises((InputError, rushlight.FormatError), match=message):
        from_statistics(model, randn(shape), statistics, tmp_path)


@pytest.mark.parametrize("depth", [64, 96, 1600])
def test_da8w8_rounds_with_feedback_where_it_is_calibrated(depth, monkeypatch):
    """The inputs are correlated, as a trained model's are, so one weight can make up for another."""
    layer, mixing = nn.Linear(depth, 70), randn(4, depth)
    x, *samples = randn(9, 256, 4) @ mixing
    with torch.no_grad():
        layer.weight[:, 5] *= 30
    program = compiled(layer, x, quantize="da8w8", calibration=samples)
    plain = compiled(layer, x, quantize=Quantization("da8w8", rounding="nearest"), calibration=samples)
    got = rushlight.load(program)(x)
    assert decibels(got, layer(x)) > decibels(rushlight.load(plain)(x), layer(x)) + 1
    assert b"safe_octets" in bytes(program) and b"safe_octets" not in bytes(plain)
    monkeypatch.setenv("RUSHLIGHT_ISA", "portable")
    assert decibels(rushlight.load(program)(x), got) > 100
