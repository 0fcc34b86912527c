"""Random programs of views, in-place writes, broadcasting and branches equal eager PyTorch."""

import random

import pytest
import rushlight
import torch
import torch.nn.functional as F
from checks import Function, assert_matches
from slices import sliced

STEPS = 30


def random_view(rng, x):
    axis = rng.randrange(x.dim())
    length = x.shape[axis]
    start = rng.randrange(length)
    return rng.choice(
        [
            lambda: x.permute(rng.sample(range(x.dim()), x.dim())),
            lambda: x[(slice(None),) * axis + (slice(start, None, rng.randint(1, 2)),)],
            lambda: x.select(axis, start) if x.dim() > 1 else x[None],
            lambda: x.unsqueeze(axis) if x.dim() < 4 else x.flatten(1, 2),
            lambda: x.reshape(length, -1),
            lambda: x.chunk(2, axis)[-1],
            lambda: x.diagonal(0, 0, -1) if x.dim() > 1 else x.detach(),
            lambda: x.contiguous(),
        ]
    )()


def fitted(rng, x, like):
    """Some elements of `x`, in a shape that broadcasts to that of `like`."""
    shape = [size if rng.random() < 0.7 else 1 for size in like.shape][rng.randint(0, 1) :]
    return x.flatten()[torch.arange(torch.Size(shape).numel()) % x.numel()].reshape(shape)


def random_result(rng, x, y):
    axis = rng.randrange(x.dim())
    return rng.choice(
        [
            lambda: x + y,
            lambda: (x * y).tanh(),
            lambda: torch.where(x > 0.123, x, y),
            lambda: x.mean(axis, keepdim=True),
            lambda: x.softmax(axis),
            lambda: x.flip(axis).cumsum(axis),
            lambda: torch.cat([x, y.expand_as(x)], axis) if x.numel() < 200 else -x,
            lambda: (x @ torch.linspace(-1, 1, x.shape[-1] ** 2).view(x.shape[-1], -1) * 0.2 + y).relu(),
            lambda: (
                F.conv1d(x, torch.full((x.shape[1], x.shape[1], 3), 0.1), padding=1) + x
                if x.dim() == 3
                else x.sin()
            ),
            lambda: torch.cond(y.sum() > 0.123, lambda a: a.cos(), lambda a: a * 0.5, (x.flatten().clone(),)),
        ]
    )()


def random_write(rng, x, y):
    rng.choice(
        [
            x.add_,
            x.copy_,
            lambda y: x.mul_(y.sin()),
            lambda _: x.relu_(),
            lambda y: x.masked_fill_(y > 0.123, 1),
        ]
    )(y)


def random_program(seed):
    def program(module, *inputs):
        rng = random.Random(seed)
        pool = [*inputs, module.state]
        for _ in range(STEPS):
            x, action = rng.choice(pool[-6:] if rng.random() < 0.7 else pool), rng.random()
            if action < 0.4:
                pool.append(random_view(rng, x))
            elif action < 0.75:
                pool.append(random_result(rng, x, fitted(rng, rng.choice(pool), x)))
            else:
                random_write(rng, x, fitted(rng, rng.choice(pool), x))
        return [*rng.sample(pool, 3), pool[-1]]

    return Function(program, state=torch.randn(4, 3, 2))


@pytest.mark.parametrize("seed", sliced(range(300), *range(8)))
def test_random_program(seed):
    def inputs():
        return torch.randn(3, 4, 5), torch.randn(6, 2)

    module = random_program(seed)
    net = rushlight.load(rushlight.compile(module, inputs()), threads=2)
    for _ in range(3):
        ours = inputs()
        theirs = tuple(x.clone() for x in ours)
        with torch.compiler.set_stance("force_eager"):
            assert_matches(net(*ours), module(*theirs))
        assert_matches(ours, theirs)
