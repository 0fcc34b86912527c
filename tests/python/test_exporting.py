"""What `compile` does about modules that `torch.export` alone does not take."""

import math
import operator

import pytest
import rushlight
import torch
import torch.nn.functional as F
from checks import Function, assert_matches, check, compiled, steps_of
from torch import nn, randn
from torch.export import Dim
from torch.nn.utils import rnn
from transformers import LlamaConfig, LlamaModel
from transformers.modeling_outputs import BaseModelOutput

RECURRENT = {
    "lstm": lambda: nn.LSTM(5, 6, 2, bidirectional=True, batch_first=True),
    "projected": lambda: nn.LSTM(5, 6, proj_size=3),
    "gru": lambda: nn.GRU(5, 6, bias=False),
    "tanh": lambda: nn.RNN(5, 6, batch_first=True),
    "relu": lambda: nn.RNN(5, 6, nonlinearity="relu", bidirectional=True),
}


@pytest.mark.parametrize("ending", [torch.clone, torch.sinc], ids=["as exported", "decomposed"])
@pytest.mark.parametrize("name", RECURRENT)
def test_a_recurrent_layer_takes_any_length_and_batch(name, ending):
    def body(m, x):
        y, state = m.layer(x)
        return ending(y), state

    shapes = [{0: Dim("rows"), 1: Dim("columns", max=99)}]
    then = [(randn(*sizes, 5),) for sizes in ((1, 1), (9, 2), (2, 40))]
    check(Function(body, layer=RECURRENT[name]()), randn(3, 7, 5), shapes=shapes, then=then, tolerance=1e-4)


def test_it_is_still_one_step():
    program = compiled(nn.GRU(5, 6), randn(7, 2, 5), shapes=({0: Dim("time")},))
    assert steps_of(program)["recurrence"] == 1
    with pytest.raises(rushlight.InputError, match="at least one step"):
        rushlight.load(program)(randn(0, 2, 5))


@pytest.mark.parametrize("name", RECURRENT)
def test_packed_sequences(name):
    def body(m, x, lengths):
        y, state = m.layer(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))
        return *rnn.pad_packed_sequence(y, padding_value=-1.0), state, y.data

    def batch(*lengths):
        return randn(max(lengths) + 1, len(lengths), 5), torch.tensor(lengths)

    shapes = [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}, {0: Dim.DYNAMIC}]
    model, then = Function(body, layer=RECURRENT[name]()), [batch(1, 1), batch(3, 30, 3, 9, 1)]
    net = check(model, *batch(4, 7, 2), shapes=shapes, then=then, tolerance=1e-4)
    with pytest.raises(rushlight.InputError, match="each length must be"):
        net(*batch(3, 0))


def test_packed_sequences_that_are_sorted_and_have_a_first_state():
    def body(m, x, lengths, state):
        y, _ = m.layer(rnn.pack_padded_sequence(x, lengths, True), (state, state))
        return rnn.pad_packed_sequence(y, True, total_length=x.shape[1])[0] * x[..., :1]

    model, args = (
        Function(body, layer=nn.LSTM(5, 6)),
        (randn(3, 8, 5), torch.tensor([6, 6, 1]), randn(1, 3, 6)),
    )
    check(model, *args)
    assert steps_of(compiled(model, *args))["recurrence"] == 1


SIZES = {
    "ceil": lambda n, k: math.ceil(n / 3) + math.ceil(n * 0.3),
    "floor": lambda n, k: math.floor(n / k) + math.floor(n * 0.7),
    "round": lambda n, k: round(n / 2) + 20 * round(n * 0.75) + round(n / k),
    "round of any float": lambda n, k: round(n * 0.7),
    "abs": lambda n, k: abs(n - 3 * k),
    "sum": lambda n, k: torch.sym_sum([n, k, 1]),
    "masks": lambda n, k: ((n + 7) & ~7) + (n & 0b1011) + (k | 5),
    "bits of two": lambda n, k: (n & k) + 3 * (n | k),
    "xor": lambda n, k: operator.xor(n, 6) + operator.xor(n, k),
}


@pytest.mark.parametrize("name", SIZES)
def test_arithmetic_on_sizes(name):
    def body(x, y):
        return torch.arange(SIZES[name](x.shape[0], y.shape[0]) + 2) * (x[0] * y[0])

    then = [(randn(n), randn(2 + n % 5)) for n in range(2, 36)]
    check(body, randn(13), randn(3), shapes=[{0: Dim.DYNAMIC}] * 2, then=then)


