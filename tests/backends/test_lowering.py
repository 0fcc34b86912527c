"""Each lowering is valid for Arm's reference model, predictable, and agrees with the CPU."""

import random

import pytest
import rushlight
import torch
import torch.nn.functional as F
from checks import Function, assert_matches, steps_of
from slices import sliced
from torch import nn, randn

INTEGERS = "tosa:TOSA-1.0+INT+int16+int4"
SEEDS = sliced(range(9), 0)
between = random.randint


def convolutions():
    for axes, groups, inputs, outputs in [
        (2, 1, 3, 8),
        (2, 1, 1, 5),
        (2, 6, 1, 1),
        (2, 3, 1, 2),
        (2, 2, 4, 3),
        (1, 1, 5, 4),
        (1, 4, 1, 1),
        (3, 1, 2, 3),
        (3, 2, 1, 1),
    ]:
        size, stride, dilation = ([between(1, most) for _ in range(axes)] for most in (4, 3, 2))
        padding = [between(0, taps // 2) for taps in size]
        conv = getattr(nn, f"Conv{axes}d")(
            groups * inputs, groups * outputs, size, stride, padding, dilation, groups, random.random() < 0.7
        )
        activation = random.choice([nn.Identity(), nn.ReLU(), nn.Hardtanh(0, 0.5)])
        yield (
            nn.Sequential(conv, activation),
            (between(1, 2), groups * inputs, *(between(7, 11) for _ in size)),
        )
    yield nn.Conv2d(2, 3, (4, 2), padding="same"), (1, 2, 7, 6)


def transposed_convolutions():
    for axes, groups, dilation in [(2, 1, 1), (2, 1, 1), (1, 1, 1), (2, 2, 1), (2, 1, 2), (3, 1, 1)]:
        size, stride = between(1, 4), between(1, 3)
        layer = getattr(nn, f"ConvTranspose{axes}d")(
            2 * groups, 3 * groups, size, stride, size // 3, stride // 2, groups, True, dilation
        )
        yield layer, (1, 2 * groups, *(between(3, 5) for _ in range(axes)))


def products():
    rows, depth, columns = between(1, 20), between(1, 70), between(1, 20)
    for batch in [(), (rows,), (2, 3, 4)]:
        yield nn.Linear(depth, columns), (*batch, depth)
    yield torch.matmul, (2, 3, rows, depth), (2, 3, depth, columns)
    yield torch.matmul, (2, rows, depth), (depth, columns)
    yield torch.matmul, (2, 1, rows, depth), (3, depth, columns)
    yield Function(lambda m, x: m.left @ x, left=randn(2, rows, depth)), (2, depth, columns)
    yield lambda a, b: torch.einsum("bik,bjk->bji", a, b), (2, rows, depth), (2, columns, depth)


def pooling():
    shape = (between(1, 2), between(1, 9), between(5, 12), between(5, 12))
    for ceil in (False, True):
        size, stride = between(2, 4), between(1, 3)
        yield nn.MaxPool2d(size, stride, size // 2, ceil_mode=ceil), shape
        yield nn.MaxPool1d(size, stride, ceil_mode=ceil), shape[1:]
        yield nn.AvgPool2d(size, stride, size // 2, ceil, count_include_pad=False), shape
        yield nn.AvgPool2d(size, stride, size // 2, ceil), shape
    yield nn.AvgPool2d(3, 2, 1, True, divisor_override=11), shape
    yield nn.AdaptiveAvgPool2d((2, 3)), (1, 4, 8, 9)
    yield nn.AdaptiveAvgPool2d(1), (1, *shape[1:])


def resizing():
    shape = (1, 3, between(2, 7), between(2, 7))
    size = (between(2, 15), between(2, 15))
    yield nn.Upsample(scale_factor=between(2, 4)), shape
    yield nn.Upsample(size), shape
    yield nn.Upsample(size, mode="nearest-exact"), shape
    yield nn.Upsample(scale_factor=2, mode="bilinear"), shape
    yield nn.Upsample(scale_factor=1.7, mode="bilinear"), shape
    yield nn.Upsample(size, mode="bilinear"), shape
    yield nn.Upsample(size, mode="bilinear", align_corners=True), shape
    yield nn.Upsample(size[0], mode="linear"), shape[1:]
    yield nn.Upsample(size, mode="bicubic"), shape
    yield nn.Upsample((1, size[1]), mode="bilinear", align_corners=True), shape


def arithmetic():
    shape = (2, between(1, 5), between(1, 30))
    for function in (torch.add, torch.sub, torch.mul, torch.maximum, torch.minimum):
        yield function, shape, tuple(random.choice([size, 1]) for size in shape)[between(0, 2) :]
    yield lambda a, b: torch.add(a, b, alpha=-0.3), shape, shape
    yield Function(lambda m, x: x * m.factors, factors=randn(shape[-1])), shape
    for function in (
        lambda x: x + 2,
        lambda x: 1 - x,
        lambda x: x * -3,
        lambda x: x / 7,
        torch.neg,
        torch.abs,
        torch.square,
    ):
        yield function, shape
    for function in (F.relu, F.relu6, lambda x: x.clamp(-0.4, 0.7), F.hardswish, F.hardsigmoid, F.leaky_relu):
        yield function, shape
    norm = nn.BatchNorm1d(shape[1])
    norm.running_mean.normal_()
    yield norm, shape
    yield nn.PReLU(shape[1]), shape


def curves():
    for function in (
        torch.sigmoid,
        torch.tanh,
        F.silu,
        F.gelu,
        nn.GELU("tanh"),
        F.elu,
        F.mish,
        F.softplus,
        torch.exp,
        torch.erf,
        torch.sin,
        torch.cos,
        torch.sinh,
    ):
        yield function, (between(1, 5), 200)
    yield F.glu, (3, 40)


def choices():
    shape = (2, between(1, 5), 9)
    for function in (torch.eq, torch.ne, torch.lt, torch.le, torch.gt, torch.ge):
        yield function, shape, shape[1:]
    yield lambda a, b: torch.where(a > 0.2, a, b), shape, shape[1:]
    yield lambda a, b: a.masked_fill(~((a < b) & (b > -0.5) | (a > 1) ^ (b > 1)), 0.5), shape, shape
    yield lambda x: (x > 1).any(1), shape
    yield lambda x: (x > -1).all(-1), shape


def reductions():
    for function in (torch.sum, torch.mean, torch.amax, torch.amin):
        for count in (1, 2):
            axes, keep = random.sample(range(4), count), random.random() < 0.5
            yield (
                (lambda x, f=function, axes=axes, keep=keep: f(x, axes, keep)),
                tuple(between(2 if axis == axes[0] else 1, 9) for axis in range(4)),
            )
    yield lambda x: x.max(1, keepdim=True)[0], (2, between(2, 9), 5)


def with_columns_replaced(x, columns):
    x = x.clone()
    x[:, 1:3] = columns
    return x


def movement():
    shape = (2, 8, between(3, 6), 6)
    order = random.sample(range(4), 4)
    for function in (
        lambda x: x.permute(order).reshape(4, -1),
        lambda x: x.transpose(1, 3).flatten(1, 2),
        lambda x: x[1, 2:7:2, :-1, ::3],
        lambda x: x.flip(1, 3),
        lambda x: x.roll(2, 1),
        lambda x: x[:, :1].expand(-1, 3, -1, -1),
        lambda x: x.repeat(1, 2, 1, 3),
        lambda x: F.pad(x, (1, 2, 0, 1), value=0.4),
        lambda x: F.pad(x, (2, 1, 1, 1), "reflect"),
        lambda x: F.pixel_shuffle(x, 2),
        lambda x: x.unfold(3, 3, 2),
        lambda x: torch.stack(x.chunk(2, 1), 2),
        lambda x: x.permute(order)[..., torch.tensor([1, 0, 0, 1, 0, 1, 1, 1, 0, 0, 0, 0, 1, 1])],
    ):
        yield function, shape
    yield lambda a, b: torch.cat([a, b.mT, a], 1), (3, 4), (5, 3)
    yield lambda x: torch.cat([x] * 70), (2,)
    yield with_columns_replaced, (3, 6), (3, 2)
    yield lambda a, b: torch.slice_scatter(a, b, 1, 3, 5), (3, 6), (3, 2)


def composites():
    shape = (2, 4, between(2, 200))
    yield lambda x: (x * 3).softmax(-1), shape
    yield nn.Softmax(1), shape
    yield nn.LogSoftmax(-1), shape
    for norm in (nn.LayerNorm(shape[-1]), nn.RMSNorm(shape[1:]), nn.GroupNorm(2, 4), nn.InstanceNorm1d(4)):
        for parameter in norm.parameters():
            parameter.data.normal_()
        yield norm, shape


def attention():
    queries, keys, depth = between(2, 30), between(2, 60), between(4, 32)
    shapes = (2, 2, queries, depth), (2, 2, keys, depth), (2, 2, keys, 7)
    attend = F.scaled_dot_product_attention
    hidden = torch.rand(queries, keys) < 0.7
    hidden[0] = False
    yield attend, *shapes
    yield lambda *args: attend(*args, is_causal=True), *shapes
    yield Function(lambda m, *args: attend(*args, m.mask), mask=hidden), *shapes
    yield Function(lambda m, *args: attend(*args, m.mask), mask=randn(queries, keys)), *shapes
    slopes = torch.arange(1.0 - keys, 1).expand(queries, keys) * 3 - 60
    future = torch.ones(queries, keys).triu(1).bool()
    yield (
        Function(lambda m, *args: attend(*args, m.mask), mask=slopes.masked_fill(future, -torch.inf)),
        *shapes,
    )
    yield lambda q, k, v, mask: attend(q, k, v, mask > 0), *shapes, (2, 1, 1, keys)
    yield lambda *args: attend(*args, enable_gqa=True), (2, 4, queries, depth), *shapes[1:]


def float_only():
    shape = (3, 50)
    for function in (
        torch.sqrt,
        torch.rsqrt,
        torch.log,
        torch.log2,
        torch.log1p,
        torch.reciprocal,
        lambda x: x**1.5,
    ):
        yield (lambda x, f=function: f(x.abs() + 0.1)), shape
    for function in (
        torch.floor,
        torch.ceil,
        torch.trunc,
        torch.round,
        torch.expm1,
        torch.sign,
        lambda x: x**5,
        lambda x: 2**x,
    ):
        yield (lambda x, f=function: f((x * 4).round() / 2)), shape
    yield lambda a, b: a / (b.abs() + 1), shape, shape
    yield lambda x: x.prod(0), shape
    yield lambda x: x.var(1), shape
    yield lambda x: (x * 9).int() * 3 + 1, shape
    yield lambda x: (x > 0).float() + x.half().float(), shape


FAMILIES = [
    convolutions,
    transposed_convolutions,
    products,
    pooling,
    resizing,
    arithmetic,
    curves,
    choices,
    reductions,
    movement,
    composites,
    attention,
]
# The most steps by which a result may differ from the CPU's, where that is not 1.
BOUNDS = {
    ("attention", "int8"): 6,
    ("attention", "a16w8"): 256,
    ("composites", "a16w8"): 32,
    ("curves", "a16w8"): 4,
}


def build(family, seed):
    """One model of all the family's cases side by side, and its arguments."""
    random.seed(f"{family.__name__} {seed}")
    torch.manual_seed(seed)
    cases = list(family())
    parts = nn.ModuleList(case if isinstance(case, nn.Module) else Function(case) for case, *_ in cases)
    model = Function(
        lambda m, *args: [part(*each) for part, each in zip(m.parts, args, strict=True)], parts=parts
    )
    return torch.export.export(
        model, args := tuple([randn(shape) for shape in shapes] for _, *shapes in cases)
    ), args


def assert_all_delegated(program):
    assert len(program.partitions) == 1 and not steps_of(program), program.report


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", [*FAMILIES, float_only])
def test_floats(family, seed):
    exported, args = build(family, seed)
    program = rushlight.compile(exported, target="tosa:TOSA-1.0+FP")
    assert_all_delegated(program)
    assert_matches(rushlight.load(program)(*args), exported.module()(*args))


def on_both(exported, args, target, format):
    """The second has the same scales, but runs on the CPU."""
    # What is compared is two ways of running the same integers, however far from float those are.
    unguarded = rushlight.Quantization(format, least_cosine=0)
    options = {"target": target, "quantize": unguarded, "calibration": [args], "quantized_io": True}
    return rushlight.compile(exported, **options), rushlight.compile(exported, keep_on_cpu="parts", **options)


def assert_within_steps(programs, args, bound):
    """On the samples, and on the ends of the range, which are what would overflow."""
    ours, cpu = map(rushlight.load, programs)
    leaves, structure = torch.utils._pytree.tree_flatten(args)
    for change in (lambda x: x, lambda x: x.sign() * 1e3, lambda x: torch.full_like(x, -1e3)):
        given = structure.unflatten(
            [port.quantize(change(x)) for port, x in zip(ours.inputs, leaves, strict=True)]
        )
        steps = [int((a.int() - b.int()).abs().max()) for a, b in zip(ours(*given), cpu(*given), strict=True)]
        assert max(steps) <= bound, steps


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("family", "format"),
    [(family, format) for family in FAMILIES for format in ("int8", "a16w8")]
    + [(convolutions, "a8w4"), (products, "a8w4")],
)
def test_integers(family, format, seed):
    exported, args = build(family, seed)
    programs = on_both(exported, args, INTEGERS, format)
    assert_all_delegated(programs[0])
    assert_within_steps(programs, args, BOUNDS.get((family.__name__, format), 1))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", FAMILIES)
def test_within_the_u55s_limits(family, seed):
    exported, args = build(family, seed)
    programs = on_both(exported, args, INTEGERS + "+u55", "int8")
    assert_within_steps(programs, args, BOUNDS.get((family.__name__, "int8"), 1))


@pytest.mark.parametrize("npu", ["ethos-u55-128", pytest.param("ethos-u85-256", marks=pytest.mark.sweep)])
@pytest.mark.parametrize("format", ["int8", pytest.param("a16w8", marks=pytest.mark.sweep)])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", SEEDS[:4])
def test_vela_compiles_what_the_partitioner_gives_it(family, format, npu, seed):
    exported, args = build(family, seed)
    program = rushlight.compile(exported, target=npu, quantize=format, calibration=[args])
    lacks_all = "u55" in npu and (family is choices or (format == "a16w8" and family in (curves, attention)))
    assert lacks_all or program.partitions


def with_outlier(x):
    return x.index_fill(1, torch.tensor([5]), 1000)


@pytest.mark.parametrize(
    ("target", "format"), [(INTEGERS, "int8"), (INTEGERS + "+u55", "int8"), (INTEGERS, "a16w8")]
)
@pytest.mark.parametrize(
    ("part", "shape", "change"),
    [
        (nn.LayerNorm(768), (8, 768), lambda x: x * 0.005),
        (nn.LayerNorm(700, 1e-12), (8, 700), lambda x: x * torch.logspace(-4, 0, 8)[:, None]),
        (nn.RMSNorm(768), (8, 768), with_outlier),
        (nn.InstanceNorm2d(2), (1, 2, 250, 256), lambda x: x * torch.tensor([1, 0.05])[:, None, None]),
        (Function(lambda x: x.sum(-1)), (4, 60001), lambda x: x),
    ],
)
def test_long_and_quiet_rows_keep_their_digits(part, shape, change, target, format):
    torch.manual_seed(0)
    args = (change(randn(shape)),)
    module = Function(lambda m, x: [m.parts(x)], parts=part)
    programs = on_both(torch.export.export(module, args), args, target, format)
    assert_all_delegated(programs[0])
    assert_within_steps(programs, args, BOUNDS.get(("composites", format), 1))


def test_the_float_profile_has_no_casts_between_integers():
    module, args = Function(lambda x: (x.tanh() > 0).int()), (randn(9),)
    program = rushlight.compile(module, args, target="tosa:TOSA-1.0+FP")
    assert "has no CAST on integers" in program.report
    assert_matches(rushlight.load(program)(*args), module(*args))


def test_a_quantized_model_is_told_why_it_stays_in_float():
    args = randn(3, 8), torch.arange(8) > 5
    module = Function(lambda x, hidden: x.masked_fill(hidden, -torch.inf).softmax(-1))
    program = rushlight.compile(module, args, target=INTEGERS, quantize="int8", calibration=[args])
    assert not program.partitions and "aten.masked_fill" in program.report


def test_division():
    module, args = (
        Function(lambda m, a, b: [m.parts(a, b)], parts=Function(torch.div)),
        (randn(500), torch.rand(500) + 0.5),
    )
    programs = on_both(torch.export.export(module, args), args, INTEGERS, "int8")
    assert_all_delegated(programs[0])
    given = [port.quantize(x) for port, x in zip(programs[0].inputs, args, strict=True)]
    (ours,), (cpu,) = (rushlight.load(program)(*given) for program in programs)
    assert (ours.int() - cpu.int()).abs().max() <= 1


@pytest.mark.parametrize(
    "options", [{"target": "tosa:TOSA-1.0+FP"}, {"target": INTEGERS, "quantize": "a16w8"}]
)
def test_indices_are_checked_before_they_reach_a_partition(options):
    module = Function(
        lambda m, tokens, picks: m.table(tokens).gather(2, picks)[picks[0, 0] - 2], table=nn.Embedding(30, 6)
    )
    args = torch.randint(30, (4, 5)), torch.randint(6, (4, 3, 2))
    program = rushlight.compile(
        module, args, calibration=[args] if "quantize" in options else None, **options
    )
    assert len(program.partitions) == 1 and "gather" not in steps_of(program)
    net = rushlight.load(program)
    assert_matches(net(*args), module(*args), 1e-3)
    for wrong in (-1, 30, 2**32):
        with pytest.raises(rushlight.InputError, match=f"{wrong}.*aten.embedding"):
            net(torch.full((4, 5), wrong), args[1])


@pytest.mark.parametrize("format", [None, "int8", "a16w8"])
@pytest.mark.parametrize(
    "family", [pytest.param(each, marks=pytest.mark.sweep) for each in [*FAMILIES, float_only]]
)
def test_vgf(family, format):
    exported, args = build(family, 0)
    if format is None or family is float_only:
        program = rushlight.compile(exported, target="vgf")
        assert_matches(rushlight.load(program)(*args), exported.module()(*args))
    else:
        program, reference = (on_both(exported, args, target, format)[0] for target in ("vgf", INTEGERS))
        assert_within_steps((program, reference), args, 0)
    assert_all_delegated(program)
