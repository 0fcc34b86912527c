"""Models that draw numbers: their distributions are PyTorch's, and a seed repeats them."""

import subprocess

import numpy as np
import pytest
import rushlight
import torch
import torch.nn.functional as F
from checks import Function, assert_matches, compiled, decibels
from conformance.compare import assert_same_distribution
from torch import distributions as D
from torch import nn, randn
from torch.export import Dim

COUNT = 20_000


def loaded(model, *args, seed=1, **options):
    return rushlight.load(compiled(model, *args, **options), threads=2, seed=seed)


def test_the_generator_is_philox():
    """The words are the first known answer that Philox4x32-10 was published with."""
    x = torch.zeros(4)
    words = torch.tensor([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])
    assert torch.equal(loaded(torch.rand_like, x, seed=0)(x), (words >> 8) / 2**24)


# Each gets a vector of ones.
DRAWS = {
    "rand": lambda x: torch.rand(x.shape[0]),
    "rand in float64": lambda x: torch.rand_like(x.double()),
    "rand in bfloat16": lambda x: torch.rand_like(x.bfloat16()),
    "randn": lambda x: torch.randn_like(x),
    "complex randn": lambda x: torch.view_as_real(torch.randn(x.shape, dtype=torch.complex64)),
    "two draws": lambda x: torch.randn_like(x) - torch.randn_like(x),
    "normal": lambda x: torch.normal(x * 3, x / 2),
    "normal_": lambda x: x.clone().normal_(2, 3),
    "uniform_": lambda x: x.clone().uniform_(-2, 5),
    "randint": lambda x: torch.randint(-3, 4, x.shape),
    "random_": lambda x: x.to(torch.int8).random_(),
    "bernoulli": lambda x: torch.bernoulli(x * 0.2),
    "bernoulli_": lambda x: x.clone().bernoulli_(),
    "geometric_": lambda x: x.clone().geometric_(0.3),
    "log_normal_": lambda x: x.clone().log_normal_(),
    "permutations": lambda x: torch.randperm(x.shape[0]).diff(),
    "with replacement": lambda x: torch.multinomial(x[:5] * torch.tensor([0, 1, 0, 3, 0]), COUNT, True),
    "without replacement": lambda x: torch.multinomial(x[:, None] * torch.arange(5), 3),
    "gumbel_softmax": lambda x: F.gumbel_softmax(x[:, None] * torch.arange(3), hard=True).round(),
    "Normal": lambda x: D.Normal(x, 2 * x).rsample(),
    "Categorical": lambda x: D.Categorical(logits=x[:, None] * torch.arange(4)).sample(),
    "Exponential": lambda x: D.Exponential(3 * x).sample(),
    "Laplace": lambda x: D.Laplace(x, x).sample(),
    "Cauchy": lambda x: D.Cauchy(x, x).sample(),
    "Gamma": lambda x: D.Gamma(x[:, None] * torch.tensor([0.05, 0.9, 4, 1e4]), 2.0).sample(),
    "Beta": lambda x: D.Beta(x / 2, 3 * x).sample(),
    "Dirichlet": lambda x: D.Dirichlet(x[:, None] * torch.tensor([0.3, 1, 5])).sample(),
    "StudentT": lambda x: D.StudentT(3 * x).sample(),
    "Poisson": lambda x: D.Poisson(x[:, None] * torch.tensor([0, 0.2, 3, 70, 1e5])).sample(),
    "Binomial": lambda x: D.Binomial(
        torch.tensor([0, 1, 6, 900, 5]), x[:, None] * torch.tensor([0.5, 0.2, 0.7, 0.1, 1])
    ).sample(),
    "MultivariateNormal": lambda x: (
        D.MultivariateNormal(x[:, None].expand(-1, 2), x[0] + torch.eye(2)).sample().cumsum(1)
    ),
    "dropout": lambda x: F.dropout(x, 0.3, True),
    "dropout in place": lambda x: (F.dropout((y := x * 2)[:], 0.3, True, True), y)[1],
    "dropout of channels": lambda x: F.dropout1d(x.view(1, -1, 2), 0.3, True).sum(2)[0],
    "alpha dropout": lambda x: F.alpha_dropout(x, 0.3, True).round(decimals=3),
    "rrelu": lambda x: F.rrelu(-x, training=True),
    "attention": lambda x: F.scaled_dot_product_attention(
        *[x.view(-1, 1, 4, 1)] * 3, dropout_p=0.5
    ).flatten(),
}


