"""The accuracy guard: what it measures, what it widens and what it refuses."""

import copy

import pytest
import rushlight
import torch
from checks import Function, compiled, decibels, steps_of
from random_models import RandomModel
from rushlight import InputError, Quantization, UnsupportedError
from slices import sliced
from torch import nn, randn

FLOOR_DB = 20
PLAIN = Quantization(least_cosine=0)
ONLY_8_BITS = "tosa:TOSA-1.0+INT"


def cosine(got, want):
    return float(torch.cosine_similarity(got.flatten(), want.detach().flatten(), 0))


def with_an_outlier(factor=100_000, width=32):
    """One channel between layers 4 and 5 is wider than gains can mend, and counts for no more."""
    model = nn.Sequential(*(nn.Linear(width, width, bias=False) for _ in range(8)))
    model.eval().requires_grad_(False)
    model[4].weight[0] *= factor
    model[5].weight[:, 0] /= factor
    return model


def batches(*shape, count=4):
    return [(randn(shape),) for _ in range(count)]


def test_by_default_it_widens_only_what_harms_and_says_what_that_costs():
    model, samples, x = with_an_outlier(), batches(16, 32), randn(16, 32)
    plain, mixed = (
        compiled(model, x, quantize=quantize, calibration=iter(samples)) for quantize in (PLAIN, "int8")
    )
    assert decibels(rushlight.load(plain)(x), model(x)) < 5 and not plain.overrides
    assert decibels(rushlight.load(mixed)(x), model(x)) > FLOOR_DB
    assert mixed.overrides == {"5": "float"} and steps_of(mixed)["integer_matmul"] == 7
    assert "--override '5' float" in mixed.report
    assert "about 3072 bytes more weights, and of the layers' products 12.5% in float" in mixed.report


@pytest.mark.parametrize(
    ("target", "least_cosine", "formats"),
    [
        ("cpu", None, {"float"}),
        (ONLY_8_BITS, 0.99, {"float"}),
        ([ONLY_8_BITS, "cpu"], None, {"float"}),
        (ONLY_8_BITS + "+FP", None, {"float"}),
    ],
)
def test_the_overrides_give_the_same_file(target, least_cosine, formats):
    model, samples = with_an_outlier(), batches(16, 32)
    (x,) = samples[0]
    mixed = compiled(
        model, x, target=target, quantize=Quantization(least_cosine=least_cosine), calibration=samples
    )
    assert cosine(rushlight.load(mixed)(x), model(x)) > 0.99
    assert "5" in mixed.overrides and set(mixed.overrides) <= {"4", "5"}
    assert set(mixed.overrides.values()) == formats
    pinned = Quantization(overrides=mixed.overrides)
    assert bytes(compiled(model, x, target=target, quantize=pinned, calibration=samples)) == bytes(mixed)


def test_a_target_with_nothing_wider_refuses_and_names_the_layers():
    with pytest.raises(UnsupportedError, match=r"nothing wide enough for '4', '5'.*\n  overrides="):
        compiled(
            with_an_outlier(), randn(16, 32), target=ONLY_8_BITS, quantize="int8", calibration=batches(16, 32)
        )


def test_a_target_with_16_bits_uses_them_for_all_that_lies_between():
    layers = [nn.Conv2d(4, 8, 1), nn.ReLU(), nn.Flatten(2), nn.Conv1d(8, 4, 1)]
    model, x = nn.Sequential(*layers).eval().requires_grad_(False), randn(1, 4, 8, 8)
    # A channel that nothing reads takes all the levels.
    model[0].bias[0], model[3].weight[:, 0] = 300, 0
    program = compiled(
        model, x, target=ONLY_8_BITS + "+int16", quantize="int8", calibration=batches(1, 4, 8, 8)
    )
    assert set(program.overrides.values()) == {"a16w8"} and len(program.partitions) == 1
    assert decibels(rushlight.load(program)(x), model(x)) > FLOOR_DB


def test_rows_of_different_sizes_get_a_scale_each_and_not_float():
    model = Function(lambda m, x: nn.functional.normalize(m.layer(x)), layer=nn.Linear(32, 32, bias=False))
    x, *samples = randn(5, 16, 32) * torch.logspace(-3, 0, 16)[:, None]
    program = compiled(model, x, quantize="int8", calibration=samples)
    assert decibels(rushlight.load(program)(x), model(x)) > 30


