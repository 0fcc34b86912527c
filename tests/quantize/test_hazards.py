"""The rules that come before the guard, which is off here, and calibration that must not go wrong quietly."""

import copy

import pytest
import rushlight
import torch
from checks import Function, compiled, decibels, steps_of
from rushlight import InputError, Quantization
from simulation import converted
from torch import nn, rand, randn

RULES_ONLY = Quantization(least_cosine=0)
TARGETS = ["cpu", "tosa:TOSA-1.0+INT"]


def assigned(large, small):
    y = large.new_zeros(len(large), 16)
    y[:, :8] = large
    y[:, 8:] = small
    return y


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "join",
    [
        lambda large, small: torch.cat([large, small], 1),
        lambda large, small: torch.stack([large, small], 1).flatten(1) * 2,
        lambda large, small: torch.where(torch.arange(16) < 8, large.repeat(1, 2), small.repeat(1, 2)),
        assigned,
    ],
)
def test_very_different_parts_share_no_scale(join, target):
    model = Function(lambda m, x: join(m.a(x) * 500, m.b(x).sigmoid()), a=nn.Linear(8, 8), b=nn.Linear(8, 8))
    x, *samples = randn(5, 32, 8)
    program = compiled(model, x, target=target, quantize=RULES_ONLY, calibration=samples)
    assert decibels(rushlight.load(program)(x)[:, 8:], model(x)[:, 8:]) > 30
    assert "matmul" not in steps_of(program)


def with_a_twin(layer):
    twin = copy.deepcopy(layer)
    twin.weight.data += randn(twin.weight.shape) / 1000
    return twin


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "steep",
    [
        lambda m, x: (m.first(x) * 200).cos(),
        lambda m, x: (m.first(x) * 50) % 1,
        lambda m, x: (m.first(x).square() + 1e-6).log(),
        lambda m, x: (m.first(x).square() + 1e-3).rsqrt().clamp(max=30),
        lambda m, x: 0.1 / (m.first(x).abs() + 0.01),
        lambda m, x: (m.first(x) - m.twin(x)) * 500,
    ],
)
def test_nothing_is_rounded_on_its_way_into_a_steep_function(steep, target):
    first = nn.Linear(16, 16)
    model = Function(
        lambda m, x: m.last(steep(m, x)), first=first, twin=with_a_twin(first), last=nn.Linear(16, 16)
    )
    x, *samples = randn(9, 64, 16)
    program = compiled(model, x, target=target, quantize=RULES_ONLY, calibration=samples)
    assert decibels(rushlight.load(program)(x), model(x)) > 25
    assert "would magnify its rounding" in program.report and "int8  linear" in program.report


@pytest.mark.parametrize("target", TARGETS)
def test_outputs_in_their_own_units_keep_their_small_parts(target):
    units = {
        "std": torch.tensor([[50.0], [0.5], [2], [90]]),
        "mean": torch.tensor([[1013.0], [288], [5], [9]]),
    }
    model = Function(lambda m, x: m.layer(x).view(-1, 4, 6) * m.std + m.mean, layer=nn.Linear(8, 24), **units)
    x, *samples = randn(9, 32, 8)
    got = rushlight.load(compiled(model, x, target=target, quantize=RULES_ONLY, calibration=samples))(x)
    assert min(map(decibels, (got - model.mean).unbind(1), (model(x) - model.mean).unbind(1))) > 25


def test_an_index_beside_floats_stays_whole():
    def detect(m, x):
        y = m.layer(x)
        return torch.cat([y[:, :4] * 20, y[:, 4:].argmax(1, keepdim=True).float()], 1)

    x, *samples = randn(9, 32, 8)
    model = Function(detect, layer=nn.Linear(8, 24))
    classes = rushlight.load(compiled(model, x, quantize="int8", calibration=samples))(x)[:, 4]
    assert torch.equal(classes, classes.round())


