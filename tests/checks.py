"""What the tests mean by equalling eager PyTorch."""

import re
from collections.abc import Mapping

import rushlight
import torch


def assert_matches(got, want, tolerance=1e-4):
    """Floats are within `tolerance` of the largest finite one. All else is equal, structure included."""
    if isinstance(want, Mapping):
        assert list(got) == list(want)
        assert_matches(list(got.values()), list(want.values()), tolerance)
    elif isinstance(want, tuple | list):
        assert isinstance(got, tuple if isinstance(want, tuple) else list)
        for got_item, want_item in zip(got, want, strict=True):
            assert_matches(got_item, want_item, tolerance)
    elif hasattr(want, "dtype"):
        got, want = torch.as_tensor(got), torch.as_tensor(want).detach()
        is_exact = not (want.is_floating_point() or want.is_complex())
        largest = 0 if is_exact else max(want[want.isfinite()].abs().flatten().tolist(), default=0)
        torch.testing.assert_close(got, want, rtol=0, atol=tolerance * largest, equal_nan=True)
    else:
        assert type(got) is type(want) and got == want


class Function(torch.nn.Module):
    """A module around a function, which takes it first if it has members. Tensors become buffers."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        self.takes_self = bool(members)
        for name, member in members.items():
            (self.register_buffer if torch.is_tensor(member) else self.add_module)(name, member)
        self.eval()

    def forward(self, *args):
        return self.function(self, *args) if self.takes_self else self.function(*args)


def as_module(model):
    return model.eval() if isinstance(model, torch.nn.Module) else Function(model)


def compiled(model, *args, shapes=None, **options):
    """`shapes` has the dynamic shapes of each argument."""
    module = as_module(model)
    if shapes is not None and isinstance(module, Function):
        shapes = (tuple(shapes),)
    return rushlight.compile(module, args, dynamic_shapes=shapes, **options)


def steps_of(program):
    listed = re.search(r"on the CPU: (.*)", program.report)[1]
    return {name: int(count) for count, name in re.findall(r"(\d+) (\w+)", listed)}


def is_whole(program):
    """Whether it is one partition, and leaves no call to the CPU."""
    return len(program.partitions) == 1 and "  CPU  " not in program.report


def decibels(got, want):
    """The signal-to-noise ratio of `got`."""
    got, want = torch.as_tensor(got).detach().double(), torch.as_tensor(want).detach().double()
    return float(10 * (want.square().sum() / (got - want).square().sum()).log10())


def check(model, *args, shapes=None, then=(), tolerance=1e-5, **options):
    """Compiles, and compares with eager PyTorch on `args` and then on each tuple of `then`, in order.

    Inputs must end up equal too, since a model may write to them.
    """
    net = rushlight.load(compiled(model, *args, shapes=shapes, **options), threads=2)
    for given in (args, *then):
        ours, theirs = (torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, given) for _ in range(2))
        with torch.no_grad():
            assert_matches(net(*ours), as_module(model)(*theirs), tolerance)
        assert_matches(ours, theirs, tolerance)
    return net
