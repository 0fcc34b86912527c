"""Whole models on the target vulkan equal eager PyTorch, and bad data is an error that names its cause."""

import pytest
import rushlight
import torch
from checks import Function, assert_matches, check, compiled, decibels, is_whole, steps_of
from shader_ops import SHADERS, rgba_bias
from torch import nn, randint, randn
from torch.export import Dim
from torch.nn import functional as F


def on_gpu(model, *args, **options):
    return check(model, *args, target="vulkan", **options)


def cnn():
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.Hardswish()),
        *(nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.ReLU(), nn.Conv2d(16, 32, 1)),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10)),
    ).eval()


def test_a_transformer_with_varying_sizes_is_one_partition():
    model = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval()
    shapes = [{0: Dim("batch", max=4), 1: Dim("length", max=99)}]
    assert is_whole(compiled(model, randn(2, 9, 32), shapes=shapes, target="vulkan"))
    later = [(randn(batch, length, 32),) for batch, length in [(1, 1), (4, 99), (3, 8), (1, 1)]]
    on_gpu(model, randn(2, 9, 32), shapes=shapes, then=later)


def test_more_sets_of_sizes_than_recordings_are_kept():
    later = [(randn(length % 40 + 1, 3),) for length in range(50)]
    on_gpu(lambda x: x.cumsum(0).tanh(), randn(5, 3), shapes=[{0: Dim("length")}], then=later)


def test_a_size_may_come_from_an_input_that_the_gpu_does_not_read():
    shapes, then = [None, {0: Dim("length")}], [(randn(1, 2, 41), randn(length)) for length in (41, 82)]
    on_gpu(lambda x, like: F.interpolate(x, like.shape), randn(1, 2, 41), randn(5), shapes=shapes, then=then)


def test_whole_results_are_whole():
    def model(x, powers):
        roots, quotients = (x * x).sqrt(), x * x[:, None] / x
        logarithms = (2**powers).log2(), (10 ** powers[30:40]).log10()
        return roots, quotients, x / x[:, None], x[:, None] ** powers[30:34], *logarithms

    on_gpu(model, torch.arange(1.0, 200), torch.arange(-30.0, 60), tolerance=0)


def test_whole_means_are_whole():
    x = torch.arange(1.0, 9)[:, None].repeat(1, 41)  # 41 times its rounded inverse is below 1.
    on_gpu(lambda x: (x.mean(1), F.avg_pool1d(x.repeat(1, 2), 41, 1)), x, tolerance=0)


def test_adaptive_pools_whose_sizes_multiply_beyond_32_bits():
    def model(x):
        return F.adaptive_max_pool1d(x, 44_100), F.adaptive_avg_pool1d(x, 100_000)

    on_gpu(model, randn(1, 160_000))


def test_empty_tensors():
    later = [(randn(0, 4),), (randn(3, 4),)]
    model = Function(lambda m, x: (m.layer(x).relu(), x.sum(0)), layer=nn.Linear(4, 4))
    on_gpu(model, randn(5, 4), shapes=[{0: Dim("rows", min=0)}], then=later)


def running_total(m, x):
    m.total.add_(m.layer(x))
    return m.total * 2


def test_state_lasts_until_a_reset():
    model, x = Function(running_total, layer=nn.Linear(4, 4), total=torch.ones(4)), randn(4)
    program = compiled(model, x, target="vulkan")
    net, other = rushlight.load(program), rushlight.load(program)
    with torch.no_grad():
        wanted = [model(x) for _ in range(3)]
    assert is_whole(program)
    assert_matches([net(x), net(x), other(x), net(x)], [wanted[i] for i in (0, 1, 0, 2)])
    net.reset()
    assert_matches(net(x), wanted[0])


