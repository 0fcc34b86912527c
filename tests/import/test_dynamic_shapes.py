import pytest
import rushlight
import torch
import torch.nn.functional as F
from checks import Function, assert_matches, check
from torch import nn, randn
from torch.export import Dim


@pytest.mark.parametrize("bound", [64, None])
def test_cnn_with_any_batch_and_image_size(bound):
    layers = [nn.Conv2d(3, 20, 3, 2, 1), nn.BatchNorm2d(20), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    layers += [nn.Conv2d(20, 20, 3, padding=1, groups=20), nn.ConvTranspose2d(20, 4, 4, 2, 1)]
    layers += [nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.AdaptiveAvgPool2d(2), nn.Flatten()]
    side = Dim.DYNAMIC(min=8, max=bound)
    then = [(randn(shape),) for shape in ((1, 3, 8, 9), (8, 3, 41, 17), (2, 3, 16, 20))]
    check(
        nn.Sequential(*layers),
        randn(3, 3, 16, 20),
        shapes=[{0: Dim("n", max=bound), 2: side, 3: side}],
        then=then,
    )


def test_resizing_to_the_same_size():
    def resized(x):
        options = [{"mode": mode} for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")]
        options += [{"mode": mode, "antialias": True} for mode in ("bilinear", "bicubic")]
        images = [F.interpolate(x, scale_factor=1.05, **option) for option in options]
        return [
            *images,
            *(F.interpolate(x[0], scale_factor=1.05, mode=mode) for mode in ("nearest", "linear")),
        ]

    then = [(randn(1, 2, *sides),) for sides in ((8, 30), (30, 16), (16, 9))]
    check(resized, randn(1, 2, 40, 100), shapes=[{2: Dim.DYNAMIC, 3: Dim.DYNAMIC}], then=then)


def test_size_arithmetic():
    def uses_sizes(x):
        n = x.shape[0]
        sliced = (
            x[n // 2 :],
            x[::3],
            x[-3:],
            x[1:-1],
            x[: torch.sym_int(n * 0.7)],
            x.roll(2, 0),
            x.repeat(2, 1),
            x.reshape(-1, 2),
        )
        made = torch.arange(n) * (n % 3), torch.ones(n, n).tril(), F.pad(x, (0, 0, 1, n % 4))
        return sliced, made, x / n**0.5, x * (n / 3), x.var(0), n * 2 + 1

    check(uses_sizes, randn(10, 4), shapes=[{0: Dim.DYNAMIC}], then=[(randn(n, 4),) for n in (7, 33, 8)])


def test_sizes_that_depend_on_data():
    def select(x):
        positive = x[x > 0]
        count = (x > 1).sum().item()
        torch._check(count >= 0)
        return (
            positive * 2,
            x.nonzero(),
            x.round().unique(return_counts=True),
            torch.ones(count),
            x * x.max().item(),
        )

    check(select, randn(5, 6), then=[(randn(5, 6) * 9,), (-torch.rand(5, 6),), (torch.zeros(5, 6),)])


def test_numbers_as_outputs():
    check(lambda x: (x.max().item() * 2, (x[0] > 0).item(), x.argmax().item()), randn(5), then=[(randn(5),)])


def test_attention_over_any_depth():
    def attend(x):
        return F.scaled_dot_product_attention(x, x, x)

    check(attend, randn(2, 5, 8), shapes=[{1: Dim.DYNAMIC, 2: Dim.DYNAMIC}], then=[(randn(2, 9, 3),)])


def test_integer_input():
    check(
        lambda x, n: (x.repeat(n) + n, n - 1), randn(3), 4, shapes=[None, Dim.DYNAMIC], then=[(randn(3), 7)]
    )


def test_ranges_and_equalities_are_checked():
    n = Dim("n", min=3, max=8)
    args = randn(4), randn(4), randn(9)
    net = check(lambda x, y, z: x + y + z[1::2], *args, shapes=[{0: n}, {0: n}, {0: 2 * n + 1}])
    for sizes, message in [
        ((9, 9, 19), r"'args_0' has shape \[9\].*range 3 to 8"),
        ((2, 2, 5), "range 3 to 8"),
        ((4, 5, 9), r"'args_1' has shape \[5\].*which here is \[4\]"),
        ((4, 4, 8), r"'args_2' has shape \[8\].*which here is \[9\]"),
    ]:
        with pytest.raises(rushlight.InputError, match=message):
            net(*map(randn, sizes))
    assert_matches(net(*args), args[0] + args[1] + args[2][1::2])


def test_a_branch_that_export_took_is_checked():
    net = check(
        lambda x: x + 1 if x.shape[0] % 3 else x, randn(4), shapes=[{0: Dim.AUTO}], then=[(randn(5),)]
    )
    with pytest.raises(rushlight.InputError, match="exported for inputs where"):
        net(randn(6))


def test_a_size_of_one_that_would_change_the_rank_is_refused():
    net = check(lambda x: x.squeeze(), randn(4, 1), shapes=[{0: Dim.AUTO}])
    with pytest.raises(rushlight.InputError, match="did not squeeze"):
        net(randn(1, 1))


def test_bounded_sizes_are_planned_and_unbounded_ones_are_not():
    def report(size):
        model = Function(lambda x: (x @ x.T).sum())
        return rushlight.compile(model, (randn(4, 3),), dynamic_shapes=(({0: size},),)).report

    assert "40 kB of arena\n" in report(Dim("n", max=100))
    assert "more as unbounded sizes need it" in report(Dim("n"))


def asserting(x, i):
    torch._assert_async((x < 100).all(), "x is too large")
    return x[i] // i


@pytest.mark.parametrize(
    ("x", "i", "message"),
    [
        (5, 7, "index 7 is out of range"),
        (5, -4, "index -4"),
        (5, 0, "division by zero"),
        (500, 1, "x is too large"),
    ],
)
def test_bad_data_names_its_line_and_leaves_the_model_usable(x, i, message):
    good = torch.tensor([4, 5, 6]), torch.tensor([-1])
    net = check(asserting, *good)
    with pytest.raises(rushlight.InputError, match=message + r".*checks.py:\d+"):
        net(torch.full((3,), x), torch.tensor([i]))
    assert_matches(net(*good), asserting(*good))
