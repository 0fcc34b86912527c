"""The general fusion and the choice of layouts: which steps are left, and that results equal PyTorch's."""

import functools
import random

import pytest
import rushlight
import torch
import torch.nn.functional as F
from checks import Function, assert_matches, check, compiled, decibels, steps_of
from torch import inf, nan, nn, randn
from torch.export import Dim


def checked_steps(model, *args, **options):
    check(model, *args, **options)
    return steps_of(compiled(model, *args, shapes=options.get("shapes")))


def assert_fits(function, *args):
    net = rushlight.load(compiled(function, *args), threads=1, memory_limit=4 << 20)
    assert_matches(net(*args), function(*args))


def channels_last(function):
    return lambda m, x: function(m, x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


def test_functions_that_branch_and_join_are_one_step():
    def tangle(x, y, scale, is_kept):
        z = x.tanh() * scale
        return torch.where((z > y) & is_kept | (y == 0), z * z - 1, 3 - y.T.exp().T) / 7

    x = randn(37, 50)
    x[0, :3] = torch.tensor([nan, inf, -0.0])
    assert checked_steps(tangle, x, randn(50, 37).T, randn(37, 1), randn(50) > 0) == {"elementwise_run": 1}


def test_a_fused_result_is_rounded_to_each_type_on_its_way():
    def narrow(x, n):
        return (
            (x * 3).half().float() / 3,
            ((x * 90).to(torch.uint8) + 200) // 2,
            (n * 2**40 + 1) % 7 + n,
            (x > 0) + (x > 1),
        )

    check(narrow, torch.rand(300) * 2, torch.arange(300) + 2**20, tolerance=0)


@pytest.mark.parametrize("seed", range(6))
def test_operands_in_any_layout(seed):
    draw = random.Random(seed)
    shape = [draw.choice([1, 2, 3, 5, 17, 40]) for _ in range(4)]

    def stored(dtype):
        order = draw.sample(range(4), 4)
        sizes = [size if draw.random() < 0.8 else 1 for size in shape]
        return (randn([2 * sizes[axis] for axis in order]) * 20).to(dtype), order, draw.choice([1, 2])

    def shown(x, order, step):
        return x[tuple(slice(0, size // 2 * step, step) for size in x.shape)].permute(
            [order.index(axis) for axis in range(4)]
        )

    operands = [
        stored(dtype) for dtype in (torch.float32, torch.float32, torch.int8, torch.float16, torch.float64)
    ]

    def combine(*given):
        views = [shown(x, *operand[1:]) for x, operand in zip(given, operands, strict=True)]
        return (views[0] - views[1]).abs() * views[2], *(view.expand(shape).flatten() for view in views)

    check(combine, *(operand[0] for operand in operands))


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(20, 20, 3, 1, 1),
        nn.Conv2d(20, 20, 1),
        nn.Conv2d(20, 20, 3, 1, 1, groups=20),
        nn.Conv2d(20, 20, 3, 1, 2, 2, 5),
    ],
)
def test_any_functions_end_an_epilogue(layer):
    block = channels_last(lambda m, x: F.mish(m.act(m.layer(x))) * m.scale + x)
    model = Function(block, layer=layer, act=nn.PReLU(20), scale=randn(20, 1, 1))
    assert checked_steps(model, randn(2, 24, 23, 20)) == {"conv": 1}


def test_a_gated_linear_unit_is_its_two_products():
    model = Function(lambda m, x: F.silu(m.gate(x)) * m.up(x), gate=nn.Linear(8, 70), up=nn.Linear(8, 70))
    assert checked_steps(model, randn(2, 9, 8)) == {"matmul": 2}


def test_a_broadcast_that_is_only_reduced_takes_no_memory():
    assert_fits(lambda x, y: torch.cdist(x, y, p=1), *randn(2, 300, 70))
    assert_fits(torch.isin, *torch.randint(5000, (2, 3000)))
    assert_fits(lambda x, levels: (x[:, None] - levels).abs().argmin(1), randn(3000), randn(700))
    assert_fits(lambda x, y: (x[:, None] * y).cos().mean(), randn(3000), randn(700))


@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (1, 2)])
def test_fused_reductions_along_any_axes(axes):
    def reductions(x, y):
        return (x * y).sum(axes), (x - y).amax(axes), (x + y).mean(axes), (x > y).sum(axes), x.argmax(axes[0])

    x = randn(19, 17, 2100).round()
    x[3, 4, 5:7] = x[3:5, 6, 7] = nan
    check(reductions, x, randn(17, 1))


