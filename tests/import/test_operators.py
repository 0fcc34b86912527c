"""Corners of single operators that PyTorch's operator database, or CI's slice of it, does not reach."""

import pytest
import torch
import torch.nn.functional as F
import torchvision
from checks import check
from torch import nn, randn

NAN, INF = float("nan"), float("inf")


def nhwc(*shape):
    return randn(*shape).contiguous(memory_format=torch.channels_last)


def boxes(count):
    corners = torch.rand(count, 2) * 20
    return torch.cat([corners, corners + 1 + torch.rand(count, 2) * 10], 1)


def test_logit():
    check(
        lambda x: [x.logit(margin) for margin in (None, 0.1, 0.6)], torch.tensor([-1, 0, 0.3, 0.5, 1, 2, NAN])
    )


def test_pooling_sizes_and_defaults():
    def pools(x):
        rounded_up = [
            pool(x, size, stride, padding, ceil_mode=True)
            for pool in (F.max_pool2d, F.avg_pool2d)
            for size, stride, padding in ((2, 2, 0), (3, 2, 1), (2, 3, 1), (1, 2, 0))
        ]
        short_lists = [F.max_pool2d(x, [3]), F.avg_pool2d(x, [3]), F.max_pool1d(x[0], 2), F.avg_pool3d(x, 2)]
        adaptive = [F.adaptive_avg_pool2d(x, (4, 11)), F.adaptive_max_pool2d(x, 3, return_indices=True)]
        return rounded_up, short_lists, adaptive, F.avg_pool2d(x, 3, 1, 1, count_include_pad=False)

    check(pools, randn(2, 4, 9, 11) - 2)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda: nn.ConvTranspose2d(5, 1, 3, stride=2), (2, 5, 4, 6)),
        (lambda: nn.ConvTranspose2d(3, 4, 3, dilation=2), (3, 5, 6)),
        (
            lambda: nn.ConvTranspose2d(4, 6, (2, 5), (3, 2), (0, 3), (2, 1), groups=2, dilation=(1, 2)),
            (1, 4, 5, 6),
        ),
        (lambda: nn.ConvTranspose1d(2, 5, 3, padding=1), (1, 2, 9)),
        (lambda: nn.ConvTranspose3d(2, 2, 2, stride=2, groups=2, bias=False), (1, 2, 3, 2, 4)),
        (lambda: nn.Conv1d(3, 5, 4, padding="same"), (1, 3, 14)),
        (lambda: nn.Conv2d(1, 4, (6, 1), padding="same"), (1, 1, 20, 1)),
        (lambda: nn.Conv2d(4, 12, 3, groups=4, padding=2, padding_mode="reflect"), (2, 4, 7, 8)),
        (lambda: nn.Conv2d(6, 6, 3, groups=3, padding=1, padding_mode="circular"), (6, 5, 5)),
        (lambda: nn.Conv3d(9, 9, 3, groups=9, stride=(1, 2, 1), padding=1), (1, 9, 4, 5, 8)),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_convolutions(layer, shape):
    check(layer(), randn(shape))


@pytest.mark.parametrize(
    "shapes", [((3, 4, 5, 6), (3, 1, 5, 6)), ((5,), (1, 1, 5)), ((), (2, 3)), ((0, 1), (4,))]
)
def test_broadcasting_and_alpha(shapes):
    check(lambda x, y: (x.add(y, alpha=2.5), y.sub(x, alpha=-3), x * y, x / y), *map(randn, shapes))


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.int64, torch.float32, torch.float64])
def test_signs_of_division(dtype):
    x, y = torch.tensor([[11, -11, 11, -11, -12, 0], [4, 4, -4, -4, 4, -5]], dtype=dtype)
    check(lambda x, y: (x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc"), x / y, -7 // y), x, y)


TYPES = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
TYPES += [torch.float16, torch.bfloat16, torch.float32, torch.float64]


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_promotion_rounding_and_wrapping(dtype):
    def mix(x, *others):
        pairs = [(x + y, x * y[3], x < y, torch.cat([x, y])) for y in others]
        return (
            pairs,
            x + 3,
            x * 0.1,
            x > 0.1,
            x.sum(),
            x.cumsum(0),
            x.max(),
            x.sqrt(),
            torch.where(x > 1, x, 2.5),
        )

    numbers = torch.tensor([0, 0.1, 1.7, 3, 100.5, 127])
    check(mix, numbers.to(dtype), *(numbers.flip(0).to(other) for other in TYPES), tolerance=1e-7)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float16, 2e-3), (torch.bfloat16, 2e-2), (torch.float64, 1e-12)]
)
def test_layers_in_other_floats(dtype, tolerance):
    layers = [
        nn.Conv2d(3, 8, 3),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(72, 9),
    ]
    check(
        nn.Sequential(*layers, nn.LayerNorm(9), nn.Softmax(1)).to(dtype),
        randn(2, 3, 8, 8).to(dtype),
        tolerance=tolerance,
    )