def test_padding_to_a_multiple_and_cropping_back():
    def body(m, x):
        height, width = x.shape[2:]
        return m.up(m.down(F.pad(x, (0, -width % 4, 0, -height % 4))))[..., :height, :width] + x

    model = Function(body, down=nn.Conv2d(2, 5, 4, 4), up=nn.ConvTranspose2d(5, 2, 4, 4))
    then = [(randn(1, 2, *sizes),) for sizes in ((8, 12), (8, 9), (3, 4), (17, 2))]
    check(model, randn(1, 2, 9, 14), shapes=[{2: Dim.DYNAMIC, 3: Dim.DYNAMIC}], then=then)


def test_a_decomposition_may_not_narrow_a_range():
    def by_rows(x):
        return torch.stack([row * 2 for row in x])

    with pytest.raises(rushlight.UnsupportedError, match=r"shape\[0\] varies.*aten.sin.default fixes it"):
        compiled(torch.sin, randn(3, 2), shapes=[{0: Dim("rows")}], custom_ops={"aten.sin.default": by_rows})


def test_pytorch_evaluates_what_we_lack_on_constants():
    def body(m, x):
        values, vectors = torch.linalg.eig(m.w @ m.w.T)
        return (x + values.real) @ torch.linalg.ldl_factor(m.w + 9 * torch.eye(4))[0] @ vectors.abs()

    check(Function(body, w=randn(4, 4)), randn(3, 4))


@pytest.mark.parametrize(
    "write",
    [
        lambda m, x: m.w.add_(x),
        lambda m, x: m.w.T.unbind()[0].copy_(x[0]),
        lambda m, x: setattr(m, "w", x * 2),
    ],
)
def test_state_is_no_constant(write):
    def body(m, x):
        y = torch.linalg.eigvals(m.w)
        write(m, x)
        return y

    with pytest.raises(rushlight.UnsupportedError, match="linalg_eig"):
        compiled(Function(body, w=randn(4, 4)), randn(4, 4), verify=False)


def test_noise_is_no_constant():
    with pytest.raises(rushlight.UnsupportedError, match="linalg_eig"):
        compiled(lambda x: x + torch.linalg.eigvals(torch.randn(3, 3)), randn(3), verify=False)


def test_a_distribution_checks_its_arguments():
    def body(scale, x):
        return torch.distributions.Normal(0.5, scale).log_prob(x)

    net = check(body, torch.rand(4) + 0.1, randn(4))
    with pytest.raises(rushlight.InputError):
        net(-torch.ones(4), randn(4))


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_bytes_are_resized_exactly(mode, antialias):
    def body(x):
        sizes = [(7, 9), (20, 23), (41, 50), (3, 64)]
        return [F.interpolate(x, size, mode=mode, antialias=antialias) for size in sizes]

    def image(*sizes):
        return torch.randint(256, (1, 3, *sizes), dtype=torch.uint8)

    check(body, image(20, 31), shapes=[{2: Dim.DYNAMIC, 3: Dim.DYNAMIC}], then=[(image(90, 6),)])


CURVES = "sqrt rsqrt log log2 log10 log1p expm1 sigmoid"
CIRCLES = "sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"


@pytest.mark.parametrize("name", CURVES.split() + CIRCLES.split())
def test_functions_of_complex_numbers(name):
    z = torch.cat(
        [randn(30, dtype=torch.complex64), torch.tensor([-4 + 0j, complex(-4, -0.0), 9 + 1e-6j, 2j])]
    )
    check(getattr(torch, name), z)


def test_powers_and_roots_of_complex_numbers():
    z, w = randn(2, 20, dtype=torch.complex64)
    check(lambda z, w: (z**w, 2**w, z**-1.5), z, w)
    check(lambda z: (z**0.3, z**0, z.sqrt()), z * (torch.arange(20) > 3))


def test_pytorch_sees_into_a_result_that_is_a_dict():
    model, x = Function(lambda x: {"a": x + 1, "b": [x * 2]}), torch.randn(3)
    got = rushlight.load(rushlight.compile(model, (x,)))(x)
    assert_matches(torch.utils._pytree.tree_leaves(got), torch.utils._pytree.tree_leaves(model(x)))
    assert_matches(torch.utils._pytree.tree_map(torch.neg, got).a, -(x + 1))


def test_the_fields_of_a_result_are_attributes_too():
    x = randn(3)
    result = rushlight.load(compiled(lambda x: BaseModelOutput(last_hidden_state=x + 1), x))(x)
    assert_matches(result.last_hidden_state, x + 1)
    assert list(result) == ["last_hidden_state"] and not hasattr(result, "logits")


def checks_its_input(x):
    assert x.isfinite().all(), "it must be finite"
    if x.min() < -9 or not x.max() < 9:
        raise ValueError(f"{x.min()} is out of range")
    if len(x.shape) == 1 and x[x > 5].shape[0] > 1:
        raise ValueError("too many are large")
    return x * 2