@pytest.mark.parametrize("name", DRAWS)
def test_the_distribution_is_pytorchs(name):
    x = torch.ones(COUNT)
    assert_same_distribution(loaded(DRAWS[name], x)(x), DRAWS[name](x))


def noisy(x):
    return x + torch.randn_like(x), torch.randint(1000, x.shape)


def test_a_seed_repeats_a_run_on_any_kernels_and_threads(monkeypatch):
    x = randn(100_000)
    program = compiled(noisy, x)
    net = rushlight.load(program, threads=2, seed=2**64 - 1)
    calls = [net(x), net(x)]
    assert not torch.equal(calls[0][1], calls[1][1])
    alone = rushlight.load(program, threads=1, seed=2**64 - 1)
    assert_matches([alone(x), alone(x)], calls, 0)
    net.reset()
    assert_matches(net(x), calls[0], 0)
    monkeypatch.setenv("RUSHLIGHT_ISA", "generic")
    assert_matches(rushlight.load(program, seed=2**64 - 1)(x), calls[0], 1e-5)


def test_each_load_differs_without_a_seed_and_with_another():
    x = randn(50)
    program = compiled(noisy, x)
    assert (
        len({rushlight.load(program, seed=seed)(x)[1].numpy().tobytes() for seed in (None, None, 0, 1)}) == 4
    )
    for seed in (-1, 2**64, 1.5):
        with pytest.raises(rushlight.InputError, match="seed is"):
            rushlight.load(program, seed=seed)


def test_the_command_takes_a_seed(tmp_path):
    x = randn(9)
    compiled(torch.randn_like, x).save(tmp_path / "model.pte")
    np.save(tmp_path / "x.npy", x)
    subprocess.run(
        ["rushlight", "run", "model.pte", "x.npy", "-o", "y.npy", "--seed", "7"], cwd=tmp_path, check=True
    )
    assert_matches(np.load(tmp_path / "y.npy"), rushlight.load(tmp_path / "model.pte", seed=7)(x), 0)


def test_each_round_of_a_loop_draws_anew():
    def walk(x):
        return torch.while_loop(
            lambda i, _: i < 16, lambda i, y: (i + 1, y + torch.randn(COUNT)), (torch.tensor(0), x)
        )[1]

    x = torch.zeros(COUNT)
    assert_same_distribution(loaded(walk, x)(x), 4 * randn(COUNT))


def test_draws_follow_varying_sizes():
    net = loaded(lambda x: torch.randperm(x.shape[0]), randn(5), shapes=[{0: Dim("count")}])
    for count in (1, 300, 2):
        assert sorted(net(randn(count)).tolist()) == list(range(count))


def test_a_draw_that_nothing_uses_leaves_the_model_checked_and_plain():
    assert "random" not in compiled(lambda x: (torch.rand([]), x + 1)[1], randn(3)).report


@pytest.mark.parametrize("wrong", [[0.0, 0.0], [-1.0, 2.0], [float("nan"), 1.0]])
def test_bad_probabilities_are_an_error(wrong):
    with pytest.raises(rushlight.InputError, match="probabilities"):
        loaded(lambda p: torch.multinomial(p, 1), torch.ones(2))(torch.tensor(wrong))


@pytest.mark.parametrize(
    "layer", [nn.Dropout(), nn.RReLU(), nn.AlphaDropout(), nn.LSTM(4, 4, 2, dropout=0.5)]
)
def test_training_mode_is_refused_but_a_layer_may_stay_on(layer):
    model, x = nn.Sequential(nn.Linear(4, 4), layer).train(), randn(30, 4)
    for source in ((model, (x,)), (torch.export.export(model, (x,)),)):
        with pytest.raises(rushlight.UnsupportedError, match=r"model.eval\(\)"):
            rushlight.compile(*source)
    model.eval()[1].train()
    net = rushlight.load(rushlight.compile(model, (x,)))
    assert not torch.equal(*(torch.utils._pytree.tree_leaves(net(x))[0] for _ in range(2)))


def test_quantizing_and_checks_see_the_same_noise():
    def body(m, x):
        return m.decode(m.encode(x) + torch.randn(x.shape[0], 16))

    model, x = Function(body, encode=nn.Linear(32, 16), decode=nn.Linear(16, 32)), randn(64, 32)
    net = loaded(model, x, quantize="int8", calibration=[(x,)], checks=[(x,)])
    assert "passed" in net.check()
    assert decibels(net(x), loaded(model, x)(x)) > 30
