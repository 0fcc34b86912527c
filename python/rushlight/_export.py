"""Exporting and decomposing. PyTorch is imported only where it is used."""

import copy
import operator
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rushlight._errors import Error, InputError, UnsupportedError

Decompositions = dict[Any, Callable[..., Any]]


def export(module: Any, args: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any) -> Any:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(module, torch.nn.Module):
        raise InputError(f"example inputs go with a torch.nn.Module, and not with a {type(module).__name__}")
    if not isinstance(args, tuple | list):
        raise InputError(f"the example inputs must be a tuple, such as (x,), and not a {type(args).__name__}")
    with _failing_as("torch.export cannot export the model"), torch.no_grad():
        return torch.export.export(module, tuple(args), dict(kwargs or {}), dynamic_shapes=dynamic_shapes)


def expect_program(source: Any) -> Any:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(source, torch.export.ExportedProgram):
        return source
    if torch is not None and isinstance(source, torch.nn.Module):
        raise InputError("a module needs example inputs: compile(module, (x,)), or Method(module, (x,))")
    raise InputError(f"cannot compile a {type(source).__name__}; give a module, an ExportedProgram or a path")


def save(program: Any, path: str, kernels: Mapping[str, str]) -> None:
    from rushlight import _save

    with _failing_as("torch.export cannot save the model"):
        _save.save(program, path, kernels)


def sort_custom_ops(custom_ops: Mapping[Any, Any]) -> tuple[dict[str, str], Decompositions]:
    """Returns the kernels' names by operator name, and the decompositions by operator."""
    kernels: dict[str, str] = {}
    decompositions: Decompositions = {}
    for key, replacement in custom_ops.items():
        name = str(getattr(key, "_opoverload", key)).replace("::", ".")
        if isinstance(replacement, str):
            kernels[name] = replacement
        elif callable(replacement):
            decompositions |= dict.fromkeys(_overloads(name), replacement)
        else:
            raise InputError(f"custom_ops must give {name} a function or the name of a native kernel")
    return kernels, decompositions


def apply_users(program: Any, decompositions: Decompositions) -> Any:
    if not decompositions:
        return program
    # PyTorch would wrap an operator that writes to an argument before it looked in the table.
    program = copy.copy(program)
    program._graph_module = copy.deepcopy(program.graph_module)
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            if node.target in decompositions and node.target._schema.is_mutable:
                node.target = decompositions[node.target]
        module.recompile()
    with _failing_as("cannot apply the decompositions of custom_ops"):
        return _run(program, decompositions)


def decompose_missing(program: Any, error: UnsupportedError, users: Decompositions) -> Any:
    """Applies PyTorch's decompositions of the operators that the error lists, or else raises it."""
    import torch

    known = {**torch._decomp.decomposition_table, **torch.export.default_decompositions().materialize()}
    missing = [op for name in error.operators if name.count(".") == 2 for op in _overloads(name)]
    table = {op: known[op] for op in missing if op in known}
    # Even with an empty table, a round resolves in-place forms and composite views.
    try:
        return _run(program, table | users)
    except Exception as failure:
        raise error from failure


def _run(program: Any, table: Decompositions) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        return program.run_decompositions(table)


def _overloads(name: str) -> list[Any]:
    import torch

    try:
        found = operator.attrgetter(name)(torch.ops)
        return [found] if name.count(".") == 2 else [getattr(found, each) for each in found.overloads()]
    except AttributeError:
        raise InputError(f"PyTorch has no operator {name}; import the module that defines it") from None


@contextmanager
def _failing_as(message: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise Error(f"{message}: {error}") from error
