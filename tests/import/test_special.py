"""Special functions over their whole range, windows, histograms and segments."""

import numpy as np
import pytest
import rushlight
import scipy.special
import torch
from checks import check, compiled
from torch import rand, randn, special

WIDE = torch.cat(
    [torch.logspace(-12, 2.7, 300, dtype=torch.float64), torch.linspace(0.03, 29.9, 300, dtype=torch.float64)]
)
SIGNED = torch.cat([WIDE, -WIDE])


def assert_near_scipy(ours, theirs, *args):
    """PyTorch's own are less exact for several of these."""
    got = rushlight.load(compiled(ours, *args, verify=False))(*args)
    np.testing.assert_allclose(got, theirs(*(x.numpy() for x in args)), rtol=1e-7, atol=1e-300)


@pytest.mark.parametrize(
    ("name", "theirs", "x"),
    [
        *((name, name, SIGNED) for name in ("i0", "i1", "i0e", "i1e", "erfcx", "log_ndtr")),
        *((f"bessel_{name}", name, WIDE) for name in ("j0", "j1", "y0", "y1")),
        *((f"modified_bessel_{name}", name, WIDE) for name in ("k0", "k1")),
        ("scaled_modified_bessel_k1", "k1e", WIDE * 1e3),
        ("ndtri", "ndtri", torch.cat([(-WIDE).exp(), torch.tensor([0, 1, -1, 2])])),
    ],
)
def test_of_one_argument(name, theirs, x):
    assert_near_scipy(getattr(special, name), getattr(scipy.special, theirs), x)


def test_airy():
    assert_near_scipy(special.airy_ai, lambda x: scipy.special.airy(x)[0], SIGNED[SIGNED < 90])


def test_of_two_arguments():
    a, x = WIDE[5::7, None], WIDE[::5]
    assert_near_scipy(special.gammainc, scipy.special.gammainc, a, x)
    assert_near_scipy(special.gammaincc, scipy.special.gammaincc, a[a > 1e-5][:, None], x)
    assert_near_scipy(special.zeta, scipy.special.zeta, 1 + a[a < 20][:, None], x)
    large = torch.logspace(3, 9, 13, dtype=torch.float64)[:, None]
    assert_near_scipy(
        special.gammainc, scipy.special.gammainc, large, large + large.sqrt() * torch.arange(-1, 4)
    )


@pytest.mark.parametrize("order", range(5))
def test_polygamma(order):
    check(lambda x: torch.polygamma(order, x).asinh(), 20 * randn(300, dtype=torch.float64), tolerance=1e-8)


def test_frexp():
    x = torch.tensor([0, 1, -0.5, 1e-44, 3e38, 2 - 2**-23, float("inf"), float("nan")])
    check(lambda x: (*x.frexp(), *(x.double() * (1 - 2**-53)).frexp()), torch.cat([x, randn(9)]), tolerance=0)


@pytest.mark.parametrize("is_periodic", [False, True])
def test_windows(is_periodic):
    windows = [
        getattr(torch, f"{name}_window") for name in ("hann", "hamming", "blackman", "bartlett", "kaiser")
    ]
    check(
        lambda x: [x * window(length, is_periodic) for window in windows for length in (0, 1, 3, 8, 65)],
        randn(1),
    )


def test_histograms():
    def body(x, weights):
        counts, edges = torch.histogramdd(x, [3, 4], weight=weights, density=True)
        uneven = torch.histogram(x.round(), torch.tensor([-1.0, 0, 0.5, 1]))
        return counts, *edges, *uneven, *torch.histogram(x, 7, range=(-1.0, 2.0))

    check(body, randn(500, 2), rand(500), then=[(torch.ones(500, 2), rand(500))])


@pytest.mark.parametrize("kind", ["sum", "mean", "max", "min", "prod"])
def test_segments(kind):
    def body(x, lengths):
        offsets = lengths.cumsum(0)
        return torch.segment_reduce(x, kind, lengths=lengths), torch.segment_reduce(
            x, kind, offsets=offsets, initial=0.5
        )

    check(body, randn(9, 3), torch.tensor([2, 0, 4, 3]), then=[(randn(9, 3), torch.tensor([0, 9, 0, 0]))])
