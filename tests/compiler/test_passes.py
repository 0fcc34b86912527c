"""What the passes make of a graph shows in the steps of its plan. Results are held against PyTorch."""

import re
from pathlib import Path

import pytest
import rushlight
import torch
import torch.nn.functional as F
import torchvision
from checks import Function, assert_matches, check, compiled, steps_of
from torch import nn, randn

from bench.weights import image_model


def checked_steps(model, *args):
    check(model, *args)
    return steps_of(compiled(model, *args))


def arena_kilobytes(program):
    return int(re.search(r"(\d+) kB of arena", program.report)[1])


@pytest.mark.parametrize("decomposed", [False, True])
def test_a_residual_block_is_only_its_convolutions(decomposed):
    block = nn.Sequential(
        nn.Conv2d(3, 8, 3), torchvision.models.resnet.BasicBlock(8, 8), nn.AdaptiveAvgPool2d(1)
    )
    module, args = image_model(block, size=12)
    exported = torch.export.export(module, args)
    program = rushlight.compile(exported.run_decompositions() if decomposed else exported)
    assert steps_of(program) == {"conv": 3, "reduce": 1}
    assert_matches(rushlight.load(program)(*args), module(*args))


def test_padding_scales_and_activations_join_a_convolution():
    def layer(m, x):
        y = (m.conv(F.pad(x, (0, 1, 2, 1))) - m.shift) / 0.7
        return (y * y.sigmoid()).permute(0, 2, 3, 1)

    model = Function(layer, conv=nn.Conv2d(3, 5, 3, 2), shift=randn(5, 1, 1))
    assert checked_steps(model, randn(1, 3, 8, 8)) == {"conv": 1}


@pytest.mark.parametrize("batch", [1, 2])
def test_an_inverted_residual_block_keeps_its_widest_tensor_out_of_memory(batch):
    config = torchvision.models.efficientnet.MBConvConfig(6, 5, 1, 16, 16, 1)
    block = torchvision.models.efficientnet.MBConv(config, 0, nn.BatchNorm2d)
    module, _ = image_model(nn.Sequential(nn.Conv2d(3, 16, 1), block, nn.AdaptiveAvgPool2d(1)), size=30)
    assert checked_steps(module, randn(batch, 3, 30, 30)) == {"conv": 4, "expanded_conv": 1, "reduce": 1}


@pytest.mark.parametrize(("channels", "size"), [(64, 30), (160, 7)])
def test_winograd_is_as_accurate_as_a_direct_convolution(channels, size):
    check(nn.Conv2d(channels, channels, 3, padding=1), randn(1, channels, size, size))


def test_elementwise_functions_in_a_row_are_one_step():
    def gate(m, x, y):
        return (y - (m.scale / (y.sigmoid() + x.exp()).clamp(0.5, 3)).tanh()) * y

    model = Function(gate, scale=randn(70, 1))
    assert checked_steps(model, randn(3, 70, 50), randn(3, 50, 70).mT) == {"elementwise_run": 1}
    check(lambda x, y: sum([x.sin(), y, x, 3] * 6).abs(), randn(5000), randn(1))


def branches(m, x):
    a = m.a(x).relu()
    inner = torch.cat([a, m.b(a)], 1)
    return torch.cat([F.max_pool2d(a, 3, 1, 1), inner, a.sin()], 1).mean((2, 3))


def test_layers_write_straight_into_a_concatenation():
    model = Function(branches, a=nn.Conv2d(3, 5, 1), b=nn.Conv2d(5, 20, 3, padding=1))
    assert "copy" not in checked_steps(model, randn(2, 3, 6, 7))
    samples = [(randn(2, 3, 6, 7),)]
    check(model, *samples[0], quantize="int8", calibration=samples, tolerance=0.05)


@pytest.mark.parametrize("axis", [0, 1])
def test_parts_of_a_concatenation_outlive_it(axis):
    def join(x):
        a, b = x.sin(), x.T.cos().T
        whole = torch.cat([a, b, a, x], axis)
        return whole.exp() + 1, a * 2, torch.cat([b, a], 1 - axis), b

    shapes = [{0: torch.export.Dim("rows", max=9)}]
    check(join, randn(3, 4), shapes=shapes, then=[(randn(9, 4),)])


@pytest.mark.parametrize("axis", [0, 1])
def test_a_list_that_grows_is_not_copied(axis):
    def grow(x):
        parts = [x.sin()]
        for _ in range(4):
            parts.append(torch.cat(parts, axis).cos().sum(axis, keepdim=True).exp())
        return torch.cat(parts, axis).tanh()

    def keep_each(x):
        a, b, c = x.sin(), x.cos(), x.exp()
        first = torch.cat([a, b], axis)
        return (
            first.relu_(),
            torch.cat([a, b, c], axis),
            torch.cat([a, b, c, a], 1 - axis),
            torch.cat([a, c, b], axis),
        )

    assert "copy" not in checked_steps(grow, randn(3, 4))
    check(keep_each, randn(3, 4))


def test_a_result_with_two_users_is_not_fused_away():
    model = Function(lambda m, x: (y := m.linear(x), y.relu(), y * 2), linear=nn.Linear(4, 5))
    assert checked_steps(model, randn(3, 4)) == {"matmul": 1, "unary": 1, "binary": 1}


