"""Everything that needs PyTorch. It is imported only where it is used."""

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
    import torch

    # The example inputs would be pickled, and not every class allows that.
    program = copy.copy(program)
    program._example_inputs = None
    for spec in (program.call_spec.in_spec, program.call_spec.out_spec):
        _register_named_tuples(spec)
    with _failing_as("torch.export cannot save the model"), _defaults_spelled_out(program, kernels):
        torch.export.save(program, path)


def sort_custom_ops(custom_ops: Mapping[Any, Any]) -> tuple[dict[str, str], Decompositions]:
    """Returns the kernels' names by operator name, and the decompositions by operator."""
    kernels, decompositions = {}, {}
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
    with _failing_as("cannot apply the decompositions of custom_ops"):
        return _run(program, decompositions)


def decompose_missing(program: Any, error: UnsupportedError, users: Decompositions) -> Any:
    """Applies PyTorch's decompositions of the operators that the error lists, or else raises it."""
    import torch

    known = {**torch._decomp.decomposition_table, **torch.export.default_decompositions().materialize()}
    missing = [op for name in error.operators if name.count(".") == 2 for op in _overloads(name)]
    table = {op: known[op] for op in missing if op in known}
    # Any round of decomposition also turns in-place forms into plain ones.
    if not table and not any(op._schema.is_mutable and op.namespace == "aten" for op in missing):
        raise error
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


def _register_named_tuples(spec: Any) -> None:
    """PyTorch saves only those that have been given a name."""
    from torch.utils import _pytree as pytree

    kind = spec.context
    if isinstance(kind, type) and issubclass(kind, tuple) and kind not in pytree.SUPPORTED_SERIALIZED_TYPES:
        pytree._register_namedtuple(kind, serialized_type_name=f"{kind.__qualname__}@{id(kind)}")
    for child in spec.children():
        _register_named_tuples(child)


@contextmanager
def _defaults_spelled_out(program: Any, kernels: Mapping[str, str]) -> Iterator[None]:
    """An archive holds no schemas, so a native kernel would miss the arguments that were left out."""
    calls = [
        (node, node.kwargs)
        for module in program.graph_module.modules()
        for node in (module.graph.nodes if hasattr(module, "graph") else ())
        if str(node.target) in kernels or str(node.target).rpartition(".")[0] in kernels
    ]
    try:
        for node, given in calls:
            schema = node.target._schema
            if schema.is_mutable:
                raise UnsupportedError(f"{node.target} writes to an argument, which a native kernel may not")
            later = schema.arguments[len(node.args) :]
            node.kwargs = {
                each.name: each.default_value for each in later if each.has_default_value()
            } | given
        yield
    finally:
        for node, given in calls:
            node.kwargs = given


@contextmanager
def _failing_as(message: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise Error(f"{message}: {error}") from error
