"""Seeded models of random shapes, for each family of the GPU's kernels."""

import random
from dataclasses import dataclass, field

import rushlight
import torch
from checks import Function, compiled
from torch import nn, randint, randn
from torch.export import Dim
from torch.nn import functional as F

ACTIVATIONS = [lambda x: x, F.relu, F.gelu, F.silu, F.hardswish, torch.tanh, F.mish, F.elu]
UNARY = "abs neg exp expm1 sin cos tan atan sinh cosh asinh tanh sigmoid erf erfc floor ceil round trunc"
UNARY += " sign log log1p log2 sqrt rsqrt reciprocal asin acos atanh acosh"
BINARY = "add sub mul div maximum minimum atan2 pow copysign logaddexp lt ge eq ne"
OF_INTEGERS = "add sub mul maximum floor_divide remainder fmod bitwise_and bitwise_xor le"


@dataclass
class Case:
    model: object
    args: tuple
    options: dict = field(default_factory=dict)
    tolerance: float = 1e-5
    shapes: list | None = None
    """The dynamic shapes of each argument."""
    then: list = field(default_factory=list)
    """The arguments of later calls."""

    def compile(self, **options):
        return compiled(self.model, *self.args, shapes=self.shapes, verify=False, **self.options, **options)


class Draw(random.Random):
    def size(self, most=40):
        """Half are whole vectors."""
        return self.randint(1, most) if self.random() < 0.5 else 4 * self.randint(1, max(most // 4, 1))

    def shape(self, rank=None, most=12):
        return [self.size(most) for _ in range(rank or self.randint(1, 4))]

    def view(self, rank):
        """Makes a tensor lie in another way."""
        order, start = self.sample(range(rank), rank), self.choice([0, 0, 1, 4])
        return self.choice(
            [lambda x: x, lambda x: x.permute(order), lambda x: x[..., min(start, x.shape[-1] - 1) :]]
        )

    def convolution(self, depthwise=False):
        rank, groups = self.choice([1, 2, 2, 2, 3]), self.choice([1, 1, 1, 2, 3])
        channels, outputs = groups * self.size(24), groups * self.size(48)
        if depthwise:
            groups = channels = self.size(24) + 1
            outputs = groups * self.choice([1, 1, 1, 2, 8])
        taps = self.choice([[1] * rank, [3] * rank, [3] * rank, self.choices([1, 2, 3, 5], k=rank)])
        stride, dilation = (
            self.choices([1, 1, 1, 2, 3], k=rank) if self.random() < 0.5 else [1] * rank for _ in range(2)
        )
        padding = [self.randint(0, each - 1) for each in taps]
        kind = [nn.Conv1d, nn.Conv2d, nn.Conv3d][rank - 1]
        layer = kind(channels, outputs, taps, stride, padding, dilation, groups, bias=self.random() < 0.7)
        sides = [(k - 1) * d + self.size(36 // rank) for k, d in zip(taps, dilation, strict=True)]
        return layer, randn(self.randint(1, 2), channels, *sides)

    def linear(self, unit=1):
        depth = unit * self.size(self.choice([40, 600]) // unit + 1)
        return nn.Linear(depth, self.size(150), self.random() < 0.7), randn(
            *self.choice([[1], [2, 3], [self.size(90)]]), depth
        )

    def with_epilogue(self, layer, x, **more):
        activate, shape = self.choice(ACTIVATIONS), layer(x).shape
        side = randn([self.choice([1, size, size]) for size in shape])
        return Case(
            Function(lambda own, x, side: activate(own.layer(x) + side), layer=layer), (x, side), **more
        )


def elementwise(draw):
    shape = draw.shape()
    view, unary = draw.view(len(shape)), [getattr(torch, name) for name in draw.sample(UNARY.split(), 4)]
    binary = [getattr(torch, name) for name in draw.sample(BINARY.split(), 3)]

    def model(x, y):
        x, y = view(x), view(y.expand(x.shape))
        return (
            [each(x) for each in unary],
            [each(x, y) for each in binary],
            torch.where(x > y, F.gelu(x), y * 2 + 1),
        )

    return Case(model, (randn(shape), randn([draw.choice([1, size]) for size in shape])), tolerance=3e-5)


def integers(draw):
    dtype, shape = draw.choice([torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]), draw.shape()
    view, binary = (
        draw.view(len(shape)),
        [getattr(torch, name) for name in draw.sample(OF_INTEGERS.split(), 4)],
    )
    to = draw.choice([torch.float16, torch.bfloat16, torch.bool, torch.int64])

    def model(x, y):
        return (
            [each(view(x), view(y)) for each in binary],
            (x.float() * 1.37).to(to),
            x.sum(-1),
            x.cumsum(0),
            (x > y).any(0),
        )

    return Case(model, (randint(-100, 100, shape).to(dtype), randint(1, 100, shape).to(dtype)), tolerance=0)


def movement(draw):
    shape = draw.shape()
    view, axis, ends = draw.view(len(shape)), draw.randrange(len(shape)), draw.choices([0, 1, 4], k=2)
    dtype = draw.choice([torch.float32, torch.float32, torch.float16, torch.uint8, torch.int64])

    def model(x):
        x = view(x)
        return (
            torch.cat([x, x.flip(axis), x.roll(1, axis)], axis),
            F.pad(x, ends, value=3),
            x.repeat_interleave(2, axis),
        )

    return Case(model, ((randn(shape).abs() * 20).to(dtype),), tolerance=0)


def indexing(draw):
    shape = draw.shape()
    axis, count = draw.randrange(len(shape)), draw.size(9)
    spread = [count if i == axis else size for i, size in enumerate(shape)]

    def model(x, index, rows, values):
        taken = x[(slice(None),) * axis + (rows - shape[axis],)]
        return (
            x.gather(axis, index),
            taken,
            x.scatter_add(axis, index, values),
            x.index_copy(axis, rows, values),
        )

    return Case(
        model, (randn(shape), randint(shape[axis], spread), randint(shape[axis], [count]), randn(spread))
    )


def resizing(draw):
    sizes, mode = draw.shape(2, 30), draw.choice(["nearest", "bilinear", "bicubic"])
    x, grid = randn(1, *draw.shape(3)), torch.rand(1, *draw.shape(2), 2) * 2.2 - 1.1
    return Case(
        lambda x, grid: (F.interpolate(x, sizes, mode=mode), F.grid_sample(x, grid, align_corners=False)),
        (x, grid),
        tolerance=3e-5,
    )


def rows_of(draw):
    shape = draw.shape()
    shape[draw.randrange(len(shape))] *= draw.choice([1, 8, 300 // len(shape) ** 2])
    return randn(shape) + 1, draw.view(len(shape))


def reduction(draw):
    x, view = rows_of(draw)
    axes = draw.sample(range(x.dim()), draw.randint(1, x.dim()))

    def model(x):
        x = view(x)
        return (
            x.sum(axes),
            x.amax(axes),
            x.square().mean(axes, True),
            x.round().argmax(axes[0]),
            (x * 1e-3 + 1).prod(axes[0]),
        )

    return Case(model, (x,), tolerance=3e-5)


def normalization(draw):
    x, view = rows_of(draw)
    axis, width, groups = draw.randrange(x.dim()), view(x).shape[-1], draw.size(8)
    channels = groups * draw.choice([1, 2, 3, 4])
    layers = nn.Sequential(nn.Conv2d(2, channels, 1), nn.GroupNorm(groups, channels))

    def model(own, x, image):
        x = view(x)
        norms = F.layer_norm(x, [width], own.weight, own.bias), F.rms_norm(x, [width], own.weight, 1e-6)
        return norms, x.softmax(axis), x.log_softmax(-1), own.layers(image)

    return Case(
        Function(model, weight=randn(width), bias=randn(width), layers=layers),
        (x, randn(2, 2, 5, draw.size())),
        tolerance=1e-4,
    )


def pooling(draw):
    taps, stride, sizes = draw.choices([2, 3, 5], k=2), draw.choices([1, 2, 3], k=2), draw.shape(2, 7)
    window = {
        "kernel_size": taps,
        "stride": stride,
        "padding": [draw.randint(0, k // 2) for k in taps],
        "ceil_mode": draw.random() < 0.5,
    }
    counts_padding = draw.random() < 0.5

    def model(x):
        means = F.avg_pool2d(x, **window, count_include_pad=counts_padding), F.adaptive_avg_pool2d(x, sizes)
        return means, F.max_pool2d(x, **window), F.adaptive_max_pool2d(x, sizes, return_indices=True)

    return Case(model, (randn(2, draw.size(), 5 + draw.size(12), 5 + draw.size(12)),))


def matmul(draw):
    batch, (rows, depth, columns) = draw.shape(2, 3), draw.shape(3, 70)
    a, b = randn(*batch, rows, depth), randn(*draw.choice([batch, batch[1:], []]), depth, columns)
    return Case(lambda a, b, c: (a @ b, a @ c.mT), (a, b, b.mT.contiguous()))


def linear(draw):
    return draw.with_epilogue(*draw.linear())


def convolution(draw):
    return draw.with_epilogue(*draw.convolution(), tolerance=3e-5)


def depthwise(draw):
    return draw.with_epilogue(*draw.convolution(depthwise=True))


def rare_convolutions(draw):
    channels, stride = draw.size(12), draw.randint(1, 3)
    layer = nn.ConvTranspose2d(channels, draw.size(12), draw.randint(2, 4), stride, draw.randint(0, 1))
    args = randn(1, channels, 3 + draw.size(8), 3 + draw.size(8)), randn(draw.size(12), channels, 2, 3)
    return Case(
        Function(lambda own, x, weight: (own.layer(x).relu(), F.conv2d(x, weight, padding=1)), layer=layer),
        args,
    )


def halves(draw):
    layer, x = draw.convolution() if draw.random() < 0.5 else draw.linear(4)
    return draw.with_epilogue(layer, x, options={"precision": "fp16"}, tolerance=1e-2)


def narrow_weights(draw):
    """They are stored as they came, and the arithmetic is float32."""
    dtype, block, columns = (
        draw.choice([torch.float16, torch.bfloat16, torch.int8, torch.uint8]),
        draw.choice([10, 16, 32]),
        draw.size(70),
    )
    shape, levels = (columns, draw.randint(1, 5), block), draw.choice([15, 127])
    codes = (randn(shape) if dtype.is_floating_point else randint(levels, shape)).to(dtype)

    def model(own, x, rows):
        weight = own.codes.float() if dtype.is_floating_point else (own.codes.float() - 7) * own.scales
        return F.linear(x, weight.flatten(1)), F.embedding(rows, weight.flatten(1))

    return Case(
        Function(model, codes=codes, scales=randn(*shape[:2], 1)),
        (randn(draw.size(), shape[1] * block), randint(columns, [5])),
    )


def int8(draw):
    layer, x = draw.choice([draw.convolution, lambda: draw.convolution(True), draw.linear])()
    model = nn.Sequential(
        layer,
        nn.ReLU(),
        nn.Conv2d(layer.out_channels, 8, 1) if isinstance(layer, nn.Conv2d) else nn.Identity(),
    )
    wanted = rushlight.Quantization(draw.choice(["int8", "int8", "a8w4", "a16w8"]), least_cosine=0)
    return Case(model, (x,), {"quantize": wanted, "calibration": [(x,)]}, tolerance=0.02)


def blocks(draw):
    wanted = rushlight.Quantization(draw.choice(["da8w8", "da8w8-b32", "da8w6", "da8w4"]), least_cosine=0)
    layer, x = draw.linear(32)
    model = Function(
        lambda own, x, rows: (own.layer(x), own.table(rows)), layer=layer, table=nn.Embedding(50, 64)
    )
    return Case(model, (x, randint(50, [7])), {"quantize": wanted}, tolerance=0.02)


def attention(draw):
    heads, depth, causal = draw.randint(1, 3), draw.size(80), draw.random() < 0.5

    def arguments():
        queries, keys = 1 + draw.size(), 1 + draw.size(150)
        return (
            randn(2, heads, queries, depth),
            randn(2, heads, keys, depth),
            randn(2, heads, keys, depth),
            randn(queries, keys) > -1,
        )

    def model(query, key, value, mask):
        return F.scaled_dot_product_attention(query, key, value, None if causal else mask, is_causal=causal)

    if draw.random() < 0.4:
        return Case(model, arguments())
    queries, keys = Dim("queries"), Dim("keys")
    return Case(
        model,
        arguments(),
        shapes=[{2: queries}, {2: keys}, {2: keys}, {0: queries, 1: keys}],
        then=[arguments()],
    )


def recurrent(draw):
    features = draw.size()
    layer = draw.choice([nn.LSTM, nn.GRU, nn.RNN])(features, draw.size(), bidirectional=draw.random() < 0.5)
    return Case(layer, (randn(draw.randint(1, 5), draw.randint(1, 3), features),))


def varying(draw):
    width = draw.size(24)
    layers = nn.Sequential(
        nn.Conv2d(3, width, 3, 2, 1), nn.Conv2d(width, width, 3, 1, 1, groups=width), nn.MaxPool2d(3, 1, 1)
    )

    def model(own, x):
        rows = own.layers(x).flatten(2).mT
        return (
            own.linear(F.layer_norm(rows, [width])).softmax(1),
            (rows @ rows.mT).mean(-1),
            torch.arange(x.shape[-1]) * 3,
        )

    args, *then = ((randn(batch, 3, 4 + draw.size(), 4 + draw.size()),) for batch in (2, 1, 3, 1))
    shapes = [{0: Dim("batch"), 2: Dim.DYNAMIC, 3: Dim.DYNAMIC}]
    return Case(
        Function(model, layers=layers, linear=nn.Linear(width, draw.size())),
        args,
        tolerance=1e-3,
        shapes=shapes,
        then=then,
    )


def state(draw):
    shape = draw.shape(2)

    def model(own, x, row):
        own.total.add_(x)
        own.rows.index_copy_(0, row, x[:1])
        return own.total * own.rows

    args, *then = ((randn(shape), randint(shape[0], [1])) for _ in range(3))
    return Case(Function(model, total=randn(shape), rows=torch.zeros(shape)), args, then=then)


FAMILIES = [
    elementwise,
    integers,
    movement,
    indexing,
    resizing,
    reduction,
    normalization,
    pooling,
    matmul,
    linear,
    convolution,
]
FAMILIES += [
    depthwise,
    rare_convolutions,
    halves,
    narrow_weights,
    int8,
    blocks,
    attention,
    recurrent,
    varying,
    state,
]


def make(family, seed):
    torch.manual_seed(seed)
    with torch.no_grad():
        return family(Draw(f"{family.__name__} {seed}"))