@pytest.mark.parametrize(
    "update", [lambda m, i, x: m.rows.index_copy_(0, i, x), lambda m, i, x: m.rows.add_(m.table[i] * x)]
)
def test_a_bad_index_leaves_the_state_as_it_was(update):
    model = Function(lambda *args: update(*args) + 0, rows=torch.zeros(4), table=randn(4))
    net = on_gpu(model, torch.tensor([0]), randn(1))
    with pytest.raises(rushlight.InputError, match="index 9"):
        net(torch.tensor([9]), randn(1))
    args = torch.tensor([1]), randn(1)
    assert_matches(net(*args), model(*args))


def test_methods_share_state_between_the_gpu_and_the_cpu():
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(5))

        def forward(self, x, sorts):
            return self.total.copy_(self.total.sort().values * x if sorts else self.total + x.exp()).sum()

    model, x = Total(), randn(5)
    methods = {str(sorts): rushlight.Method(model, (x, sorts)) for sorts in (False, True)}
    net = rushlight.load(rushlight.compile(methods, target="vulkan"))
    for sorts in (False, False, True, False, True, True, False):
        assert_matches(net.method(str(sorts))(x, sorts), model(x, sorts))


def test_what_the_gpu_lacks_stays_on_the_cpu_with_its_reason():
    def model(x):
        kept = (x @ x).relu()
        return (kept[kept > 1].sort().values * 2).exp(), x.double().sin()

    report = compiled(model, randn(6, 6), target="vulkan").report
    assert "the GPU has no kernel for sort" in report and "the GPU has no float64" in report
    on_gpu(model, randn(6, 6), then=[(torch.zeros(6, 6),), (randn(6, 6),)])


def test_keep_on_cpu():
    model, x = cnn(), randn(1, 3, 16, 16)
    program = compiled(model, x, target="vulkan", keep_on_cpu=["module:5"])
    assert len(program.partitions) == 2 and sum(steps_of(program).values()) >= 1
    assert_matches(rushlight.load(program)(x), model(x))


def test_a_branch_is_steered_by_the_cpu():
    def model(x):
        y = (x @ x).tanh()
        return torch.cond(x.sum() > 0, lambda y: y @ y, lambda y: y + 1, (y,)).sigmoid()

    on_gpu(model, randn(4, 4).abs(), then=[(-randn(4, 4).abs(),)])


def test_a_users_shader_is_inside_the_partition():
    model = Function(
        lambda m, x: m.after(rgba_bias(m.before(x))), before=nn.Conv2d(3, 4, 3), after=nn.Conv2d(4, 5, 1)
    )
    x = randn(1, 3, 9, 8)
    program = compiled(model, x, target="vulkan", custom_ops={rgba_bias: SHADERS["shaded::rgba_bias"]})
    assert is_whole(program)
    assert_matches(rushlight.load(program)(x), model(x))


def test_numbers_that_are_not_finite_pass_through():
    x = randn(6, 8)
    x[0, 1], x[1, 2], x[2, 3], x[3] = torch.nan, torch.inf, -torch.inf, -torch.inf

    def model(x):
        pooled = F.max_pool1d(x[None], 2)
        return (
            x * x * 0,
            x - x,
            x.relu(),
            x.clamp(-1, 1),
            x.amax(1),
            x.argmax(1),
            x.softmax(1),
            x.tanh(),
            x.sigmoid(),
            pooled,
        )

    on_gpu(model, randn(6, 8), then=[(x,)])