def test_positions_may_go_beyond_those_of_calibration():
    def encode(m, x):
        angles = torch.arange(x.shape[0])[:, None] * torch.logspace(-2, 0, 16)
        return m.last(m.first(x) + angles.sin())

    model, long = Function(encode, first=nn.Linear(16, 16), last=nn.Linear(16, 16)), randn(64, 16)
    shapes, samples = [{0: torch.export.Dim("length", max=64)}], list(randn(30, 8, 16))
    program = compiled(model, samples[0], shapes=shapes, quantize="int8", calibration=samples)
    assert decibels(rushlight.load(program)(long), model(long)) > 20


def test_a_tame_range_is_no_hazard():
    model = Function(
        lambda m, x: m.last((m.first(x).sigmoid() + 1).log()), first=nn.Linear(16, 16), last=nn.Linear(16, 16)
    )
    x = randn(64, 16)
    assert "  float " not in compiled(model, x, quantize="int8", calibration=[x]).report


def test_an_exponential_is_not_cut_off_where_calibration_ended():
    model = Function(lambda m, x: m.layer(x).exp() * 3, layer=nn.Linear(16, 16))
    model.layer.weight.data *= 3
    x, *samples = randn(9, 64, 16)
    x[0] = model.layer.weight.detach()[0].sign() * 2
    assert model(x).max() > 5 * model(torch.cat(samples)).max()
    program = compiled(model, x, quantize="int8", calibration=samples)
    assert decibels(rushlight.load(program)(x), model(x)) > 30


def test_the_layers_before_an_exponential_keep_their_peaks():
    layers = nn.Sequential(nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU(), nn.Linear(16, 16))
    model = Function(lambda m, x: (20 * m.layers(x)).exp(), layers=layers)
    x, *samples = randn(9, 64, 16)
    x[0] *= 4
    program = compiled(model, x, quantize="int8", calibration=samples)
    assert decibels(rushlight.load(program)(x)[0], model(x)[0]) > 30


@pytest.mark.parametrize("layer", [lambda: nn.Linear(16, 16), lambda: nn.Conv1d(16, 16, 1)])
def test_nor_is_it_cut_off_before_a_layer(layer):
    model = Function(lambda m, x: m.layer(x.exp()), layer=layer())
    x, *samples = randn(9, 4, 16, 16)
    x[0, 0, 0] = 7
    program = compiled(model, x, quantize="int8", calibration=samples)
    assert decibels(rushlight.load(program)(x), model(x)) > 30


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("in_torchao", [False, True])
def test_a_rare_peak_keeps_its_height(target, in_torchao):
    model, samples = nn.Conv1d(1, 1, 1, bias=False).eval(), randn(20, 1, 1, 20_000)
    samples[11, 0, 0, 7] = 30
    if in_torchao:
        quantized = converted(model, rushlight.quantizer(target), [(x,) for x in samples])
        program = rushlight.compile(quantized, (samples[0],))
    else:
        program = compiled(model, samples[0], target=target, quantize=RULES_ONLY, calibration=list(samples))
    got, want = (net(samples[11])[0, 0, 7].item() for net in (rushlight.load(program), model))
    assert got == pytest.approx(want, rel=0.02)


@pytest.mark.parametrize(
    ("prepare", "x"),
    [
        (torch.clone, torch.zeros(4, 8)),
        (torch.clone, torch.full((4, 8), 0.5)),
        (torch.clone, torch.arange(4.0)[:, None].repeat(1, 8)),
        (lambda x: x / 255 - torch.arange(8), torch.zeros(4, 8, dtype=torch.uint8)),
    ],
)
def test_data_without_variation_is_refused(prepare, x):
    model = Function(lambda m, x, gain: m.layer(prepare(x)) * gain, layer=nn.Linear(8, 8))
    with pytest.raises(InputError, match="'args_0' has no variation in the calibration samples"):
        compiled(model, x, rand(1), quantize="int8", calibration=[(x, rand(1)) for _ in range(3)])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("use", "constant", "later"),
    [
        (lambda y, mask: y * mask, torch.ones(8, 8), torch.ones(8, 8).tril()),
        (lambda y, mask: (y + mask).softmax(1), torch.zeros(8, 8), torch.full((8, 8), -1e9).triu(1)),
        (lambda y, mask: (y + (1 - mask) * -1e4).softmax(1), torch.ones(8, 8).long(), torch.eye(8).long()),
    ],
)
def test_a_constant_mask_is_ordinary_and_still_masks(use, constant, later, target):
    model = Function(lambda m, x, mask: use(m.layer(x), mask), layer=nn.Linear(16, 8))
    x, *samples = randn(9, 8, 16)
    calibration = [(each, constant) for each in samples]
    program = compiled(model, x, constant, target=target, quantize="int8", calibration=calibration)
    assert "int8  linear" in program.report
    assert decibels(rushlight.load(program)(x, later), model(x, later)) > 25


