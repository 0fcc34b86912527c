"""Lets PyTorch evaluate the operators that we lack, where they meet only constants."""

import copy
import dataclasses
import operator
from collections.abc import Collection
from typing import Any

import torch
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument
from torch.utils import _pytree as pytree

from rushlight._graphs import copy_of

# The second follows each `torch.tensor`, and changes no number.
_PASSING_ON = (operator.getitem, torch.ops.aten.detach_.default)


def evaluated(program: Any, operators: Collection[str]) -> Any:
    """Leaves `program` as it is."""
    constants = _find_constants(program)
    names = {node.name for node in constants if str(node.target) in operators}
    if not names:
        return program
    program = copy.copy(program)
    program._graph_module = copy_of(program.graph_module)
    program._constants = dict(program.constants)
    values = _weights_of(program)
    for node in [node for node in program.graph.nodes if node.name in names]:
        _evaluate(node, values)
        # An operator with several results is read through a node for each.
        for result in [node] if torch.is_tensor(values[node]) else list(node.users):
            value = _evaluate(result, values)
            values[_lift(program, result, value)] = value
        if not torch.is_tensor(values[node]):
            program.graph.erase_node(node)
    program.graph_module.recompile()
    return program


def _weights_of(program: Any) -> dict[Any, Any]:
    stored = program.state_dict | program.constants
    places = zip(program.graph.nodes, program.graph_signature.input_specs, strict=False)
    return {node: stored[spec.target] for node, spec in places if spec.target in stored}


def state_of(program: Any) -> set[str]:
    """The names of the buffers and parameters that it may write to."""
    signature, written = program.graph_signature, _find_written(program.graph)
    places = zip(program.graph.nodes, signature.input_specs, strict=False)
    state = {spec.target for node, spec in places if node in written and spec.target}
    return state | {*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()}


def _find_constants(program: Any) -> set[Any]:
    state = state_of(program)
    places = zip(program.graph.nodes, program.graph_signature.input_specs, strict=False)
    written = _find_written(program.graph) | {node for node, spec in places if spec.target in state}
    constants = {node for node, x in _weights_of(program).items() if _has_data(x)} - written
    for node in program.graph.nodes:
        if _is_pure(node) and node not in written and constants.issuperset(node.all_input_nodes):
            constants.add(node)
    return constants


def _has_data(x: Any) -> bool:
    return type(x) in (torch.Tensor, torch.nn.Parameter) and x.is_cpu


def _is_pure(node: Any) -> bool:
    results = pytree.tree_leaves(node.meta.get("val"))
    if not all(torch.is_tensor(x) and all(type(size) is int for size in x.shape) for x in results):
        return False
    # Only ATen's tags can be trusted to say which operators draw numbers.
    return node.target in _PASSING_ON or (
        getattr(node.target, "namespace", "") == "aten"
        and not node.target._schema.is_mutable
        and torch.Tag.nondeterministic_seeded not in node.target.tags
    )


def _find_written(graph: Any) -> set[Any]:
    """The nodes whose memory some call may write to."""
    written: set[Any] = set()
    for node in reversed(graph.nodes):
        if node.op != "call_function":
            continue
        if node.target in _PASSING_ON or not hasattr(node.target, "_overloadname"):
            # A nested graph may write to any of its operands.
            if node.target not in _PASSING_ON or node in written:
                written.update(node.all_input_nodes)
            continue
        for place, parameter in enumerate(node.target._schema.arguments):
            given = node.args[place] if place < len(node.args) else node.kwargs.get(parameter.name)
            if parameter.alias_info is not None and (parameter.alias_info.is_write or node in written):
                written.update(pytree.tree_leaves(given))
    return written


def _evaluate(wanted: Any, values: dict[Any, Any]) -> Any:
    waiting = [wanted]
    while waiting:
        if missing := [each for each in waiting[-1].all_input_nodes if each not in values]:
            waiting += missing
        elif (node := waiting.pop()) not in values:
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.get)
            with torch.no_grad():
                values[node] = node.target(*args, **kwargs)
    return values[wanted]


def _lift(program: Any, node: Any, value: Any) -> Any:
    """Puts a constant input in the node's place, under its name."""
    signature, name = program.graph_signature, node.name
    specs = signature.input_specs
    place = next((i for i, spec in enumerate(specs) if spec.kind == InputKind.USER_INPUT), len(specs))
    with program.graph.inserting_before(list(program.graph.nodes)[place]):
        lifted = program.graph.placeholder(name)
    lifted.meta["val"] = node.meta["val"]
    node.replace_all_uses_with(lifted)
    program.graph.erase_node(node)
    lifted.name = name
    target = f"evaluated_{name}"
    program.constants[target] = torch.empty_strided(
        value.shape, lifted.meta["val"].stride(), dtype=value.dtype
    ).copy_(value)
    spec = InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(name), target)
    program._graph_signature = dataclasses.replace(
        signature, input_specs=[*specs[:place], spec, *specs[place:]]
    )
    return lifted