ATTENTIONS = {
    "masked": lambda s, hidden, bias: s.masked_fill(hidden, -inf),
    "biased": lambda s, hidden, bias: s / 3 + bias + hidden * -1e4,
    "by key": lambda s, hidden, bias: s + bias[0, 0],
    "capped": lambda s, hidden, bias: torch.where(hidden, -1e9, (s / 5).tanh() * 5),
    "windowed": lambda s, hidden, bias: (s.unflatten(0, (2, 2)) + hidden[:2]).flatten(0, 1) + bias,
}


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_however_it_is_written(name, decomposed):
    module = Function(lambda q, k, v, hidden, bias: ATTENTIONS[name](q @ k.mT, hidden, bias).softmax(-1) @ v)
    hidden = randn(4, 1, 9, 800) > 0
    hidden[1, 0, 2] = True
    args = randn(4, 3, 9, 8), randn(4, 3, 800, 8), randn(4, 3, 800, 5), hidden, randn(3, 9, 800)
    exported = torch.export.export(module, args)
    program = rushlight.compile(exported.run_decompositions() if decomposed else exported)
    assert "softmax" not in steps_of(program)
    assert_matches(rushlight.load(program)(*args), module(*args))


def test_attention_with_a_padding_mask_takes_memory_by_its_length():
    def attend(q, k, v, is_padding):
        return (q @ k.mT).masked_fill(is_padding, -inf).softmax(-1) @ v

    assert_fits(attend, *randn(3, 2, 1500, 8), torch.arange(1500) > 1400)


@pytest.mark.parametrize("norm", [nn.GroupNorm(4, 24), nn.InstanceNorm2d(24, affine=True)])
def test_a_group_norm_copies_nothing(norm):
    model = Function(channels_last(lambda m, x: F.silu(m.norm(x))), norm=norm)
    assert checked_steps(model, randn(2, 30, 31, 24) + 0.5) == {"group_moments": 1, "elementwise_run": 1}


def test_an_instance_norm_of_a_long_signal_copies_nothing():
    model = Function(lambda m, x: m.norm(x.mT).mT, norm=nn.InstanceNorm1d(20, affine=True))
    assert checked_steps(model, randn(2, 5000, 20)) == {"group_moments": 1, "elementwise_run": 1}
    assert "norm" in checked_steps(model, randn(2, 50, 20))


def test_a_group_far_from_zero_keeps_its_digits():
    x = randn(1, 4, 90, 90) + 1e4
    got = rushlight.load(compiled(nn.GroupNorm(2, 4), x, verify=False))(x)
    assert_matches(got, F.group_norm(x.double(), 2).float(), 2e-4)
    check(nn.GroupNorm(2, 4), torch.zeros(1, 4, 9, 9), then=[(torch.full((1, 4, 9, 9), nan),)])


def test_a_norm_that_is_written_out_along_the_channels():
    def norm(m, x):
        centered = x - x.mean(1, keepdim=True)
        return m.weight * (centered / (centered.pow(2).mean(1, keepdim=True) + 1e-6).sqrt()) + m.bias

    assert checked_steps(Function(norm, weight=randn(6, 1, 1), bias=randn(6, 1, 1)), randn(2, 6, 6, 7)) == {
        "norm": 1
    }


def test_a_shuffle_is_one_copy_straight_to_its_place():
    def shuffles(m, x):
        y = m.a(F.pixel_shuffle(x, 2))
        return m.b(torch.cat([y, m.up(x)], 1))

    layers = {"a": nn.Conv2d(3, 5, 1), "b": nn.Conv2d(9, 4, 1), "up": nn.ConvTranspose2d(12, 4, 2, 2)}
    assert checked_steps(Function(channels_last(shuffles), **layers), randn(2, 5, 6, 12)) == {
        "conv": 3,
        "copy": 2,
    }


