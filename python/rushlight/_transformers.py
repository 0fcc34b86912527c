"""What export needs of Hugging Face's transformers."""

import sys
from collections import namedtuple
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from rushlight._errors import UnsupportedError


@contextmanager
def caches_as_results(base: Any) -> Iterator[None]:
    """Each becomes a dict of the attributes that hold its tensors."""
    with ExitStack() as stack:
        for kind in _family_of(base) - pytree.SUPPORTED_NODES.keys():
            name = f"{kind.__qualname__}@{id(kind)}"
            pytree._private_register_pytree_node(
                kind, _flatten, partial(_rebuild, kind), serialized_type_name=name
            )
            stack.callback(pytree._deregister_pytree_node, kind)
        yield


def _family_of(base: Any) -> set[Any]:
    return {base}.union(*map(_family_of, base.__subclasses__()))


def _flatten(holder: Any) -> tuple[list[Any], list[str]]:
    fields = {name: _plain(value) for name, value in vars(holder).items() if not name.startswith("_")}
    names = [name for name, value in fields.items() if any(map(torch.is_tensor, pytree.tree_leaves(value)))]
    return [fields[name] for name in names], names


def _plain(value: Any) -> Any:
    """A layer becomes a named tuple, since `keys` and `values` mean something else of a dict."""
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if type(value) in pytree.SUPPORTED_NODES or not type(value).__name__.endswith("Layer"):
        return value
    tensors, names = _flatten(value)
    return _layer_type(tuple(names))(*tensors)


@cache
def _layer_type(fields: tuple[str, ...]) -> Any:
    return namedtuple("Layer", fields)


def _rebuild(kind: Any, values: Any, names: list[str]) -> Any:
    """It is only good for being flattened again."""
    holder = object.__new__(kind)
    vars(holder).update(zip(names, values, strict=True))
    return holder


def refuse_caches(inputs: Any) -> None:
    kind = getattr(sys.modules.get("transformers.cache_utils"), "Cache", ())
    if any(isinstance(leaf, kind) for leaf in pytree.tree_leaves(inputs)):
        raise UnsupportedError(
            "a Cache of transformers cannot be an input; use rushlight.llm.compile, or keep it in buffers"
        )
