"""Takes export's fake tensors out of the caches that a module's code keeps outside the module."""

import contextlib
import types
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torch._subclasses import FakeTensor
from torch.utils import _pytree as pytree

from rushlight._variables import functions_of, variables_of


def has_fakes(tree: Any) -> bool:
    return any(isinstance(leaf, FakeTensor) for leaf in pytree.tree_leaves(tree))


@contextlib.contextmanager
def kept_real(module: Any) -> Iterator[None]:
    """For `functools.cache`, and for globals, closures and default arguments."""
    mends = list(_mends(module))
    try:
        yield
    finally:
        for mend in mends:
            mend()


def _mends(module: Any) -> Iterator[Callable[[], None]]:
    for function in functions_of(module):
        if isinstance(function, types.FunctionType):
            yield _Variables(function).mend
        else:
            yield partial(_clear_if_grown, function, function.cache_info().misses)


class _Variables:
    """Those of one function. They are put back together, since one may say that another is filled."""

    def __init__(self, function: types.FunctionType) -> None:
        self._values = [(each, each.get()) for each in variables_of(function)]
        held = [*(value for _, value in self._values), *(function.__defaults__ or ())]
        self._copies = [(each, each.copy()) for each in held if type(each) in (dict, list)]

    def mend(self) -> None:
        assigned = [each.get() for each, old in self._values if each.get() is not old]
        grown = [each for each, copy in self._copies if len(each) != len(copy)]
        if not has_fakes([assigned, grown]):
            return
        for variable, value in self._values:
            variable.put(value)
        for each, copy in self._copies:
            each.clear()
            (each.update if isinstance(each, dict) else each.extend)(copy)


def _clear_if_grown(function: Any, misses: int) -> None:
    if function.cache_info().misses != misses:
        function.cache_clear()
