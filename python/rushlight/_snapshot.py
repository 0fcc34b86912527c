"""Finds and undoes what running a module does to it, without copying its weights."""

import contextlib
import io
import random
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from operator import is_, setitem
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

_ATOMS = (int, float, str, bytes, type(None))
# Their objects, such as loggers and queues, are shared with the rest of the process.
_LIBRARIES = sys.stdlib_module_names | {"torch", "numpy", "sympy"}
# A loop may never end on inputs that we made up.
_MOST_ROUNDS = 2000
# Of an array or a tensor that is copied just in case.
_MOST_BYTES = 1 << 24
_TORCHS_NUMBERS = "PyTorch's random numbers"


@dataclass(frozen=True)
class Change:
    """Something that torch.export does not record."""

    name: str
    old: Any = None
    new: Any = None
    assign: Callable[[Any], None] | None = None


@dataclass(frozen=True)
class Variable:
    """A global, or a variable of a closure."""

    name: str
    holder: dict[str, Any] | types.CellType

    def get(self) -> Any:
        return self.holder.get(self.name) if isinstance(self.holder, dict) else self.holder.cell_contents

    def put(self, value: Any) -> None:
        if isinstance(self.holder, dict):
            self.holder[self.name] = value
        else:
            self.holder.cell_contents = value


