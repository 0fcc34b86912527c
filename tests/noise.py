"""Gives eager PyTorch the numbers that one of our models draws."""

from contextlib import contextmanager
from functools import cache
from unittest import mock

import rushlight
import torch
from checks import Function
from torch.export import Dim


@cache
def _source():
    shapes = (({0: Dim("count")},),)
    functions = {"rand": torch.rand_like, "randn": torch.randn_like}
    return rushlight.compile(
        {
            name: rushlight.Method(Function(each), (torch.ones(9),), dynamic_shapes=shapes)
            for name, each in functions.items()
        }
    )


@contextmanager
def our_noise(seed):
    """The numbers of a draw depend only on the seed, and on how many draws came before it."""
    source = rushlight.load(_source(), seed=seed)

    def forms_of(name):
        def like(x, **_):
            return source.method(name)(torch.ones(x.numel())).view(x.shape)

        return {name: lambda *shape, **_: like(torch.ones(*shape)), f"{name}_like": like}

    with mock.patch.multiple(torch, **forms_of("rand"), **forms_of("randn")), torch.no_grad():
        yield
