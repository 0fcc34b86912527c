"""Saves an exported program for the compiler, including some that `torch.export.save` alone refuses."""

import copy
import dataclasses
from collections.abc import Collection
from functools import cache
from typing import Any

import torch
from torch.export import graph_signature
from torch.utils import _pytree as pytree

from rushlight._adjustments import adjusted
from rushlight._errors import UnsupportedError
from rushlight._graphs import calls_one_of, copy_of


def save(
    program: Any, path: str, kernels: Collection[str], typed_arguments: bool, is_in_eval_mode: bool
) -> None:
    """Leaves `program` as it is."""
    program = copy.copy(program)
    # The example inputs would be pickled, and not every class allows that.
    program._example_inputs = None
    program._graph_signature = _with_numbers_as_integers(program.graph_signature)
    _register_named_tuples(program.call_spec.in_spec)
    _register_named_tuples(program.call_spec.out_spec)
    if kernels or any(program.graph_module.children()):
        program._graph_module = copy_of(program.graph_module)
        for module in program.graph_module.modules():
            for node in list(module.graph.nodes):
                _repair(module, node, kernels, typed_arguments)
    with adjusted():
        torch.export.save(program, path, extra_files={"rushlight-eval-mode": ""} if is_in_eval_mode else {})


def _with_numbers_as_integers(signature: Any) -> Any:
    """A signature can name no bool or float. The compiler takes an output's type from the graph."""

    def savable(spec: Any) -> Any:
        is_number = isinstance(spec.arg, graph_signature.SymBoolArgument | graph_signature.SymFloatArgument)
        return (
            dataclasses.replace(spec, arg=graph_signature.SymIntArgument(spec.arg.name))
            if is_number
            else spec
        )

    return dataclasses.replace(signature, output_specs=[savable(spec) for spec in signature.output_specs])


def _register_named_tuples(spec: Any) -> None:
    kind = spec.context
    if isinstance(kind, type) and issubclass(kind, tuple) and kind not in pytree.SUPPORTED_SERIALIZED_TYPES:
        pytree._register_namedtuple(kind, serialized_type_name=f"{kind.__qualname__}@{id(kind)}")
    for child in spec.children():
        _register_named_tuples(child)


def _repair(module: Any, node: Any, kernels: Collection[str], typed_arguments: bool) -> None:
    if node.op == "get_attr" and torch.is_tensor(tensor := getattr(module, node.target)):
        _spell_out_constant(node, tensor)
    elif node.target is torch.ops.higher_order.while_loop:
        # A loop can be saved only if all that it carries are tensors.
        carried = tuple(_as_tensor(value, node, torch.int64) for value in node.args[2])
        node.args = (*node.args[:2], carried, *node.args[3:])
    elif calls_one_of(node, kernels):
        _spell_out_defaults(node)
        if typed_arguments:
            _fit_schema(node)


def _spell_out_constant(node: Any, tensor: Any) -> None:
    """An archive has no place for a constant inside a branch or loop."""
    node.op, node.target = "call_function", _literal_operator()
    node.args = tensor.flatten().view(torch.uint8).tolist(), list(tensor.shape), tensor.dtype
    node.meta.setdefault("val", tensor)


@cache
def _literal_operator() -> Any:
    torch.library.define("rushlight::literal", "(int[] bytes, int[] size, ScalarType dtype) -> Tensor")
    return torch.ops.rushlight.literal.default


def _is_tensor(value: Any) -> bool:
    return isinstance(value, torch.fx.Node) and torch.is_tensor(value.meta["val"])


def _as_tensor(value: Any, user: Any, dtype: Any) -> Any:
    if _is_tensor(value):
        return value
    with user.graph.inserting_before(user):
        node = user.graph.call_function(torch.ops.aten.scalar_tensor.default, (value,), {"dtype": dtype})
    node.meta = user.meta | {"val": torch.tensor(0, dtype=dtype), "unbacked_bindings": {}}
    return node


def _spell_out_defaults(node: Any) -> None:
    """An archive holds no schemas, so a native kernel would miss the arguments that were left out."""
    schema = node.target._schema
    if schema.is_mutable:
        raise UnsupportedError(f"{node.target} writes to an argument, which a native kernel may not")
    later = schema.arguments[len(node.args) :]
    node.kwargs = {each.name: each.default_value for each in later if each.has_default_value()} | node.kwargs


def _fit_schema(node: Any) -> None:
    """For a runtime whose kernels take no 2 for a 2.0, and no number for a tensor."""
    schema = node.target._schema
    kinds = {each.name: str(each.type) for each in schema.arguments}
    tensors = [each.meta["val"] for each in node.all_input_nodes if _is_tensor(each)]
    like = torch.empty(1, dtype=tensors[0].dtype if tensors else torch.bool)

    def typed(name: str, value: Any) -> Any:
        if kinds[name] in ("Tensor", "Optional[Tensor]") and value is not None and not _is_tensor(value):
            number = value.meta["val"] if isinstance(value, torch.fx.Node) else value
            sample = 0.0 if isinstance(number, float | torch.SymFloat) else isinstance(number, bool) or 0
            return _as_tensor(value, node, torch.result_type(like, sample))
        return (
            float(value) if kinds[name] in ("float", "Optional[float]") and isinstance(value, int) else value
        )

    node.args = tuple(
        typed(each.name, value) for each, value in zip(schema.arguments, node.args, strict=False)
    )
    node.kwargs = {name: typed(name, value) for name, value in node.kwargs.items()}