def test_a_choice_that_only_just_passes_is_not_taken():
    model, x = with_an_outlier(), randn(16, 32)

    def error_when_allowed(error):
        program = compiled(model, x, quantize=Quantization(least_cosine=1 - error), calibration=[(x,)])
        return 1 - cosine(rushlight.load(program)(x), model(x))

    allowed = 1.1 * error_when_allowed(0.01)
    assert error_when_allowed(allowed) <= 0.8 * allowed


def test_the_users_overrides_stand():
    model, x = with_an_outlier(), randn(16, 32)
    program = compiled(model, x, quantize=Quantization(overrides={"5": "int8"}), calibration=[(x,)])
    assert not program.overrides and "the cosine is 0.0000" in program.report
    for quantization, message in [
        (Quantization(least_cosine=0.99, overrides={"5": "int8"}), "the cosine is only"),
        (Quantization(least_cosine=99), "between 0 and 1"),
    ]:
        with pytest.raises(InputError, match=message):
            compiled(model, x, quantize=quantization, calibration=[(x,)])


@pytest.mark.parametrize("format", ["a8w4", "a16w4", "da8w4"])
def test_four_bits_are_measured_and_kept(format):
    model, x = with_an_outlier(1), randn(16, 32)
    program = compiled(model, x, quantize=format, calibration=[(x,)])
    assert decibels(rushlight.load(program)(x), model(x)) < FLOOR_DB
    assert "with no layer kept wider" in program.report


def test_a_small_part_from_its_own_producer_is_judged_apart():
    harmed = with_an_outlier()
    harmed[7].weight *= 0.1 / harmed(randn(64, 32)).std()
    model = Function(
        lambda m, x: torch.stack([m.large(x), m.small(x)], -1).flatten(1),
        large=nn.Linear(32, 32),
        small=harmed,
    )
    x = randn(16, 32)
    program = compiled(model, x, quantize="int8", calibration=batches(16, 32))
    assert decibels(rushlight.load(program)(x)[:, 1::2], harmed(x)) > FLOOR_DB


@pytest.mark.parametrize("scales", [torch.tensor([500.0, 500, 500, 1]), torch.logspace(-3, 2, 12)])
def test_small_channels_of_one_layer_are_judged_apart(scales):
    head = nn.Conv2d(8, len(scales), 1).requires_grad_(False)
    head.weight *= scales[:, None, None, None]
    head.bias *= scales
    model, x = Function(lambda m, x: m.head(x).flatten(2).mT, head=head), randn(1, 8, 8, 8)
    got = rushlight.load(compiled(model, x, quantize="int8", calibration=batches(1, 8, 8, 8)))(x)
    assert min(map(decibels, got.unbind(-1), model(x).unbind(-1))) > FLOOR_DB


@pytest.mark.parametrize("ending", [torch.clone, lambda y: y.softmax(1)])
@pytest.mark.parametrize("count", [1, 32])
def test_class_logits_are_one_part(ending, count):
    """The samples are much alike, so some logits stay near zero."""
    model = Function(lambda m, x: ending(m.head(x)), head=nn.Linear(64, 1000))
    base = randn(1, 64)
    samples = [base + randn(1, 64) / 50 for _ in range(count)]
    assert not compiled(model, base, quantize="int8", calibration=samples).overrides


def test_an_offset_does_not_hide_the_error():
    model = Function(lambda m, x: m.layer(x) + 1000, layer=nn.Linear(16, 8))
    x = randn(16, 16)
    got = rushlight.load(compiled(model, x, quantize="int8", calibration=batches(16, 16)))(x)
    assert decibels(got - 1000, model(x) - 1000) > FLOOR_DB


def test_one_late_sample_that_comes_out_wrong_is_enough():
    model = Function(lambda m, x: m.layer(x), layer=nn.Linear(16, 8, bias=False))
    samples = [*(randn(8, 16) for _ in range(100)), 300 * randn(8, 16)]
    program = compiled(model, samples[0], quantize="int8", calibration=samples)
    assert program.overrides == {"layer": "da8w8"}
    assert min(decibels(rushlight.load(program)(x), model(x)) for x in samples) > 30


@pytest.mark.parametrize(
    "choose", [lambda y: y.argmax(1), lambda y: y > 0, lambda y: y.topk(3)[1], lambda y: y[y[:, 0] > 0] > 0]
)
def test_the_floats_before_a_choice_are_judged(choose):
    model = Function(lambda m, x: choose(m.layers(x)), layers=with_an_outlier())
    program = compiled(model, randn(16, 32), quantize="int8", calibration=batches(16, 32))
    assert program.overrides == {"layers.5": "float"} and "what output0 is chosen from" in program.report


