"""Exporting and decomposing. PyTorch is imported only where it is used."""

import copy
import operator
import re
import sys
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext, suppress
from typing import Any

from rushlight._errors import Error, InputError, UnsupportedError
from rushlight._export_errors import failing_as
from rushlight._graphs import copy_of, missing_operators
from rushlight._shader import Shader

Decompositions = dict[Any, Callable[..., Any]]

_NEEDS_NUMBERS = r"data-dependent|\.numpy\(\)"
_LEFT_TO_PYTORCH = {
    f"aten.{name}.default" for name in ("svd", "linalg_svd", "linalg_eigh", "matrix_exp", "linalg_matrix_exp")
}


def export(
    module: Any, args: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any, is_alone: bool = False
) -> Any:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(module, torch.nn.Module):
        raise InputError(f"example inputs go with a torch.nn.Module, and not with a {type(module).__name__}")
    if not isinstance(args, tuple | list):
        raise InputError(f"the example inputs must be a tuple, such as (x,), and not a {type(args).__name__}")
    from rushlight._adjustments import adjusted
    from rushlight._caches import kept_real
    from rushlight._conditions import ComputingOnConstants
    from rushlight._constants import state_of
    from rushlight._snapshot import Snapshot
    from rushlight._transformers import refuse_caches

    # Export leaves fake tensors in a module's lists and objects, and writes to its plain tensors for real.
    snapshot = Snapshot({"module": module})
    snapshot.back_up_all_but([*module.parameters(), *module.buffers()])

    def attempt(mode: Any = None) -> Any:
        failing = failing_as("torch.export cannot export the model")
        with failing, torch.no_grad(), snapshot.undone(), kept_real(module), adjusted():
            inputs = _without_repeats((tuple(args), dict(kwargs or {})), set(snapshot.tensors))
            with mode.inside_forward() if mode else nullcontext(), warnings.catch_warnings():
                # PyTorch says so of its own recurrent layers.
                warnings.filterwarnings("ignore", r"The tensor attributes? \S*_flat_weights")
                return torch.export.export(module, *inputs, dynamic_shapes=dynamic_shapes)

    refuse_caches((args, kwargs))
    try:
        program = attempt()
    except Error as failure:
        if not re.search(_NEEDS_NUMBERS, str(failure)):
            raise
        # Another method may write to the buffers.
        constants = dict(module.named_buffers()) if is_alone else {}
        while True:
            try:
                program = attempt(mode := ComputingOnConstants(module, constants))
            except Error as later:
                raise (later if re.search(_NEEDS_NUMBERS, str(later)) else failure) from failure.__cause__
            if mode.used.isdisjoint(state := state_of(program)):
                return program
            constants = {name: x for name, x in constants.items() if name not in state}
    # Export asks whether a crop is contiguous, and then shuts out the sizes that give another answer.
    if _count_exceptions(program) > 0:
        with suppress(Error), torch.fx.experimental._config.patch(backed_size_oblivious=True):
            program = min(program, attempt(), key=_count_exceptions)
    return program


def _count_exceptions(program: Any) -> int:
    """The guards that two varying sizes differ."""
    return sum(bool(re.search(r"L\[.* != .*L\[", guard)) for guard in program._guards_code)


def _without_repeats(inputs: Any, seen: set[int]) -> Any:
    """Given one tensor twice, or one that the module holds, export would read it from only one place."""
    import torch

    def distinct(tensor: Any) -> Any:
        is_repeat = id(tensor) in seen
        seen.add(id(tensor))
        return tensor.clone() if is_repeat else tensor

    return torch.utils._pytree.tree_map_only(torch.Tensor, distinct, inputs)


def name_state(programs: Mapping[str, Any], from_modules: set[str]) -> dict[str, dict[str, str]]:
    """The compiler shares state by name. This gives one name to each tensor that several methods hold, by
    whatever path, and keeps apart the tensors of different modules that happen to have the same name."""
    by_storage: dict[int, str] = {}
    taken: set[str] = set()
    renamed: dict[str, dict[str, str]] = {method: {} for method in programs}
    for method, program in programs.items():
        if len(programs) == 1 or isinstance(program, str):
            continue
        for name, tensor in (program.state_dict | program.constants).items():
            if hasattr(tensor, "untyped_storage") and not tensor.is_sparse:
                is_apart = method in from_modules and name in taken
                fresh = f"{name} of {method}" if is_apart else name
                renamed[method][name] = by_storage.setdefault(tensor.untyped_storage()._cdata, fresh)
        taken.update(renamed[method].values() if method in from_modules else ())
    return renamed


def expect_program(source: Any) -> Any:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(source, torch.export.ExportedProgram):
        _refuse_repeats(source)
        return source
    if torch is not None and isinstance(source, torch.nn.Module):
        raise InputError("a module needs example inputs: compile(module, (x,)), or Method(module, (x,))")
    raise InputError(f"cannot compile a {type(source).__name__}; give a module, an ExportedProgram or a path")


def _refuse_repeats(program: Any) -> None:
    import torch

    places = zip(program.graph.nodes, program.graph_signature.input_specs, strict=False)
    inputs = [node for node, spec in places if spec.kind.name == "USER_INPUT"]
    first: dict[int, Any] = {}
    for node, example in zip(inputs, torch.utils._pytree.tree_leaves(program.example_inputs), strict=False):
        twin = first.setdefault(id(example), node) if torch.is_tensor(example) else node
        if twin is not node and bool(twin.users) != bool(node.users):
            raise UnsupportedError(
                f"'{twin.name}' and '{node.name}' were exported with one tensor, so the program reads only "
                "one of them; export it with a tensor for each, or give the module itself"
            )


