"""Maps a module's own arguments and results to flat inputs and outputs, as docs/format.md describes."""

import dataclasses
import math
import sys
from collections import namedtuple
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from rushlight._errors import InputError
from rushlight._tensors import Array, as_array

Tree = dict[str, Any]

_NUMBERS = {"bool": np.bool_, "int": np.int64, "float": np.float64}


class Fields(dict[Any, Any]):
    """Stands for a dict or for a library's class, so its entries are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the result has no '{name}', but only {list(self)}")
        return self[name]


@cache
def _teach_pytorch(torch: Any) -> None:
    """Its `tree_map` and `tree_leaves` go by the exact type, and would take `Fields` for one leaf."""
    # Another thread may have been first.
    with suppress(ValueError):
        torch.utils._pytree.register_pytree_node(
            Fields,
            lambda fields: (list(fields.values()), list(fields)),
            lambda values, keys: Fields(zip(keys, values, strict=True)),
        )


def bind(parameters: list[Tree], args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """Returns one argument for each parameter."""
    names = [parameter["name"] for parameter in parameters]
    wanted = f"the model wants {len(names)} ({', '.join(names)})"
    if len(args) > len(names):
        raise InputError(f"got {len(args)} inputs, but {wanted}")
    # Export keeps keyword arguments in the order of its call, which need not be that of the signature.
    keywords = [parameter["name"] for parameter in parameters if parameter["keyword"]]
    if len(keywords) > 1 and len(args) > len(names) - len(keywords):
        raise InputError(f"{', '.join(keywords)} were exported as keywords; pass them by name")
    for name in kwargs:
        if name not in names[len(args) :]:
            raise InputError(f"input '{name}' is {'given twice' if name in names else 'unknown'}; {wanted}")
    if missing := [name for name in names[len(args) :] if name not in kwargs]:
        raise InputError(f"got {len(args) + len(kwargs)} inputs, but {wanted}; '{missing[0]}' is missing")
    return [*args, *(kwargs[name] for name in names[len(args) :])]


def flatten(tree: Tree, given: Any, name: str, leaves: list[tuple[str, Any]]) -> None:
    """Checks `given` against the tree, and appends the name and value of each tensor or varying number."""
    kind, content = next(iter(tree.items()))
    if kind == "tensor":
        if "order" in tree:
            _check_order(tree["order"], as_array(name, given, written=False), name)
        leaves.append((name, given))
    elif kind in _NUMBERS:
        leaves.append((name, _as_number(kind, given, name)))
    elif kind == "dict":
        fields = _fields_of(given, tree["keys"], name)
        for key, child in zip(tree["keys"], content, strict=True):
            flatten(child, fields[key], f"{name}[{key!r}]", leaves)
    elif kind in ("tuple", "list"):
        if not isinstance(given, tuple | list) or len(given) != len(content):
            raise InputError(
                f"'{name}' is {_describe(given)}, but the model wants a {kind} of {len(content)}"
            )
        for index, child in enumerate(content):
            flatten(child, given[index], f"{name}[{index}]", leaves)
    elif not _is_same(given, fixed := rebuild(tree, [])):
        raise InputError(f"'{name}' is {_describe(given)}, but export fixed it at {fixed!r}")


def rebuild(tree: Tree, outputs: Sequence[Any]) -> Any:
    kind, content = next(iter(tree.items()))
    if kind == "tensor":
        return outputs[content]
    if kind in _NUMBERS:
        return outputs[content].item()
    if kind in ("fixed", "fixed_float"):
        return content if kind == "fixed" else float(content)
    items = [rebuild(child, outputs) for child in content]
    if kind == "dict":
        if torch := sys.modules.get("torch"):
            _teach_pytorch(torch)
        return Fields(zip(tree["keys"], items, strict=True))
    if "keys" in tree:
        return _named_tuple(tuple(tree["keys"]))(*items)
    return items if kind == "list" else tuple(items)


@cache
def _named_tuple(fields: tuple[str, ...]) -> Any:
    return namedtuple("Result", fields, rename=True)


def _check_order(order: list[int], given: Array, name: str) -> None:
    if sorted(order) == list(range(given.ndim)) and not given.transpose(order).flags.c_contiguous:
        layout = "contiguous" if order == sorted(order) else f"dense, with its axes in the order {order}"
        raise InputError(
            f"the model's results depend on the strides of '{name}', which must be {layout}, as at export"
        )


def _as_number(kind: str, given: Any, name: str) -> Any:
    number = np.asarray(given)
    if number.ndim > 0 or not np.can_cast(number.dtype, _NUMBERS[kind]):
        raise InputError(f"'{name}' is {_describe(given)}, but the model wants one {kind}")
    return number.astype(_NUMBERS[kind])


def _fields_of(given: Any, keys: list[Any], name: str) -> Mapping[Any, Any]:
    if not isinstance(given, Mapping) and dataclasses.is_dataclass(given):
        fields = {field.name: getattr(given, field.name) for field in dataclasses.fields(given)}
        given = {key: value for key, value in fields.items() if value is not None or key in keys}
    if not isinstance(given, Mapping) or set(given) != set(keys):
        raise InputError(f"'{name}' is {_describe(given)}, but the model wants a dict with the keys {keys}")
    return given


def _is_same(given: Any, fixed: Any) -> bool:
    if not isinstance(given, int | float | str | np.generic | None):
        return False
    # With 2.0 in place of 2, the results would have another type.
    if isinstance(given, float | np.floating) != isinstance(fixed, float):
        return False
    both_nan = all(isinstance(value, float) and math.isnan(value) for value in (given, fixed))
    return both_nan or bool(given == fixed)


def _describe(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a dict with the keys {list(value)}"
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    return repr(value) if isinstance(value, int | float | str | None) else f"a {type(value).__name__}"