@pytest.mark.parametrize(
    ("model", "good", "bad", "message"),
    [
        (nn.Embedding(7, 4), [6, 0], [1, 7], r"index 7 is out of range for an axis of size 7 \(in node"),
        (lambda x: x * 2 + 1, [6, -9], [1, 2**40], "does not fit the GPU's 32 bits.*keep_on_cpu"),
        (lambda x: x * x, [6, -9], [1, 2**20], "does not fit the GPU's 32 bits"),
        (lambda x: 12 // x, [6, -9], [1, 0], "integer division by zero"),
    ],
)
def test_bad_data_is_an_error_and_the_model_lives(model, good, bad, message):
    good = torch.tensor(good)
    net = on_gpu(model, good)
    with pytest.raises(rushlight.InputError, match=message):
        net(torch.tensor(bad))
    assert_matches(net(good), model(good))


def test_a_driver_may_not_reorder_the_models_sums():
    on_gpu(lambda x, y: ((x + 12582912) - 12582912, (x + y) - y), 9 * randn(8), 1e7 * randn(8), tolerance=0)


def test_hashes_sentinels_and_integer_products_stay_on_the_cpu():
    def model(own, x):
        least = torch.where(x > 5, x, torch.iinfo(torch.int64).min).amax(-1)
        return own.table(x * 1_000_003 % 7), least, F.conv1d(x, x[:, None, :2], groups=2)

    on_gpu(Function(model, table=nn.Embedding(7, 4)), torch.tensor([[1, 2, 3], [50_000, 4, 9]]))


@pytest.mark.parametrize("options", [{"precision": "fp16"}, {"quantize": "int8"}, {"quantize": "da8w8"}])
def test_narrow_formats_are_as_near_as_on_the_cpu(options):
    model, x = cnn(), randn(4, 3, 16, 16)
    ratios = {}
    for target in ("cpu", "vulkan"):
        program = compiled(model, x, target=target, calibration=[x], **options)
        ratios[target] = decibels(rushlight.load(program)(x), model(x))
    assert is_whole(program) and min(ratios["cpu"] - 3, 55) < ratios["vulkan"] < 100


def test_the_guard_keeps_what_float16_cannot_hold_in_float32():
    model, x = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16)), 1e6 * randn(40, 16)
    program = compiled(model, x, target="vulkan", precision="fp16")
    assert decibels(rushlight.load(program)(x), model(x)) > 40


def test_profile_times_each_kernel():
    report = rushlight.profile(compiled(cnn(), randn(1, 3, 32, 32), target="vulkan"), seconds=0.01)
    times = {event["module"]: event["count"] for event in report["events"] if event["unit"] == "nanoseconds"}
    assert len(times) == 5 and min(times.values()) > 0


def test_compare_sees_inside_the_partition():
    model, x = cnn(), randn(1, 3, 32, 32)
    program = compiled(model, x, target="vulkan", intermediates=True)
    with torch.no_grad():
        model[5].weight[:16] *= -1
    report = rushlight.compare(program, model, (x,))
    assert is_whole(program) and report["first_diverging"]["module"] == "5"


def test_load_chooses_a_gpu():
    (name,) = (each for each in rushlight.backends() if each.startswith("vulkan:"))
    program, x = compiled(torch.sin, randn(4), target="vulkan"), randn(4)
    for gpu in (0, name, "LLVMpipe"):
        assert_matches(rushlight.load(program, gpu=gpu)(x), x.sin())
    for gpu in (1, "Adreno"):
        with pytest.raises(rushlight.InputError, match=f"there is no GPU '{gpu}'.*llvmpipe"):
            rushlight.load(program, gpu=gpu)


def test_a_row_that_is_too_long_for_a_shader_is_right_or_refused():
    net = on_gpu(lambda x: x.cumsum(0), randint(3, (9,)), shapes=[{0: Dim("length")}])
    with pytest.raises(rushlight.InputError, match="too long for the GPU"):
        net(randint(3, (9_000_000,)))


@pytest.mark.sweep
def test_weights_beyond_the_largest_binding():
    model = nn.Sequential(nn.Embedding(70_000, 512), nn.Linear(512, 70_000))
    tokens = torch.tensor([0, 34_999, 35_000, 69_999])
    assert is_whole(compiled(model, tokens, target="vulkan"))
    on_gpu(model, tokens)
    on_gpu(nn.Conv2d(512, 1400, 7), randn(1, 512, 7, 7))