class Snapshot:
    """All that can be reached from some named objects and variables, and the global random generators."""

    def __init__(self, roots: dict[str, Any], variables: Iterable[Variable] = ()) -> None:
        self.tensors: dict[int, tuple[str, Any, Any]] = {}
        """By id, each with its name and its `.data`."""
        self.is_written = False
        """Whether a tensor was written to while `watching`."""
        self.signs: Any = None
        """A generator, if noise is also to turn eigenvectors and singular vectors round."""
        self._holders: list[tuple[str, Any, list[Any], list[Any]]] = []
        self._values: list[tuple[str, Callable[[], Any], Callable[[Any], Any], Any]] = []
        self._backups: dict[int, tuple[Any, Any]] = {}
        self._variables = [(each, each.get()) for each in variables]
        self._keep("Python's random numbers", random.getstate, random.setstate)
        self._keep("NumPy's random numbers", np.random.get_state, np.random.set_state)
        self._keep(_TORCHS_NUMBERS, torch.get_rng_state, torch.set_rng_state)
        seen: set[int] = set()
        # What both lead to is named by its place in the module.
        for start in (roots.items(), [(each.name, value) for each, value in self._variables]):
            waiting = deque(start)
            while waiting:
                name, item = waiting.popleft()
                if id(item) not in seen:
                    seen.add(id(item))
                    waiting.extend(self._visit(name, item))
        self._storages = {storage_of(data) for _, _, data in self.tensors.values()}

    def back_up_all_but(self, tensors: Iterable[Any]) -> None:
        """For a run that cannot be watched."""
        for key in self.tensors.keys() - map(id, tensors):
            if self.tensors[key][1].untyped_storage().nbytes() <= _MOST_BYTES:
                self._back_up(self.tensors[key][1])

    def _back_up(self, tensor: Any) -> None:
        if (key := storage_of(tensor)) not in self._backups:
            self._backups[key] = tensor.untyped_storage(), tensor.untyped_storage().clone()

    def changes(self) -> list[Change]:
        found = [Change(name) for name, get, _, state in self._values if not _is_equal(get(), state)]
        for name, holder, keys, values in self._changed_holders():
            before, after = dict(zip(keys, values, strict=True)), dict(zip(*_contents(holder), strict=True))
            assign = setitem if isinstance(holder, dict | list | deque) else setattr
            found += [
                Change(_join(name, key), before.get(key), after.get(key), partial(assign, holder, key))
                for key in before | after
                if before.get(key, self) is not after.get(key, self)
            ]
        found += [Change(each.name, old, each.get(), each.put) for each, old in self._assigned_variables()]
        for name, tensor, data in self._moved_tensors():
            found.append(Change(f"{name}.data", data, tensor.data, partial(setattr, tensor, "data")))
        # Export records draws, and an assignment to a buffer.
        return [
            each
            for each in found
            if each.name != _TORCHS_NUMBERS and each.name.split(".")[-2:-1] != ["_buffers"]
        ]

    def has_drawn(self) -> bool:
        return any(
            name == _TORCHS_NUMBERS and not _is_equal(get(), state) for name, get, _, state in self._values
        )

    def is_untouched(self) -> bool:
        return not (self.is_written or self._changed_holders() or self.changes() or self.has_drawn())

    @contextlib.contextmanager
    def undone(self) -> Iterator[None]:
        """Puts everything back afterwards. Tensors must have been watched or backed up."""
        try:
            yield
        finally:
            for _, holder, keys, values in self._changed_holders():
                _refill(holder, keys, values)
            for variable, value in self._assigned_variables():
                variable.put(value)
            for _, tensor, data in self._moved_tensors():
                tensor.data = data
            for storage, backup in self._backups.values():
                if storage.nbytes() != backup.nbytes():
                    storage.resize_(backup.nbytes())
                storage.copy_(backup)
            for _, get, put, state in self._values:
                if not _is_equal(get(), state):
                    put(state)
            self.is_written = False

    def watching(self, noise: Callable[[Any], Any] | None = None) -> Any:
        """A context in which tensors are backed up just before they are written to, and in which each new
        result of an operator goes through `noise`."""
        return _Watch(self, noise)

    def _changed_holders(self) -> list[tuple[str, Any, list[Any], list[Any]]]:
        def is_same(holder: Any, keys: list[Any], values: list[Any]) -> bool:
            keys_now, values_now = _contents(holder)
            return len(values) == len(values_now) and all(map(is_, values, values_now)) and keys == keys_now

        return [entry for entry in self._holders if not is_same(*entry[1:])]

    def _assigned_variables(self) -> list[tuple[Variable, Any]]:
        return [(each, old) for each, old in self._variables if each.get() is not old]

    def _moved_tensors(self) -> list[tuple[str, Any, Any]]:
        return [entry for entry in self.tensors.values() if not entry[1].is_set_to(entry[2])]

    def _keep(self, name: str, get: Callable[[], Any], put: Callable[[Any], Any]) -> None:
        self._values.append((name, get, put, get()))

    def _visit(self, name: str, item: Any) -> list[tuple[str, Any]]:
        """Records the item, and returns what it leads to."""
        if isinstance(item, dict | list | deque | set | type):
            return self._hold(name, item)
        if isinstance(item, tuple):
            return [(_join(name, key), value) for key, value in enumerate(item)]
        if isinstance(item, torch.Tensor):
            if storage_of(item):
                self.tensors[id(item)] = name, item, item.data
        elif type(item) is np.ndarray and item.flags.writeable and item.nbytes <= _MOST_BYTES:
            self._keep(name, item.copy, partial(np.copyto, item))
        elif isinstance(item, torch.Generator | np.random.RandomState):
            self._keep(name, item.get_state, item.set_state)
        elif isinstance(item, np.random.Generator):
            bits = item.bit_generator
            self._keep(name, lambda: bits.state, partial(setattr, bits, "state"))
        elif isinstance(item, random.Random) and not isinstance(item, random.SystemRandom):
            self._keep(name, item.getstate, item.setstate)
        elif isinstance(item, Iterator) and not isinstance(item, io.IOBase) and not is_users(type(item)):
            # It cannot be looked into, so it counts as changed.
            self._keep(name, object, lambda _: None)
        elif isinstance(item, torch.nn.Module | types.SimpleNamespace) or is_users(type(item)):
            classes = [(each.__name__, each) for each in type(item).__mro__ if is_users(each)]
            return self._hold(name, vars(item) if hasattr(item, "__dict__") else item) + classes
        return []

    def _hold(self, name: str, holder: Any) -> list[tuple[str, Any]]:
        keys, values = _contents(holder)
        self._holders.append((name, holder, keys, values))
        return [
            (_join(name, key), value)
            for key, value in zip(keys, values, strict=True)
            if not isinstance(value, _ATOMS) and (not isinstance(value, type) or is_users(value))
        ]


