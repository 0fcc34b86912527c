"""Outliers, infinities, odd strides and unused calls behave as in PyTorch."""

import itertools

import pytest
import rushlight
import torch
import torch.nn.functional as F
from checks import Function, assert_matches, check, compiled, steps_of
from torch import nn, randn

NO_DATA = [-9999, 1e9, -3.4e38, torch.inf, torch.nan]


def assert_stays_local(model, x, places):
    """The outputs that no outlier reaches in exact arithmetic are as they were without any."""
    net = rushlight.load(compiled(model, x), threads=2)
    with torch.no_grad():
        clean, exact = model(x), nn.Sequential(model).double()
        is_apart = exact(x.double().masked_fill(places, 1e30)) == exact(x.double().masked_fill(places, -1e30))
        model.float()
    assert 0.1 < is_apart.float().mean() < 1
    for value in NO_DATA:
        assert_matches(net(x.masked_fill(places, value))[is_apart], clean[is_apart], 2e-5)
    return net


def scattered(x):
    """Lone elements, one at each corner, and a lake in all channels."""
    places = torch.rand(x.shape) < 0.01 / x.shape[1]
    places[:, 0, :: x.shape[2] - 1, :: x.shape[3] - 1] = True
    places[:, :, 5:16, 3:-6] = True
    return places


@pytest.mark.parametrize("isa", ["", "portable"])
@pytest.mark.parametrize(("size", "padding"), [((32, 44), 1), ((29, 30), 1), ((31, 27), 0)])
def test_no_data_stays_in_its_windows_with_winograds_method(monkeypatch, isa, size, padding):
    monkeypatch.setenv("RUSHLIGHT_ISA", isa)
    layer, x = nn.Conv2d(72, 80, 3, padding=padding), randn(2, 72, *size)
    net = assert_stays_local(layer, x, scattered(x))
    x[scattered(x)] = -9999
    assert_matches(net(x), layer(x), 2e-5)


def test_silence_beside_a_signal_stays_exact():
    layer, x = nn.Conv2d(64, 64, 3, padding=1, bias=False), randn(1, 64, 32, 32)
    x[..., 14:] = 0
    assert not rushlight.load(compiled(layer, x))(x)[..., 15:].any()


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv2d(3, 32, 7, 2, 3),
        lambda: nn.Sequential(
            nn.Conv2d(3, 40, 1), nn.Conv2d(40, 40, 3, 1, 1, groups=40), nn.Conv2d(40, 8, 1)
        ),
        lambda: nn.ConvTranspose2d(3, 20, 3, 2, 1, 1),
        lambda: nn.ConvTranspose2d(3, 6, (5, 2), (4, 3), groups=3),
        lambda: nn.ConvTranspose2d(3, 4, 3, (2, 3), dilation=2),
        lambda: nn.AvgPool2d(3, 2, 1),
        lambda: Function(lambda x: F.interpolate(x, (11, 13), mode="bilinear", antialias=True)),
    ],
)
def test_no_data_stays_in_its_windows_in_other_layers(make):
    x = randn(1, 3, 40, 36)
    assert_stays_local(make(), x, scattered(x))


def test_transposed_convolutions_whose_phases_have_unequal_taps():
    layers = nn.ModuleList(
        nn.ConvTranspose1d(4, 6, size, stride, size // 3, stride - 1, groups, bias, dilation)
        for size, stride, dilation, (groups, bias) in itertools.product(
            (1, 3, 7), (2, 4), (1, 2, 3), ((1, True), (2, False))
        )
    )
    x = randn(2, 4, 6)
    spoiled = x.clone()
    spoiled[0, 0, 2] = torch.inf
    model = Function(lambda m, x: [layer(x).tanh() for layer in m.layers], layers=layers)
    net = check(model, x)
    assert_matches(net(spoiled), [y.float() for y in model.double()(spoiled.double())])


def test_each_phase_takes_the_activation():
    layers = nn.Sequential(nn.ConvTranspose3d(4, 16, 3, 2, 1, 1), nn.ReLU())
    check(layers, randn(1, 4, 3, 4, 5))
    assert set(steps_of(compiled(layers, randn(1, 4, 3, 4, 5)))) == {"conv", "copy"}


@pytest.mark.parametrize("scale", [torch.inf, -3e38, torch.nan])
def test_a_scale_that_would_overflow_the_weights_is_not_folded(scale):
    def scaled(m, x):
        return m.conv(x) * m.scales, m.linear(x) * scale, m.linear(x * 1e-6) / 1e-39

    scales = torch.tensor([2, scale, 0.5]).view(3, 1)
    model = Function(scaled, conv=nn.Conv1d(4, 3, 3), linear=nn.Linear(5, 2, bias=False), scales=scales)
    model.linear.weight.data *= 10
    check(model, randn(1, 4, 5) / 100)


def through_reshape(x):
    y = x * 2
    y.reshape(-1).add_(1)
    return y


def through_contiguous(x):
    y = x * 2
    y.contiguous().add_(1)
    return y


@pytest.mark.parametrize("function", [lambda x: x.as_strided([2], [2]), through_reshape, through_contiguous])
def test_other_strides_are_refused_where_they_would_change_the_results(function):
    x = randn(3, 3)
    net = check(function, x)
    with pytest.raises(rushlight.InputError, match="strides of 'args_0', which must be contiguous"):
        net(x.T)


def test_an_exported_program_knows_the_strides_that_it_needs():
    x = randn(3, 4).T
    net = rushlight.load(rushlight.compile(torch.export.export(Function(through_reshape), (x,))))
    assert_matches(net(x), through_reshape(x))
    with pytest.raises(rushlight.InputError, match=r"order \[1, 0\]"):
        net(x.contiguous())


def test_any_strides_serve_where_a_write_cannot_be_seen_twice():
    def writes(m, x):
        y = m.linear(x)
        y.reshape(-1).add_(1)
        return (x * 2).flatten().relu_(), y.as_strided([2], [3])

    check(Function(writes, linear=nn.Linear(3, 3)), randn(3, 3), then=[(randn(3, 3).T,)])


@pytest.mark.parametrize(
    ("unused", "bad", "message"),
    [
        (lambda x, i: x[i], -4, "out of range"),
        (lambda x, i: F.embedding(i, x[:, None]).exp(), -1, "out of range"),
        (lambda x, i: x.scatter(0, i, 1.0), 3, "out of range"),
        (lambda x, i: 7 % i, 0, "division by zero"),
    ],
)
def test_an_unused_call_still_fails_on_bad_data(unused, bad, message):
    net = check(lambda x, i: (unused(x, i), x + 1)[1], randn(3), torch.tensor([2]))
    with pytest.raises(rushlight.InputError, match=message):
        net(randn(3), torch.tensor([bad]))