def test_autocast():
    def mixed(x, y):
        with torch.autocast("cpu", torch.bfloat16):
            return (x @ y).relu()

    check(mixed, randn(4, 8), randn(8, 3), tolerance=4e-3)


def test_nan_infinity_and_minus_zero():
    def edges(x):
        activations = [
            f(x) for f in (F.relu, F.relu6, F.hardtanh, torch.sigmoid, torch.tanh, torch.exp, torch.sign)
        ]
        orders = [
            x.max(),
            x.argmax(),
            x.argmin(),
            x.sort(),
            x.topk(2),
            x.median(),
            x.nanmedian(),
            x.cummax(0),
        ]
        return (
            activations,
            orders,
            x.nan_to_num(),
            x.maximum(-x),
            x.signbit(),
            1 / -x,
            F.max_pool1d(x[None], 2),
        )

    check(edges, torch.tensor([1.0, -INF, NAN, -0.0, INF, -2.0]))


def test_empty_and_rank_zero():
    def degenerate(x, empty, one):
        joined = torch.cat([x, empty, x * 2]), torch.cat([empty.flatten(), x]), torch.stack([one, one])
        return (
            joined,
            empty.sum(0),
            empty.mean(0),
            empty @ x.T,
            empty.T @ empty,
            x * one,
            x.max(),
            x[2:],
            one.argmax(),
        )

    check(degenerate, randn(2, 3), torch.empty(0, 3), torch.tensor(3))


@pytest.mark.parametrize("shape", [(1, 24, 70, 71), (2, 300, 20, 21), (3, 1, 200, 300)])
def test_long_reductions(shape):
    def reductions(x):
        last = x.permute(0, 2, 3, 1).clone(memory_format=torch.contiguous_format).neg()
        return [(y.mean((1, 2)), y.amax((0, 2)), y.abs().sum(), (y > 0).sum((0, 1, 2))) for y in (x, last)]

    check(reductions, randn(shape))
    check(lambda x: (x.mean((1, 2)), x[:, ::2, :, 1:].sum((1, 2))), randn(shape).movedim(1, -1).contiguous())


def test_indexing_forms():
    def read(x, i, j, mask):
        advanced = x[i], x[:, i], x[i, :, j], x[:, i[:, None], j], x[..., i], x[i, 1], x[None, -1, ::2]
        return advanced, x[mask], x[:, mask[0]], x[mask[:, 0]], x[mask, 2:], x[mask].sum(0)

    def write(x, i, j, mask):
        ys = [x.clone() for _ in range(5)]
        ys[0][i] = 2
        ys[1][i, :, j] = x[0, :, 0]
        ys[2][mask] = -1
        ys[3][mask] = x[0, 0]
        ys[4][:, i] += 1
        return ys, x.index_put((torch.cat([i, i]),), x[0], accumulate=True)

    args = randn(4, 5, 6), torch.tensor([0, -1, 2]), torch.tensor([1, 5, -2]), randn(4, 5) > 0
    nothing_chosen = (*args[:3], torch.zeros(4, 5, dtype=torch.bool))
    check(read, *args, then=[nothing_chosen])
    check(write, *args, then=[nothing_chosen])


def test_ties_fall_as_in_pytorch():
    x = torch.randint(4, (40, 17))
    check(lambda x: (x.kthvalue(5), x.median(1), x.mode(), x.max(1), x.sort(stable=True), x.topk(6)), x)


@pytest.mark.parametrize("length", [5, 64, 3001])
def test_top_k_of_rows_in_any_state(length):
    def choose(x):
        tops = [x.topk(min(k, length), largest=largest) for k in (1, 4, 50) for largest in (True, False)]
        return tops, x.T.topk(3, dim=0), x.sort(stable=True, descending=True)

    x = randn(7, length)
    x[0], x[1] = x[0].sort().values, x[1].sort(descending=True).values
    x[2] = x[2].round()
    x[3, -1] = NAN
    x[4, :3] = torch.tensor([INF, -INF, INF])
    x[5] = -x[5].abs()
    x[5, 1:3] = torch.tensor([-0.0, 0.0])
    check(choose, x, tolerance=0)


