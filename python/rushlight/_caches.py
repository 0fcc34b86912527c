"""Takes export's fake tensors out of the caches that a module's code keeps outside the module."""

import contextlib
import inspect
import types
from collections.abc import Callable, Iterator
from functools import _lru_cache_wrapper, partial
from typing import Any

from torch._subclasses import FakeTensor
from torch.utils import _pytree as pytree

from rushlight._snapshot import is_users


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
    """Follows the names in each `forward` to the functions that it may call."""
    waiting = [(inspect.getattr_static(each, "forward"), each) for each in module.modules()]
    seen: set[tuple[int, type]] = set()
    while waiting:
        function, owner = waiting.pop()
        if isinstance(function, types.MethodType | staticmethod | classmethod):
            function = function.__func__
        if (id(function), type(owner)) in seen:
            continue
        seen.add((id(function), type(owner)))
        if isinstance(function, _lru_cache_wrapper) and is_users(function):
            yield partial(_clear_if_grown, function, function.cache_info().misses)
            waiting.append((function.__wrapped__, owner))
        elif isinstance(function, types.FunctionType):
            names = _names_in(function.__code__) if is_users(function) else ()
            variables = _Variables(function, names)
            yield variables.mend
            scopes: list[Any] = [vars(each) for each in variables.values if inspect.ismodule(each)]
            scopes += [vars(owner), *map(vars, type(owner).__mro__)]
            named = [scope[name] for scope in scopes for name in names if name in scope]
            waiting += [(each, owner) for each in [*variables.values, *named]]


class _Variables:
    """Those of one function. They are put back together, since one may say that another is filled."""

    def __init__(self, function: Any, names: tuple[str, ...]) -> None:
        scope = self._scope = function.__globals__
        self._globals = {name: scope[name] for name in names if name in scope}
        self._cells = []
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is still empty.
                self._cells.append((cell, cell.cell_contents))
        self.values = [*self._now(), *(function.__defaults__ or ())]
        self._copies = [(each, each.copy()) for each in self.values if type(each) in (dict, list)]

    def mend(self) -> None:
        assigned = [new for new, old in zip(self._now(), self.values, strict=False) if new is not old]
        grown = [each for each, copy in self._copies if len(each) != len(copy)]
        if not has_fakes([assigned, grown]):
            return
        self._scope.update(self._globals)
        for cell, value in self._cells:
            cell.cell_contents = value
        for each, copy in self._copies:
            each.clear()
            (each.update if isinstance(each, dict) else each.extend)(copy)

    def _now(self) -> list[Any]:
        return [*map(self._scope.get, self._globals), *(cell.cell_contents for cell, _ in self._cells)]


def _clear_if_grown(function: Any, misses: int) -> None:
    if function.cache_info().misses != misses:
        function.cache_clear()


def _names_in(code: types.CodeType) -> tuple[str, ...]:
    inner = [name for each in code.co_consts if isinstance(each, types.CodeType) for name in _names_in(each)]
    return (*code.co_names, *inner)
