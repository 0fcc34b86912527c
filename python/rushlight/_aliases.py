"""Finds the tensors of PyTorch's graph whose memory is written to behind their backs.

Rounding a tensor copies it, so a write through a view of the copy would be lost.
"""

import operator
from typing import Any

import torch

from rushlight._errors import UnsupportedError


def shared_memories(graph: Any) -> list[list[Any]]:
    """Each is a tensor and then its views, where a write to one is seen through another or by the caller."""
    places = {node: place for place, node in enumerate(graph.nodes)}
    members_of: dict[Any, list[Any]] = {}
    shared: dict[Any, list[Any]] = {}
    for node in graph.nodes:
        for members in (members_of[target] for target in _written_by(node)):
            is_read_later = any(places[user] > places[node] for each in members for user in each.users)
            if is_read_later or members[0].op != "call_function":
                shared[members[0]] = members
        members_of[node] = members_of.get(_base_of(node), [])
        members_of[node].append(node)
    return list(shared.values())


def set_apart(graph: Any) -> None:
    """Puts copies around such memory, so that the calls that make and read it can still be quantized."""

    def copy_of(node: Any) -> Any:
        made = graph.call_function(torch.ops.aten.clone.default, (node,))
        made.meta = dict(node.meta)
        return made

    for node in list(graph.nodes):
        _inline_if_it_writes(node)
    for members in shared_memories(graph):
        root = members[0]
        for member in filter(lambda each: torch.is_tensor(each.meta.get("val")), members):
            for user in list(member.users):
                if user not in members and member not in _written_by(user) and _computes(user):
                    with graph.inserting_before(user):
                        user.replace_input_with(member, copy_of(member))
        if root.op == "call_function":
            users = list(root.users)
            with graph.inserting_after(root):
                own = copy_of(root)
            for user in users:
                user.replace_input_with(root, own)


def _inline_if_it_writes(node: Any) -> None:
    """torchao would drop a block of `torch.autocast` or `torch.no_grad` that only writes, as dead code."""
    name = getattr(node.target, "__name__", "")
    place = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}.get(name)
    if place is None:
        return
    graph = node.graph
    body = getattr(graph.owning_module, node.args[place].target).graph
    for inner in list(body.nodes):
        _inline_if_it_writes(inner)
    if not any(map(_written_by, body.nodes)):
        return
    if name == "wrap_with_autocast" and node.args[2]:
        raise UnsupportedError(
            "rushlight.quantizer cannot keep a write under torch.autocast; turn autocast off"
        )
    given = dict(zip(body.find_nodes(op="placeholder"), node.args[place + 1 :], strict=True))
    with graph.inserting_before(node):
        results = graph.graph_copy(body, given)
    for user in list(node.users):
        user.replace_all_uses_with(results[user.args[1]])
        graph.erase_node(user)
    graph.erase_node(node)


def _computes(node: Any) -> bool:
    return torch.is_tensor(node.meta.get("val")) and "batch_norm" not in str(node.target)


def _base_of(node: Any) -> Any:
    results = getattr(getattr(node.target, "_schema", None), "returns", None)
    if node.target is operator.getitem:
        return node.args[0] if _base_of(node.args[0]) else None
    if not results or results[0].alias_info is None:
        return None
    return (_written_by(node) or node.all_input_nodes)[0]


def _written_by(node: Any) -> list[Any]:
    written: list[Any] = []
    for place, argument in enumerate(getattr(getattr(node.target, "_schema", None), "arguments", ())):
        if argument.alias_info is not None and argument.alias_info.is_write:
            given = node.args[place] if place < len(node.args) else node.kwargs.get(argument.name)
            torch.fx.node.map_arg(given, written.append)
    return written
