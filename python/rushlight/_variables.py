"""Finds the functions that a module may call, and the globals and closures that they use."""

import contextlib
import dis
import inspect
import types
from collections.abc import Iterable, Iterator
from functools import _lru_cache_wrapper, lru_cache, partial
from typing import Any, NamedTuple

from rushlight._snapshot import Variable, is_users


class _Names(NamedTuple):
    every: tuple[str, ...]
    outer: tuple[str, ...]
    """The globals among them."""


def functions_of(module: Any) -> Iterator[Any]:
    """Follows the names in each `forward` and hook. It also gives the wrappers of `functools.cache`."""
    waiting = [
        (function, each)
        for each in module.modules()
        for function in (
            inspect.getattr_static(each, "forward"),
            *each._forward_pre_hooks.values(),
            *each._forward_hooks.values(),
        )
    ]
    seen: set[tuple[int, type]] = set()
    while waiting:
        function, owner = waiting.pop()
        if isinstance(function, types.MethodType | staticmethod | classmethod):
            function = function.__func__
        if (id(function), type(owner)) in seen:
            continue
        seen.add((id(function), type(owner)))
        if isinstance(function, _lru_cache_wrapper) and is_users(function):
            yield function
            waiting.append((function.__wrapped__, owner))
        elif isinstance(function, partial):
            waiting.append((function.func, owner))
        elif isinstance(function, property):
            waiting.append((function.fget, owner))
        elif isinstance(function, types.FunctionType):
            yield function
            waiting += _reached_from(function, owner)


def variables_of(function: types.FunctionType) -> list[Variable]:
    """Its closure, its globals, and those of the Python modules that it names."""
    names = _names_used_by(function)
    found = [Variable(name, function.__globals__) for name in names.outer if name in function.__globals__]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It is still empty.
            _ = cell.cell_contents
            found.append(Variable(name, cell))
    imported = [vars(value) for each in found if inspect.ismodule(value := each.get()) and is_users(value)]
    return found + [Variable(name, scope) for scope in imported for name in names.every if name in scope]


def variables_used_by(modules: Iterable[Any]) -> list[Variable]:
    functions = [each for module in modules for each in functions_of(module)]
    found = {
        (id(each.holder), each.name): each
        for function in functions
        if isinstance(function, types.FunctionType) and is_users(function)
        for each in variables_of(function)
    }
    return list(found.values())


def _reached_from(function: types.FunctionType, owner: Any) -> list[tuple[Any, Any]]:
    """What it may call, each with the object that it would get as `self`."""
    names = _names_used_by(function).every
    values = [*(each.get() for each in variables_of(function)), *(function.__defaults__ or ())]
    values += _attributes(owner, names)
    helpers = [each for each in values if is_users(each if isinstance(each, type) else type(each))]
    methods = [(method, each) for each in helpers for method in _attributes(each, (*names, "__call__"))]
    return [(each, owner) for each in values] + methods


def _attributes(item: Any, names: tuple[str, ...]) -> list[Any]:
    """Those of the object and of each of its classes, without running any of their code."""
    classes = (item if isinstance(item, type) else type(item)).__mro__
    scopes = [*map(vars, classes)]
    with contextlib.suppress(AttributeError):  # It has slots.
        scopes.append(object.__getattribute__(item, "__dict__"))
    return [scope[name] for scope in scopes for name in names if name in scope]


def _names_used_by(function: types.FunctionType) -> _Names:
    return _names_in(function.__code__) if is_users(function) else _Names((), ())


@lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> _Names:
    every = list(code.co_names)
    outer = [each.argval for each in dis.get_instructions(code) if each.opname.endswith("_GLOBAL")]
    for inner in (_names_in(each) for each in code.co_consts if isinstance(each, types.CodeType)):
        every += inner.every
        outer += inner.outer
    return _Names(tuple(every), tuple(dict.fromkeys(outer)))
