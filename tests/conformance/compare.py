"""What it means to equal eager PyTorch."""

import math

import torch

RELATIVE_TOLERANCE = 1e-4
ABSOLUTE_TOLERANCE = 1e-5  # Times the largest finite magnitude, where that is over 1.


def assert_same_outputs(got, want):
    assert len(got) == len(want), f"{len(got)} outputs, expected {len(want)}"
    for index, (got_value, want_value) in enumerate(zip(got, want, strict=True)):
        if want_value is None or got_value is None:
            assert got_value is want_value, f"output {index} is {got_value}, expected {want_value}"
        else:
            _assert_same(torch.as_tensor(got_value), torch.as_tensor(want_value), f"output {index}")


def assert_same_distribution(got, want):
    """Samples lie along the first axis. Kolmogorov and Smirnov's test, for each element and for their sum."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{got.dtype} {list(got.shape)} was drawn"
    got, want = (_with_sums(x.reshape(len(x), x[0].numel()).double().nan_to_num()) for x in (got, want))
    # Two samples of one distribution are further apart once in 1e7 times.
    limit = math.sqrt(math.log(2e7 * len(want)) / want.shape[1])
    # Equal values may differ by rounding.
    places = torch.cat([got, want], 1)
    places = places + 1e-5 * places.abs()
    counts = [torch.searchsorted(x.sort(1).values, places, right=True) for x in (got, want)]
    gap = float((counts[0] - counts[1]).abs().max()) / want.shape[1]
    assert gap <= limit, f"the distributions are {gap:.3f} apart, where {limit:.3f} is allowed"


def _with_sums(samples):
    """A row for each element. A sum shows how they depend on each other, and its weights keep it uneven."""
    weights = torch.linspace(1, 2, samples.shape[1], dtype=torch.float64)
    return torch.cat([samples.T, (samples @ weights)[None]]).contiguous()


def _assert_same(got, want, name):
    assert got.dtype == want.dtype, f"{name} is {got.dtype}, expected {want.dtype}"
    assert got.shape == want.shape, f"{name} has shape {list(got.shape)}, expected {list(want.shape)}"
    if want.is_complex():
        got, want = (torch.view_as_real(value.resolve_conj()) for value in (got, want))
    if want.is_floating_point():
        got, want = got.double(), want.double()
        scale = max([1.0, *want[want.isfinite()].abs().tolist()])
        same = torch.isclose(got, want, RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE * scale, equal_nan=True)
    else:
        same = got == want
    if not same.all():
        first = tuple((~same).nonzero()[0].tolist())
        raise AssertionError(
            f"{name} differs in {int((~same).sum())} of {same.numel()} values; "
            f"at {list(first)} it is {got[first].item()}, expected {want[first].item()}"
        )