def with_plain_weights(program: Any) -> Any:
    """torchao's `quantize_` leaves tensors of its own classes, which would be pickled."""
    if not any(hasattr(tensor, "__tensor_flatten__") for tensor in program.state_dict.values()):
        return program
    with failing_as("cannot unwrap the model's tensor subclasses"):
        return _run(program, {})


def with_evaluated_constants(program: Any) -> Any:
    """Our singular vectors may have other signs than PyTorch's, and loops are not folded."""
    operators = {str(node.target) for node in program.graph.nodes} & _LEFT_TO_PYTORCH
    if not operators:
        return program
    from rushlight._constants import evaluated

    with failing_as("PyTorch cannot evaluate an operator on the model's constants"):
        return evaluated(program, operators)


def save(
    program: Any, path: str, kernels: Collection[str], typed_arguments: bool, is_in_eval_mode: bool = False
) -> None:
    from rushlight import _save

    with failing_as("torch.export cannot save the model"):
        _save.save(program, path, kernels, typed_arguments, is_in_eval_mode)


def sort_custom_ops(
    custom_ops: Mapping[Any, Any],
) -> tuple[dict[str, str], dict[str, Shader], Decompositions]:
    """Returns the kernels' names and the shaders by operator name, and the decompositions by operator."""
    kernels: dict[str, str] = {}
    shaders: dict[str, Shader] = {}
    decompositions: Decompositions = {}
    for key, replacement in custom_ops.items():
        name = str(getattr(key, "_opoverload", key)).replace("::", ".")
        if isinstance(replacement, str):
            kernels[name] = replacement
        elif isinstance(replacement, Shader):
            shaders[name] = replacement
        elif callable(replacement):
            decompositions |= dict.fromkeys(_overloads(name), replacement)
        else:
            raise InputError(
                f"custom_ops must give {name} a function, a Shader or the name of a native kernel"
            )
    return kernels, shaders, decompositions


def apply_users(program: Any, decompositions: Decompositions) -> Any:
    if not decompositions:
        return program
    # PyTorch would wrap an operator that writes to an argument before it looked in the table.
    program = copy.copy(program)
    program._graph_module = copy_of(program.graph_module)
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            if node.target in decompositions and node.target._schema.is_mutable:
                node.target = decompositions[node.target]
        module.recompile()
    with failing_as("cannot apply the decompositions of custom_ops"):
        return _run(program, decompositions)


def decompose(program: Any, operators: Collection[str], users: Decompositions) -> Any:
    """Has PyTorch evaluate these operators on constants, and applies its decompositions to the rest."""
    import torch

    from rushlight._constants import evaluated

    with failing_as("PyTorch cannot evaluate an operator on the model's constants"):
        simpler = evaluated(program, operators)
    if simpler is not program and missing_operators(simpler, ()).isdisjoint(operators):
        return simpler
    known = {**torch._decomp.decomposition_table, **torch.export.default_decompositions().materialize()}
    missing = [op for name in operators if name.count(".") == 2 for op in _overloads(name)]
    table = {op: known[op] for op in missing if op in known}
    # Even with an empty table, a round resolves in-place forms and composite views.
    with failing_as("cannot apply PyTorch's decompositions"):
        return _run(simpler, table | users)


def _run(program: Any, table: Decompositions) -> Any:
    from torch.export._remove_effect_tokens_pass import _remove_effect_tokens

    from rushlight._adjustments import adjusted

    with warnings.catch_warnings(), adjusted():
        warnings.simplefilter("ignore", FutureWarning)
        result = program.run_decompositions(table)
    if result.graph_signature.input_tokens:
        # They only keep checks in order, as the graph itself does.
        result = _remove_effect_tokens(result)
    for size, axis in _varying_axes(program).items():
        before, after = program.range_constraints[size], result.range_constraints.get(size)
        if after is None or after.lower > max(before.lower, 2) or after.upper < before.upper:
            operators = ", ".join(sorted(map(str, table))) or "the model"
            limit = "fixes it" if after is None else f"holds only from {after.lower} to {after.upper}"
            raise UnsupportedError(
                f"{axis} varies, but PyTorch's decomposition of {operators} {limit}; "
                "narrow its Dim, or replace the operator through custom_ops"
            )
    return result


def _varying_axes(program: Any) -> dict[Any, str]:
    """The name of an input's axis for each size that has a range."""
    axes = {}
    for node in program.graph.find_nodes(op="placeholder"):
        for axis, size in enumerate(getattr(node.meta.get("val"), "shape", ())):
            # `expr` would show what a decomposition has since assumed.
            if type(size) is not int and size.node._expr in program.range_constraints:
                axes[size.node._expr] = f"{node.name}.shape[{axis}]"
    return axes


def _overloads(name: str) -> list[Any]:
    import torch

    try:
        found = operator.attrgetter(name)(torch.ops)
        return [found] if name.count(".") == 2 else [getattr(found, each) for each in found.overloads()]
    except AttributeError:
        raise InputError(f"PyTorch has no operator {name}; import the module that defines it") from None
