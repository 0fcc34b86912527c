"""Direct access to the graph. Unlike the rest of the package, this may change between releases."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from rushlight._native import Node, Value, binary, permute, reduce, reshape, tosa_custom, unary, where

__all__ = [
    "Node",
    "Rewrite",
    "Value",
    "binary",
    "permute",
    "reduce",
    "reshape",
    "tosa_custom",
    "unary",
    "where",
]


@dataclass(frozen=True)
class Rewrite:
    """One of `compile`'s `passes`. It reaches into branches and loops, and repeats until nothing matches."""

    stage: str
    """It runs after this stage: "imported", "quantized", "partitioned", "simplified" or "fused". Or after
    "cut", on each graph that an accelerator is about to lower."""
    primitive: str
    """The nodes that it sees, by their name in a dump, such as "unary"."""
    replace: Callable[[Node], Value | Sequence[Value] | None]
    """Builds a value like each of the node's outputs, or returns None to keep the node."""