def test_statistics_know_their_model_whatever_its_batch(tmp_path):
    ours, other = nn.Linear(8, 8), nn.Linear(8, 8)
    x, path = randn(4, 8), tmp_path / "ranges.json"
    compiled(ours, x, quantize="int8", calibration=[x]).save_statistics(path)
    program = compiled(ours, x[:2], quantize="int8", calibration=path)
    assert decibels(rushlight.load(program)(x[:2]), ours(x[:2])) > 30
    with pytest.raises(InputError, match="of another model"):
        compiled(other, x, quantize="int8", calibration=path)


@pytest.mark.parametrize("isa", ["", "generic"])
@pytest.mark.parametrize(
    ("format", "target"),
    [*((each, "cpu") for each in ("int8", "a16w8", "a8w4", "da8w8", "da8w6")), ("int8", TARGETS[1])],
)
def test_a_nan_never_looks_like_an_answer(format, target, isa, monkeypatch):
    model, x = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 8), nn.ReLU6()), randn(5, 32)
    program = compiled(model, x, target=target, quantize=format, calibration=[x])
    monkeypatch.setenv("RUSHLIGHT_ISA", isa)
    net = rushlight.load(program)
    x[2, 31] = torch.nan
    if format.startswith("da"):
        assert torch.equal(net(x).isnan(), model(x).isnan())
    else:
        with pytest.raises(InputError, match="NaN"):
            net(x)


def into_a_slice(m, x):
    y = m.first(x)
    y[:, 2:6] = m.second(x)[:, :4] * 4
    return m.last(y)


def through_a_transposed_view(m, x):
    y = m.first(x)
    y.t()[::2].mul_(-3)
    return m.last(y)


def behind_an_earlier_view(m, x):
    y = m.first(x)
    left, _ = y.view(-1, 2, 8).unbind(1)
    before = m.second(y)
    y += before
    return m.last(left.flatten(1).repeat(1, 2)) + before


def under_autocast(m, x):
    y, z = m.first(x), m.second(x)
    with torch.autocast("cpu", enabled=False):
        y[:, :8] = z[:, 8:] * 4
    return m.last(y)


def into_the_input(m, x):
    x[:, 0] = 2
    return m.first(x)


def into_a_buffer(m, x):
    m.state[:, :4] = m.first(x)[:, :4]
    return m.last(m.state)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "body",
    [
        into_a_slice,
        through_a_transposed_view,
        behind_an_earlier_view,
        under_autocast,
        into_the_input,
        into_a_buffer,
    ],
)
def test_torchao_keeps_every_write(body, target):
    layers = {name: nn.Linear(16, 16) for name in ("first", "second", "last")}
    model = Function(body, state=torch.zeros(32, 16), **layers).requires_grad_(False)
    eager, (x, *samples) = copy.deepcopy(model), randn(9, 32, 16)
    quantized = converted(model, rushlight.quantizer(target), [(each.clone(),) for each in (x, *samples)])
    program = rushlight.compile(quantized, (x.clone(),))
    ours, theirs = x.clone(), x.clone()
    assert decibels(rushlight.load(program)(ours), eager(theirs)) > 25 and torch.equal(ours, theirs)
    assert "matmul" not in steps_of(program)
