"""Each integer kernel is within one step of PyTorch's dequantize, compute, quantize, on every CPU."""

import math
import random
from dataclasses import dataclass

import pytest
import rushlight
import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
import torchao  # noqa: F401  It defines the operators for weights in blocks.
from checks import Function, assert_matches, steps_of
from slices import sliced

ops = torch.ops.quantized_decomposed
ISAS = ["generic", "portable", "avx2", "avxvnni", "avx512", "avx512vnni", "avx512bf16"]
CASES_PER_TEST = 12
SEEDS = sliced(range(12), 0)
ACTIVATIONS = [torch.int8, torch.uint8, torch.int16, torch.uint16]


def extreme_or_random(low, high, shape, dtype):
    """All at the ends of the range are what would saturate a sum."""
    ends = torch.tensor([low, high])
    choices = [torch.randint(low, high + 1, shape)] * 3
    choices += [ends[torch.randint(2, shape)], ends[random.randrange(2)].expand(shape)]
    return random.choice(choices).to(dtype).contiguous()


@dataclass
class Grid:
    dtype: torch.dtype
    scale: float
    zero_point: int

    @classmethod
    def random(cls, dtype):
        limits = torch.iinfo(dtype)
        zero_point = random.choice([limits.min, limits.max, random.randint(limits.min, limits.max)])
        return cls(dtype, float(torch.tensor(random.uniform(1, 8) / (limits.max - limits.min))), zero_point)

    @classmethod
    def nearly_covering(cls, dtype, numbers):
        limits = torch.iinfo(dtype)
        low, high = min(numbers.min().item(), 0), max(numbers.max().item(), 1e-3)
        scale = float(torch.tensor(0.9 * (high - low) / (limits.max - limits.min)))
        return cls(dtype, scale, min(limits.min - round(low / scale), limits.max))

    def arguments(self):
        return (
            self.scale,
            self.zero_point,
            torch.iinfo(self.dtype).min,
            torch.iinfo(self.dtype).max,
            self.dtype,
        )