def test_a_residual_is_read_from_a_concatenation():
    def block(m, x):
        y = m.a(x)
        return torch.cat([y, m.b(y) + y], 1)

    model = Function(channels_last(block), a=nn.Conv2d(3, 6, 1), b=nn.Conv2d(6, 6, 3, 1, 1))
    assert checked_steps(model, randn(2, 5, 6, 3)) == {"conv": 2}


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_a_projection_goes_before_upsampling(mode):
    def neck(m, x, y):
        return m.joined(torch.cat([F.interpolate(x, scale_factor=2, mode=mode), y], 1)).relu(), m.alone(
            F.interpolate(x, (9, 11), mode=mode)
        )

    model = Function(neck, joined=nn.Conv2d(43, 8, 1), alone=nn.Conv2d(40, 8, 1))
    args = randn(2, 40, 4, 5), randn(2, 3, 8, 10)
    check(model, *args)
    steps = rushlight.profile(compiled(model, *args), args, seconds=0)["steps"]
    assert sum(step["multiply_adds"] for step in steps) == 2 * 8 * (2 * 40 * 20 + 3 * 80)


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(4, 5, 3, 1, (7, 3), (7, 3)),
        nn.Conv2d(4, 4, (5, 4), 2, 9, 4, 4),
        nn.Conv2d(4, 5, 2, 1, 9, 15),
    ],
)
def test_taps_that_see_only_padding_are_dropped(layer):
    x = randn(1, 4, 6, 5)
    check(layer, x)
    check(layer, x, quantize="int8", calibration=[(x,)], tolerance=0.05)


def test_a_batch_norm_folds_where_sizes_vary():
    model = Function(
        channels_last(lambda m, x: m.norm(m.conv(x)).relu()), conv=nn.Conv2d(3, 4, 3), norm=nn.BatchNorm2d(4)
    )
    program = compiled(model, randn(1, 6, 6, 3), shapes=[{1: Dim("height", min=4, max=9)}])
    assert steps_of(program) == {"conv": 1} and b"stages" not in bytes(program)


def test_an_integer_layer_looks_its_activation_up():
    model, x = nn.Sequential(nn.Conv2d(4, 70, 3), nn.SiLU(), nn.Conv2d(70, 4, 1)), randn(1, 4, 9, 9)
    program = compiled(model, x, quantize="int8", calibration=[(x,)])
    assert "look_up" not in steps_of(program) and steps_of(program)["integer_conv"] == 2
    assert decibels(rushlight.load(program)(x), model(x)) > 25


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_a_recurrent_layer_is_one_step(kind):
    model = Function(lambda m, x: m.layer(x), layer=kind(7, 40, 2, bidirectional=True))
    shapes = [{0: Dim("time", min=1, max=30), 1: Dim("batch", min=1, max=4)}]
    assert checked_steps(model, randn(5, 3, 7))["recurrence"] == 4
    check(model, randn(5, 3, 7), shapes=[{1: shapes[0][1]}], then=[(randn(5, 1, 7),)])

    x = randn(12, 2, 7)
    program = compiled(model, x, quantize="da8w8")
    assert steps_of(program)["integer_matmul"] == 8 and "matmul" not in steps_of(program)
    assert decibels(rushlight.load(program)(x)[0], model(x)[0]) > 35


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("border", ["zeros", "border", "reflection"])
def test_grid_sampling_is_one_step(mode, border):
    def warp(x, grid):
        return tuple(
            F.grid_sample(image, grid, mode, border, corners).permute(0, 2, 3, 1)
            for image, corners in ((x, True), (x.permute(0, 3, 1, 2), False))
        )

    grid = randn(2, 9, 20, 2)
    grid[0, 0, :3] = torch.tensor([[-1, 1], [0, 0], [50, -50]])
    assert checked_steps(warp, randn(2, 5, 6, 7), grid) == {"grid_sample": 2}


def test_grid_sampling_of_a_long_signal_and_at_nan():
    grid = torch.tensor([-1, -0.9999, 0.3, 0.99, 1, nan]).view(1, 1, -1, 1).repeat(1, 1, 1, 2)
    for mode in ("nearest", "bilinear"):
        sample = functools.partial(F.grid_sample, mode=mode, padding_mode="border", align_corners=True)
        check(sample, randn(1, 1, 1, 9_000_000), grid)


def test_a_mask_of_zeros_beside_other_operands():
    def attend(m, q, k, v, is_hidden):
        return (q @ k.mT / 2 + m.zeros).masked_fill(is_hidden, -1e9).softmax(-1) @ v

    model = Function(attend, zeros=torch.zeros(6, 6))
    assert checked_steps(model, *randn(3, 2, 6, 4), randn(6, 6) > 0.5) == {"attention": 1}


def test_mish_at_every_size():
    x = torch.cat([torch.linspace(-110, 110, 2001), torch.tensor([nan, inf, -inf, 0])])
    result = torch.as_tensor(rushlight.load(compiled(F.mish, x))(x))
    torch.testing.assert_close(result, F.mish(x), rtol=2e-6, atol=1e-35, equal_nan=True)