def test_attention_forms():
    def attend(q, k, v, keep):
        sdpa = F.scaled_dot_product_attention
        masked = sdpa(q, q, q, keep), sdpa(q, q, q, keep.float(), scale=0.3), sdpa(q, q, q, keep[:, :1])
        return masked, sdpa(q, k, v, is_causal=True, enable_gqa=True), sdpa(q[0], k[0, :1], v[0, :1])

    keep = torch.ones(5, 5, dtype=torch.bool).tril()
    keep[2] = False
    check(attend, randn(2, 6, 5, 8), randn(2, 2, 7, 8), randn(2, 2, 7, 3), keep)


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.LSTM(5, 7, 2, bidirectional=True, batch_first=True),
        lambda: nn.LSTM(5, 7, proj_size=3, bias=False),
        lambda: nn.GRU(5, 6, 2, bidirectional=True),
        lambda: nn.RNN(5, 4, nonlinearity="relu"),
        lambda: nn.TransformerEncoderLayer(5, 1, 16, batch_first=True),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_sequence_layers(layer):
    check(layer(), randn(3, 4, 5))


@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_cells(cell):
    check(cell(5, 3), randn(2, 5))


def test_resizing():
    def resized(x):
        options = [{"mode": mode} for mode in ("nearest", "nearest-exact", "area")]
        options += [
            {"mode": mode, "align_corners": corners, "antialias": antialias}
            for mode in ("bilinear", "bicubic")
            for corners in (False, True)
            for antialias in (False, True)
        ]
        sizes = [{"size": (4, 23)}, {"scale_factor": 1.7}, {"scale_factor": (0.6, 1.05)}, {"size": 1}]
        return [F.interpolate(x, **size, **option) for option in options for size in sizes]

    check(resized, nhwc(1, 3, 9, 11))


def test_spectrograms():
    def spectra(x):
        window = torch.hann_window(30)
        spectrum = torch.stft(x, 40, 10, 30, window, return_complex=True)
        filtered = torch.fft.irfft(torch.fft.rfft(x) * torch.fft.rfft(x.flip(1)).conj() * (1 - 2j), 201)
        return spectrum, spectrum.abs() ** 2, filtered, torch.istft(spectrum, 40, 10, 30, window, length=190)

    check(spectra, randn(2, 201))


def test_mixture_of_experts_from_transformers():
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "vocab_size": 50}
    config = transformers.MixtralConfig(
        **sizes, num_attention_heads=2, num_key_value_heads=1, use_cache=False
    )
    then = [(torch.randint(50, (1, length)),) for length in (2, 19)]
    check(
        transformers.MixtralModel(config),
        torch.randint(50, (1, 7)),
        shapes=[{1: torch.export.Dim.AUTO}],
        then=then,
    )


def test_boxes():
    def detect(x, found, scores):
        kept = torchvision.ops.nms(found, scores, 0.3)
        regions = F.pad(found[kept], (1, 0))
        return kept, [
            torchvision.ops.roi_align(x, regions, (3, 2), 0.5, ratio, ratio > 0) for ratio in (-1, 2)
        ]

    x = randn(1, 3, 12, 14)
    check(detect, x, boxes(30), torch.rand(30), then=[(x, boxes(30), torch.rand(30))])


def test_folding_images():
    window = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": 1, "stride": (1, 2)}
    check(lambda x: F.fold(F.unfold(x, **window), (6, 7), **window), randn(2, 3, 6, 7))


def test_polynomials():
    names = [name for name in dir(torch.special) if "_polynomial_" in name]
    check(
        lambda x, n: [getattr(torch.special, name)(x, n) for name in names],
        torch.rand(5, 1),
        torch.arange(-1, 9),
    )


def test_operators_outside_the_table_use_pytorchs_decomposition():
    def long_tail(x):
        return (
            F.hardshrink(x),
            F.huber_loss(x, x.flip(0)),
            torch.kron(x, x),
            x.clone().logit_(0.1),
            x.hsplit(2),
        )

    check(long_tail, randn(3, 4))
