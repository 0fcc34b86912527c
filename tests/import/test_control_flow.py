import threading

import pytest
import rushlight
import torch
from checks import Function, assert_matches, check, compiled
from torch import nn, randn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch.export import Dim


def doubling(x):
    return torch.while_loop(
        lambda n, t: t.sum() < 40, lambda n, t: (n + 1, t * 2), (torch.zeros((), dtype=torch.int64), x)
    )


def test_cond_with_weights():
    model = Function(
        lambda m, x: torch.cond(x.sum() > 0, lambda x: m.a(x).relu(), lambda x: m.b(x) + x, (x,)) + x,
        a=nn.Linear(4, 4),
        b=nn.Linear(4, 4),
    )
    check(model, torch.rand(3, 4), then=[(-torch.rand(3, 4),)])


def test_cond_on_a_size_with_branches_of_different_sizes():
    def halve(x):
        return torch.cond(x.shape[0] > 6, lambda x: x[::2] * x.shape[0], lambda x: x.sin(), (x,)) + 1

    check(halve, randn(8, 2), shapes=[{0: Dim.DYNAMIC}], then=[(randn(n, 2),) for n in (5, 11)])


def test_while_loop_runs_as_often_as_the_data_says():
    check(doubling, torch.rand(3), then=[(torch.full((3,), value),) for value in (50.0, 0.01)])


def test_a_python_int_is_carried_and_constants_are_inside():
    def total(x):
        def step(i, running):
            torch._check(i >= 0)
            torch._check(i < 4)
            return i + 1, running + x.select(0, i) * torch.tensor([0.1, -2.0])

        return torch.while_loop(lambda i, _: i < 4, step, (0, torch.zeros(2)))

    check(total, randn(4, 2))


def test_carried_values_may_swap():
    def fibonacci(a, b, bias):
        shifted = bias.exp()
        step = lambda i, a, b: (i + 1, b.clone(), (a + b + shifted).T.contiguous())  # noqa: E731
        return torch.while_loop(lambda i, a, b: i < 5, step, (torch.tensor(0), a, b))

    check(fibonacci, randn(3, 3), randn(3, 3), randn(3))


@pytest.mark.parametrize("reverse", [False, True])
def test_scan(reverse):
    def running(start, rows, weight):
        def step(state, row):
            state = (state @ weight + row).tanh()
            return state, (state * 2, row.sum())

        return scan(step, start, rows, reverse=reverse)

    shapes = [None, {0: Dim.DYNAMIC}, None]
    check(
        running,
        randn(4),
        randn(6, 4),
        randn(4, 4),
        shapes=shapes,
        then=[(randn(4), randn(9, 4), randn(4, 4))],
    )


@pytest.mark.parametrize("decomposed", [False, True])
def test_nesting(decomposed):
    def per_row(row):
        return torch.cond(row.sum() > 1, lambda row: doubling(row)[1] - 1, lambda row: row.cos(), (row,))

    model, x = Function(lambda x: map_rows(per_row, x)), torch.rand(9, 2)
    program = torch.export.export(model, (x,))
    net = rushlight.load(rushlight.compile(program.run_decompositions() if decomposed else program))
    assert_matches(net(x), torch.stack([doubling(row)[1] - 1 if row.sum() > 1 else row.cos() for row in x]))


def test_an_endless_loop_meets_its_budget():
    net = rushlight.load(compiled(doubling, torch.ones(3)), loop_budget=100)
    with pytest.raises(rushlight.InputError, match=r"budget of 100 .*checks.py:\d+"):
        net(torch.zeros(3))
    assert_matches(net(torch.ones(3)), doubling(torch.ones(3)))


def test_an_endless_loop_can_be_cancelled():
    net = rushlight.load(compiled(doubling, torch.ones(3)), loop_budget=2**62)
    finished = threading.Event()

    def keep_cancelling():
        while not finished.wait(0.01):
            net.cancel()

    threading.Thread(target=keep_cancelling).start()
    try:
        with pytest.raises(rushlight.Error, match="cancelled"):
            net(torch.zeros(3))
    finally:
        finished.set()
