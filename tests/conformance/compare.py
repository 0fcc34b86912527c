"""What it means to equal eager PyTorch."""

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