@pytest.mark.parametrize("wrong", [[0, torch.nan, 0], [-10, 0, 0], [0, 0, 9], [6, 6, 0]])
def test_a_check_in_python_becomes_one_at_run_time(wrong):
    net = check(checks_its_input, randn(3), then=[(torch.tensor([6.0, -9, 0]),)])
    with pytest.raises(rushlight.InputError):
        net(torch.tensor(wrong, dtype=torch.float32))


def test_python_may_branch_on_tensors_from_outside_the_module_unless_they_change():
    levels = torch.tensor([0.5, -1, 2])

    def body(x):
        for level in levels[levels > 0]:
            x = x * level if level < 1 else x + torch.rand_like(level).floor() + level.item()
        return x

    assert "random" in compiled(body, randn(3)).report
    check(body, randn(3))
    with pytest.raises(rushlight.Error, match="data-dependent"):
        compiled(lambda x: body(x) + levels.add_(1e-3), randn(3), verify=False)


@pytest.mark.parametrize(
    "write",
    [lambda m: m.count.add_(1), lambda m: m.count[None].add_(1), lambda m: setattr(m, "count", m.count + 1)],
)
def test_python_may_branch_on_buffers_unless_they_are_state(write):
    def body(m, x):
        m.total += x
        return m.total * m.count.numpy().item() if m.count < 1000 else -x

    def model(body):
        return Function(body, count=torch.tensor(3), total=torch.zeros(3))

    check(model(body), randn(3), then=[(randn(3),)])
    writer = model(lambda m, x: (body(m, x), write(m))[0])
    with pytest.raises(rushlight.Error, match="data-dependent"):
        compiled(writer, randn(3), verify=False)
    with pytest.raises(rushlight.Error, match="data-dependent"):
        rushlight.compile({name: rushlight.Method(model(body), (randn(3),)) for name in "ab"})


def test_functions_that_would_fix_a_size_or_read_a_number():
    def body(x):
        assert torch.equal(x, x.clamp(-9, 9))
        assert torch.allclose(x, x.flip(1).flip(1), atol=0.1)
        return (
            torch.cdist(x, x + 1),
            torch.cov(x.T),
            torch.cov(x[:, 0], correction=0),
            torch.as_tensor(x.shape),
        )

    net = check(body, randn(5, 3), shapes=[{0: Dim("rows", min=2)}], then=[(randn(60, 3),)])
    with pytest.raises(rushlight.InputError, match=r"assertion failed|raises an error"):
        net(torch.full((4, 3), 10.0))


def test_lengths_may_be_a_list():
    def body(m, a, b):
        return m.layer(rnn.pack_sequence([a, b], enforce_sorted=False))[1]

    model, shapes = Function(body, layer=nn.GRU(5, 6)), [{0: Dim.DYNAMIC}] * 2
    check(model, randn(4, 5), randn(7, 5), shapes=shapes, then=[(randn(9, 5), randn(3, 5))])


def test_a_layer_may_be_moved_to_where_it_is():
    check(Function(lambda m, x: m.layer.to(x.device, x.dtype)(x), layer=nn.Linear(3, 2)), randn(3))


def test_a_cache_in_a_result_gives_its_tensors():
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    model, tokens = LlamaModel(LlamaConfig(vocab_size=9, **sizes)).eval(), torch.randint(9, (1, 5))
    got, want = rushlight.load(compiled(model, tokens))(tokens), model(tokens)
    for ours, theirs in zip(got.cache.layers, want.cache.layers, strict=True):
        assert_matches([ours.keys, ours.values], [theirs.keys, theirs.values])
    with pytest.raises(rushlight.UnsupportedError, match="cannot be an input"):
        rushlight.compile(model, (tokens,), kwargs={"cache": want.cache})


def branches_on_data(x):
    return x + 1 if x.sum() > 0 else x


def fixes_a_size(x):
    return x * len(x)


def leaves_pytorch(x):
    return torch.from_numpy(x.numpy() + 1)


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        (branches_on_data, r"(?s)test_exporting.py:\d+: return x \+ 1 if x.sum\(\) > 0.*torch.cond"),
        (fixes_a_size, r"(?s)constant \(3\).*`len`"),
        (leaves_pytorch, r"(?s)test_exporting.py:\d+: return torch.from_numpy.*own functions"),
    ],
)
def test_a_failed_export_is_told_in_a_few_lines(body, wanted, capsys):
    with pytest.raises(rushlight.Error, match=wanted) as caught:
        compiled(body, randn(3), shapes=[{0: Dim("rows")}])
    assert len(str(caught.value).splitlines()) < 20 and "def forward" not in capsys.readouterr().err