def test_nothing_moves_across_an_activation_or_onto_the_wrong_axis():
    def layer(m, x):
        return (
            m.a(x).relu() * m.scale + x,
            m.b(x) * m.scale[:, None],
            (m.c(x) + x) * m.scale,
            m.scale - m.d(x),
        )

    check(Function(layer, **{name: nn.Linear(4, 4) for name in "abcd"}, scale=randn(4)), randn(4, 4))


def test_the_transposes_of_attention_cost_nothing():
    def attend(m, x):
        q, k, v = m.qkv(x).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        return m.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)) + x

    model = Function(attend, qkv=nn.Linear(8, 24), out=nn.Linear(8, 8))
    assert checked_steps(model, randn(2, 5, 8)) == {"matmul": 2, "attention": 1}


def test_constants_are_computed_once_and_equal_work_is_shared():
    model = Function(
        lambda m, x: x.exp() * (m.table.sin() @ m.table.T).softmax(0) + x.exp(), table=randn(4, 6)
    )
    assert checked_steps(model, randn(4, 4)) == {"elementwise_run": 1}


def test_a_computed_constant_joins_a_size_that_varies():
    model = Function(lambda m, x: torch.cat([m.first * 2, x]), first=randn(2, 4))
    check(model, randn(3, 4), shapes=[{0: torch.export.Dim.DYNAMIC}], then=[(randn(5, 4),)])


def test_a_large_constant_from_small_parts_stays_out_of_the_file():
    def masked(x):
        return (x * (torch.arange(2000)[:, None] - torch.arange(2000.0))).sum(0)

    check(masked, randn(2000))
    assert len(bytes(compiled(masked, randn(2000)))) < 100_000


def test_elementwise_steps_work_in_place_and_dead_buffers_are_reused():
    x = randn(100, 100)
    assert arena_kilobytes(compiled(lambda x: ((x + 1).sin() * 2).cos().sum(), x)) == 40
    assert arena_kilobytes(compiled(lambda x: x.cumsum(0).cumsum(1).cumsum(0).cumsum(1).sum(), x)) == 80


def test_a_cache_is_updated_in_place():
    model = Function(lambda m, i, x: m.cache.index_copy_(0, i, x).sum(0), cache=torch.zeros(1000, 4))
    assert checked_steps(model, torch.tensor([3]), randn(1, 4)) == {"scatter": 1, "reduce": 1}


def test_an_inner_loop_starts_from_the_same_state_each_time():
    def repeat(times, step, start):
        return torch.while_loop(
            lambda i, _: i < times, lambda i, x: (i + 1, step(x)), (torch.tensor(0), start)
        )[1]

    def forward(m, x):
        total = repeat(3, lambda total: total + repeat(2, lambda h: h * 2 + x, m.state), torch.zeros(4))
        m.state.copy_(total)
        return total

    check(Function(forward, state=randn(4)), randn(4), then=[(randn(4),)])


def test_the_same_model_gives_the_same_bytes(tmp_path):
    module, args = image_model(nn.Sequential(nn.Conv2d(3, 5, 3), nn.BatchNorm2d(5), nn.Flatten()), size=8)
    first = bytes(rushlight.compile(module, args))
    assert first == bytes(rushlight.compile(module, args, dump=tmp_path / "stages"))
    assert b"site-packages" not in first
    stages = sorted(path.name for path in (tmp_path / "stages").iterdir())
    names = ["1-imported", "2-quantized", "3-partitioned", "4-simplified", "5-fused", "6-lowered"]
    assert stages == [f"forward.{name}.txt" for name in names]


def spelled_attention(q, k, v):
    return (q @ k.mT / 3).softmax(-1) @ v


def spelled_norm(m, x):
    x = x - x.mean(-1, keepdim=True)
    return x / (x.square().mean(-1, keepdim=True) + 1e-5).sqrt() * m.weight + m.bias


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
@pytest.mark.parametrize("batches", [((), (), ()), ((2, 3),) * 3, ((2, 3), (3,), (2, 1)), ((), (), (4,))])
def test_attention_that_is_spelled_out(batches, dtype):
    args = [
        torch.randn(*batch, *shape, dtype=dtype)
        for batch, shape in zip(batches, [(5, 8), (7, 8), (7, 4)], strict=True)
    ]
    check(spelled_attention, *args, tolerance=4e-3 if dtype is torch.float16 else 1e-5)
    if dtype is torch.float32 and len(set(batches)) == 1:
        assert "attention" in steps_of(compiled(spelled_attention, *args))


@pytest.mark.parametrize("shape", [(6,), (1, 1, 6), (4, 1), ()])
def test_a_norm_that_is_spelled_out(shape):
    module, x = Function(spelled_norm, weight=torch.randn(shape), bias=torch.randn(shape)), torch.randn(4, 6)
    check(module, x)
    assert "norm" in steps_of(compiled(module, x))


def test_a_constant_row_normalizes_to_zeros():
    check(nn.LayerNorm(700, 1e-12), torch.cat([torch.full((1, 700), -3.7), randn(1, 700)]))


def test_the_architecture_page_shows_real_dumps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], {})
    quoted = re.findall(r"From `(\S+)`:\n\n```text\n(.*?)\n```", page, re.DOTALL)
    assert len(quoted) == 3
    for name, lines in quoted:
        dump = (tmp_path / "stages" / name).read_text()
        assert [line for line in lines.splitlines() if line.removesuffix("...") not in dump] == []