@pytest.mark.parametrize("target", ["cpu", ONLY_8_BITS])
def test_a_threshold_that_falls_the_other_way_is_no_fault(target):
    model = Function(
        lambda m, x: torch.where((y := m.layer(x).sigmoid()) > 0.5, y, 0), layer=nn.Linear(32, 32)
    )
    program = compiled(model, randn(16, 32), target=target, quantize="int8", calibration=batches(16, 32))
    assert not program.overrides


@pytest.mark.parametrize("hidden", [-1e4, -1e9])
def test_a_mask_does_not_hide_the_error(hidden):
    model = Function(lambda m, x, mask: m.layers(x) + mask * hidden, layers=with_an_outlier())
    x, mask = randn(16, 32), torch.ones(16, 32).triu(9)
    samples = [(each, mask) for (each,) in batches(16, 32)]
    got = rushlight.load(compiled(model, x, mask, quantize="int8", calibration=samples))(x, mask)
    assert decibels(got[mask == 0], model(x, mask)[mask == 0]) > FLOOR_DB


def test_state_is_judged_over_a_sequence():
    def step(m, x):
        return m.state.copy_(m.layers(x + m.state).tanh()) * 1

    model = Function(step, layers=with_an_outlier(), state=torch.zeros(16, 32))
    eager, samples = copy.deepcopy(model), batches(16, 32)
    net = rushlight.load(compiled(model, *samples[0], quantize="int8", calibration=samples))
    assert min(decibels(net(x), eager(x)) for (x,) in samples) > FLOOR_DB


def test_a_dynamic_format_is_guarded_on_the_examples_or_on_noise(tmp_path):
    model, x = with_an_outlier(width=256), randn(16, 256)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    for program in (
        compiled(model, x, quantize="da8w8"),
        rushlight.compile(tmp_path / "model.pt2", quantize="da8w8"),
    ):
        assert set(program.overrides) == {"5"} and "without calibration samples" in program.report
        assert decibels(rushlight.load(program)(x), model(x)) > FLOOR_DB


def test_examples_of_zeros_or_nan_stop_nothing():
    for x in (torch.zeros(16, 32), torch.full((16, 32), torch.nan)):
        assert not compiled(with_an_outlier(), x, quantize="da8w8").overrides


def test_an_overflow_is_refused_even_in_four_bits():
    layer = nn.Linear(32, 1, bias=False).requires_grad_(False)
    x = randn(1, 32)
    # In float this is just under the limit on both sides.
    y = layer(x)
    model = Function(lambda m, x: (1e-5 - (m.layer(x) - y).abs()).sqrt(), layer=layer)
    with pytest.raises(InputError, match="gives NaN or an overflow"):
        compiled(model, x, quantize="da8w4")


def test_an_integer_output_that_one_scale_cannot_hold_is_refused():
    model = Function(lambda m, x: torch.cat([m.a(x) * 640, m.b(x)], 1), a=nn.Linear(8, 4), b=nn.Linear(8, 4))
    with pytest.raises(InputError, match=r"what 'linear_1' gives to output0.*quantized_io"):
        compiled(model, randn(16, 8), quantize="int8", calibration=batches(16, 8), quantized_io=True)


def test_statistics_keep_what_the_guard_chose(tmp_path):
    model, x, path = with_an_outlier(), randn(16, 32), tmp_path / "ranges.json"
    guarded = compiled(model, x, quantize="int8", calibration=batches(16, 32))
    guarded.save_statistics(path)
    assert bytes(compiled(model, torch.zeros(16, 32), quantize="int8", calibration=path)) == bytes(guarded)
    own = compiled(model, x, quantize=Quantization(overrides={"Linear": "da8w8"}), calibration=path)
    assert "matmul" not in steps_of(own)
    with pytest.raises(InputError, match="with some layers wider, which says nothing of"):
        compiled(model, x, target=ONLY_8_BITS, quantize="int8", calibration=path)


@pytest.mark.parametrize("seed", sliced(range(300), *range(12)))
def test_a_random_model_is_right_on_fresh_inputs(seed):
    model = RandomModel(seed)
    samples, fresh = ([model.sample() for _ in range(8)] for _ in range(2))
    net = rushlight.load(compiled(model, samples[0], quantize="int8", calibration=samples))
    got, want = (torch.cat([each(x) for x in fresh]).split(model.widths, 1) for each in (net, model))
    for ours, theirs in zip(got, want, strict=True):
        assert torch.equal(ours, theirs) or decibels(ours, theirs) >= FLOOR_DB - 6
