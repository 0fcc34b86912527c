"""Helpers for the FX graphs of exported programs."""

import copy
from collections.abc import Collection
from typing import Any

from rushlight import _native


def copy_of(graph_module: Any) -> Any:
    """A deep copy would rename a node such as `input`, which the signature still calls so."""
    copied = copy.deepcopy(graph_module)
    for old, new in zip(graph_module.graph.nodes, copied.graph.nodes, strict=True):
        new.name = old.name
    return copied


def calls_one_of(node: Any, operators: Collection[str]) -> bool:
    """An operator is named with its overload, or without it for all of them."""
    name = str(node.target)
    return name in operators or name.rpartition(".")[0] in operators


def missing_operators(program: Any, custom: Collection[str]) -> set[str]:
    """The operators with a schema that the compiler lacks, and that are not among the user's own."""
    missing = set()
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            if not hasattr(node.target, "_overloadname") or calls_one_of(node, custom):
                continue
            given = [
                each.name
                for place, each in enumerate(node.target._schema.arguments)
                if place < len(node.args) or each.name in node.kwargs
            ]
            if not _native.has_operator(str(node.target), given):
                missing.add(str(node.target))
    return missing