class Weight:
    """Constant integers, whose first axis is the outputs' and whose second is the inputs'."""

    def __init__(self, shape, allow_blocks=True, output_axis=0):
        ranges = [(-128, 127), (-128, 127), (-64, 64), (-8, 7), (0, 255), (0, 15), (-32767, 32767)]
        self.low, self.high = random.choice(ranges)
        dtype = torch.int16 if self.high > 255 else torch.uint8 if self.low == 0 else torch.int8
        self.integers = extreme_or_random(self.low, self.high, shape, dtype)
        divisors = [size for size in (2, 4, 8, 32) if shape[1] % size == 0 and allow_blocks]
        self.block = list(shape)
        if random.random() < 0.8:
            self.block[output_axis] = 1
            self.block[1] = random.choice([self.block[1], self.block[1], *divisors])
        counts = [size // block for size, block in zip(shape, self.block, strict=True)]
        self.scales = (torch.rand(counts) + 0.1) / self.high
        self.zero_points = (
            torch.randint(self.high, counts) if self.low == 0 else torch.zeros(counts, dtype=int)
        )

    def __call__(self):
        return torch.ops.torchao.dequantize_affine(
            self.integers, self.block, self.scales, self.zero_points, self.integers.dtype, self.low, self.high
        )


def maybe_clamped(function):
    low, high = random.choice([(None, None), (None, None), (0, None), (-0.5, 6)])
    return function if low is None else lambda *args: function(*args).clamp(low, high)


def convolution():
    axes = random.choice([1, 2, 2, 2, 3])
    groups, inputs, outputs = random.choice(
        [
            (1, 3, 20),
            (1, 1, 5),
            (1, 32, 40),
            (1, 37, 16),
            (3, 8, 9),
            (24, 1, 1),
            (19, 1, 1),
            (5, 1, 1),
            (6, 1, 2),
        ]
    )
    size = [random.choice([1, 3, 3, 5] if axes < 3 else [1, 2])] * axes
    window = random.randint(1, 2), random.randint(0, size[0] // 2), random.choice([1, 1, 2])
    shape = (random.randint(1, 2), groups * inputs, *(2 * k + random.randint(0, 24 // axes) for k in size))
    weight, bias = (
        Weight((groups * outputs, inputs, *size)),
        random.choice([None, torch.randn(groups * outputs)]),
    )
    convolve = getattr(F, f"conv{axes}d")

    def layer(x):
        return convolve(x, weight(), bias, *window, groups)

    if random.random() < 0.6:
        return maybe_clamped(layer), [shape]
    return maybe_clamped(lambda x, residual: layer(x) + residual), [shape, layer(torch.zeros(shape)).shape]


def transposed_convolution():
    groups, size, stride = random.randint(1, 2), random.randint(1, 4), random.randint(1, 3)
    weight = Weight((6 * groups, 5, size, size), allow_blocks=False, output_axis=1)
    bias = torch.randn(5 * groups)

    def layer(x):
        return F.conv_transpose2d(x, weight(), bias, stride, size // 3, stride // 2, groups)

    return maybe_clamped(layer), [(1, 6 * groups, 5, 4)]


def linear():
    depth, outputs = random.choice([1, 7, 64, 130, 4096, 40000]), random.randint(1, 70)
    weight, bias = Weight((outputs, depth)), torch.randn(outputs)
    shape = (*random.choice([(), (1,), (2, 13)]), depth)

    def layer(x):
        if torch.compiler.is_exporting():
            return F.linear(x, weight(), bias)
        # In float32, PyTorch's own sums of this depth are off by several 16-bit steps.
        return F.linear(x.double(), weight().double(), bias.double()).float()

    return maybe_clamped(layer), [shape]


def product_of_activations():
    rows, depth, columns = (random.randint(1, 40) for _ in range(3))
    batch = random.choice([(), (3,), (2, 2)])
    if random.random() < 0.5:
        return lambda a, b: a @ b.mT, [(*batch, rows, depth), (*batch, columns, depth)]
    return torch.matmul, [(*batch, rows, depth), (*random.choice([batch, ()]), depth, columns)]


def arithmetic():
    shape = (2, random.randint(1, 40), 3, random.randint(1, 300))
    other = tuple(random.choice([size, size, 1]) for size in shape)
    function = random.choice(
        [torch.add, torch.add, torch.sub, torch.mul, torch.mul, torch.maximum, torch.minimum]
    )
    return maybe_clamped(function), random.sample([shape, other], 2)


def pooling():
    size, stride, ceil, padded = (
        random.randint(2, 3),
        random.randint(1, 2),
        *random.choices([False, True], k=2),
    )
    function = random.choice(
        [
            lambda x: F.max_pool2d(x, size, stride, size // 2, ceil_mode=ceil),
            lambda x: F.avg_pool2d(x, size, stride, size // 2, ceil, padded),
            lambda x: F.adaptive_avg_pool2d(x, (size, stride)),
            lambda x: x.mean((2, 3), keepdim=padded),
            lambda x: x.mean(size - stride),
        ]
    )
    return function, [(2, random.choice([3, 8, 45, 300]), random.randint(4, 12), random.randint(4, 12))]


def joining():
    axis = random.randrange(3)
    shapes = [[4, 33, 5] for _ in range(3)]
    for shape in shapes:
        shape[axis] = random.randint(1, 40)
    return lambda *parts: F.pad(torch.cat(parts, axis), (1, 2), value=0.3).transpose(0, 2), shapes


def activation():
    functions = [torch.sigmoid, torch.tanh, F.silu, F.gelu, F.hardswish, F.elu, F.mish, F.relu, F.leaky_relu]
    return random.choice([*functions, lambda x: x * x / 3 - 1]), [(3, random.randint(1, 700))]


def on_integers(function, shapes, dtype):
    """Returns the function from integers to integers, and its arguments."""
    grids = [Grid.random(dtype) for _ in shapes]
    limits = torch.iinfo(dtype)
    args = [extreme_or_random(limits.min, limits.max, shape, dtype) for shape in shapes]

    def floats(*integers):
        return function(
            *(
                ops.dequantize_per_tensor(x, *grid.arguments())
                for x, grid in zip(integers, grids, strict=True)
            )
        )

    out = Grid.nearly_covering(dtype, floats(*args))
    return lambda *integers: ops.quantize_per_tensor(floats(*integers), *out.arguments()), args


def run_everywhere(program, args, monkeypatch):
    """Every instruction set and thread count must give the same bits."""
    best = rushlight.load(program, threads=2)
    results = best(*args)
    for isa in ISAS:
        monkeypatch.setenv("RUSHLIGHT_ISA", isa)
        try:
            net = rushlight.load(program, threads=1)
        except rushlight.UnsupportedError as error:
            assert "this CPU lacks" in str(error)
        else:
            assert_matches(net(*args), results, tolerance=0)
    monkeypatch.delenv("RUSHLIGHT_ISA")
    return results


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("bits", [8, 16])
@pytest.mark.parametrize(
    ("make", "kernel"),
    [
        (convolution, "integer_conv"),
        (transposed_convolution, "integer_conv"),
        (linear, "integer_matmul"),
        (product_of_activations, "integer_matmul"),
        (arithmetic, "integer_binary"),
        (pooling, "integer_pool"),
        (joining, None),
        (activation, None),
    ],
)
def test_within_one_step(make, kernel, bits, seed, monkeypatch):
    random.seed(f"{make.__name__} {bits} {seed}")
    dtypes = [dtype for dtype in ACTIVATIONS if dtype.itemsize * 8 == bits]
    cases = [on_integers(*make(), random.choice(dtypes)) for _ in range(CASES_PER_TEST * 8 // bits)]
    model = Function(lambda *args: [case(*each) for (case, _), each in zip(cases, args, strict=True)])
    args = tuple(each for _, each in cases)
    program = rushlight.compile(model, args)

    steps = steps_of(program)
    # With weights of a byte, a layer runs once for each byte of its input.
    assert kernel is None or len(cases) <= steps[kernel] <= len(cases) * bits // 8
    if make is activation and bits == 16:
        results = rushlight.load(program)(*args)  # Too many values for a table, so these compute in float.
    else:
        assert "  float " not in program.report, program.report
        results = run_everywhere(program, args, monkeypatch)
    for got, want in zip(results, model(*args), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        assert (got.long() - want.long()).abs().max() <= 1


@pytest.mark.parametrize("seed", SEEDS)
def test_dynamic_matmul(seed, monkeypatch):
    random.seed(seed)
    layers = [Weight((random.randint(1, 70), depth)) for depth in (2, 30, 64, 64, 96, 384, 384)]
    mappings = random.choices(["ASYMMETRIC", "SYMMETRIC"], k=len(layers))

    def apply(x, weight, mapping):
        block = [1, 1, x.shape[-1]]
        chosen = torch.ops.torchao.choose_qparams_affine(x, mapping, block, torch.int8, -128, 127, 1e-9)
        integers = torch.ops.torchao.quantize_affine(x, block, *chosen, torch.int8)
        return F.linear(torch.ops.torchao.dequantize_affine(integers, block, *chosen, torch.int8), weight())

    model = Function(lambda *args: list(map(apply, args, layers, mappings)))
    magnitudes = torch.tensor([0, 1e-6, 1, 1e6])[:, None, None]
    args = tuple(
        (torch.randn(4, 3, each.integers.shape[1]) + random.choice([0, 9])) * magnitudes for each in layers
    )
    program = rushlight.compile(model, args)
    assert steps_of(program)["integer_matmul"] == len(layers)
    for got, want in zip(run_everywhere(program, args, monkeypatch), model(*args), strict=True):
        assert_matches(list(got), list(want))

    args[-1][2, 1, 5] = math.nan
    is_nan = rushlight.load(program)(*args)[-1].isnan()
    assert is_nan[2, 1].all() and is_nan.sum() == is_nan.shape[-1]


@pytest.mark.parametrize("dtype", [*ACTIVATIONS, torch.int32])
def test_conversions_are_exact(dtype, monkeypatch):
    grid = Grid(dtype, 0.25, 3)
    ties = torch.arange(-40, 41) / 8
    x = torch.cat([ties, torch.randn(1000) * 30, torch.tensor([1e30, -1e30, math.inf, -math.inf, 1e-40])])
    arguments = (0.25, 3, -(2**20), 2**20, dtype) if dtype == torch.int32 else grid.arguments()

    def round_trip(x):
        integers = ops.quantize_per_tensor(x, *arguments)
        return integers, ops.dequantize_per_tensor(integers, *arguments)

    program = rushlight.compile(Function(round_trip), (x,))
    assert_matches(run_everywhere(program, (x,), monkeypatch), round_trip(x), tolerance=0)