def storage_of(tensor: Any) -> int:
    """A number for the memory of a plain tensor, and 0 for anything else."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return tensor.untyped_storage()._cdata if is_plain and not (tensor.is_meta or tensor.is_quantized) else 0


class _Watch(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, snapshot: Snapshot, noise: Callable[[Any], Any] | None) -> None:
        super().__init__()
        self._snapshot, self._noise, self._signs = snapshot, noise, snapshot.signs

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is torch.ops.higher_order.while_loop:
            args = (_limited(args[0]), *args[1:])
        for place, name in _written_arguments(func):
            for tensor in pytree.tree_leaves(args[place] if place < len(args) else kwargs.get(name)):
                if storage_of(tensor) in self._snapshot._storages:
                    self._snapshot._back_up(tensor)
                    self._snapshot.is_written |= not name.startswith("running_")
        if self._noise and func.__name__.startswith(("roi_", "ps_roi_")):
            # The first number of a region is its image's index, which no rounding would touch.
            args = (args[0], torch.cat([args[1][:, :1].round().abs(), args[1][:, 1:]], 1), *args[2:])
        result = func(*args, **kwargs)
        is_view = hasattr(func, "_schema") and any(x.alias_info for x in func._schema.returns)
        # Whole numbers are exact with any kernel, and may become sizes.
        if self._noise and not is_view and func.__name__.partition(".")[0] not in ("ceil", "floor", "trunc"):
            result = pytree.tree_map(self._noise, _with_any_signs(func.__name__, result, self._signs))
        # What they hold is arbitrary, and in our programs it is zeros.
        return result.zero_() if func.__name__.startswith(("empty", "new_empty")) else result


def _with_any_signs(op: str, result: Any, generator: Any) -> Any:
    """PyTorch leaves open which way an eigenvector or a singular vector points."""
    if not generator or not op.startswith(("_linalg_eigh", "_linalg_svd")) or result[-1].numel() == 0:
        return result
    count = max(each.shape[-1] for each in result)
    signs = torch.randint(2, (*result[-1].shape[:-2], 1, count), generator=generator) * 2 - 1
    if len(result) == 2:
        return result[0], result[1] * signs
    left, values, right = result
    return left * signs[..., : left.shape[-1]], values, right * signs[..., : right.shape[-2]].mT


@cache
def _written_arguments(func: Any) -> list[tuple[int, str]]:
    """Norms update their running statistics although their schemas do not say so."""
    return [
        (place, each.name)
        for place, each in enumerate(func._schema.arguments if hasattr(func, "_schema") else ())
        if (each.alias_info and each.alias_info.is_write) or each.name.startswith("running_")
    ]


def _limited(condition: Callable[..., Any]) -> Callable[..., Any]:
    rounds = iter(range(_MOST_ROUNDS))

    def counted(*operands: Any) -> Any:
        if next(rounds, None) is None:
            raise RuntimeError("the loop goes on too long")
        return condition(*operands)

    return counted


def is_users(code: Any) -> bool:
    """Of a class, a function or a Python module."""
    home = code.__name__ if isinstance(code, types.ModuleType) else code.__module__
    return str(home).partition(".")[0] not in _LIBRARIES


def _join(name: str, key: Any) -> str:
    return name if key == "_modules" else f"{name}.{key}" if isinstance(key, str | int) else f"{name}[...]"


def _contents(holder: Any) -> tuple[list[Any], list[Any]]:
    """The keys and the values of a container, a class, or an object with slots."""
    if isinstance(holder, dict):
        # A subclass may load its values only when they are asked for.
        keys = list(OrderedDict.keys(holder) if isinstance(holder, OrderedDict) else dict.keys(holder))
        return keys, list(map(partial(dict.__getitem__, holder), keys))
    if isinstance(holder, list | deque | set):
        return list(range(len(holder))), list(holder)
    if isinstance(holder, type):
        names = [name for name in vars(holder) if not name.startswith("_")]
        return names, [vars(holder)[name] for name in names]
    names = [name for name in getattr(holder, "__slots__", ()) if hasattr(holder, name)]
    return names, [getattr(holder, name) for name in names]


def _refill(holder: Any, keys: list[Any], values: list[Any]) -> None:
    if isinstance(holder, dict | list | deque | set):
        holder.clear()
        if isinstance(holder, dict):
            for key, value in zip(keys, values, strict=True):
                holder[key] = value
        else:
            (holder.update if isinstance(holder, set) else holder.extend)(values)
        return
    for key in set(_contents(holder)[0]) - set(keys):
        delattr(holder, key)
    for key, value in zip(keys, values, strict=True):
        setattr(holder, key, value)


def _is_equal(a: Any, b: Any) -> bool:
    """Of arrays, and of the states of generators."""
    if isinstance(a, np.ndarray | torch.Tensor):
        return np.asarray(a).tobytes() == np.asarray(b).tobytes()
    if isinstance(a, tuple) and isinstance(a[0], str):
        return all(map(_is_equal, a, b))
    if isinstance(a, dict):
        return all(_is_equal(a[key], b[key]) for key in a)
    return bool(a == b)
