import os
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from rushlight import _export, _graphs, _native, _progress, _quantization, _samples, _shader, targets
from rushlight._errors import Error, InputError, UnsupportedError
from rushlight._model import checked_number
from rushlight._program import Path, Program, data_paths, optional_path, path_text
from rushlight._quantization import Quantization
from rushlight._shader import Shader
from rushlight.experimental import Rewrite


@dataclass(frozen=True)
class Method:
    """A module with its example inputs, as one value of the dict that `compile` takes.

    An `ExportedProgram` or a path can stand for the module and its inputs, to get a calibration of its own.
    """

    module: Any
    args: tuple[Any, ...] = ()
    _: KW_ONLY
    kwargs: Mapping[str, Any] | None = None
    dynamic_shapes: Any = None
    calibration: Iterable[Any] | Path | None = None


@dataclass(frozen=True)
class Checks:
    """Samples to keep in the file, so that `rushlight run --check` can prove a deployment."""

    inputs: Any
    """As for `calibration`."""
    outputs: Any = None
    """What the model gives for each, or a path. By default those of the float model on this CPU."""
    _: KW_ONLY
    least_db: float | None = None
    """The lowest signal-to-noise ratio that passes. By default it follows from the formats and the target."""
    method: str = ""
    """By default `forward`, or else the only one."""


@dataclass(frozen=True)
class Options:
    """As the native module reads them."""

    targets: list[tuple[str, dict[str, str]]]
    runtime: str = "rushlight"
    precision: str = "fp32"
    keep_on_cpu: Sequence[str] = ()
    custom_ops: Mapping[str, str] = field(default_factory=dict)
    shaders: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    dump: str = ""
    data: Sequence[str] = ()
    passes: Sequence[Rewrite] = ()
    quantize: Quantization | None = None
    quantized_io: Sequence[str] = ()
    language: object = None
    task: object = None
    checks: Checks | None = None
    intermediates: bool = False
    strip: bool = False
    checksum: bool | None = None


def compile(
    model: Any,
    args: tuple[Any, ...] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    target: str | targets.Target | Sequence[str | targets.Target] = "cpu",
    runtime: str = "rushlight",
    precision: str = "fp32",
    keep_on_cpu: Any = (),
    quantize: Quantization | str | None = None,
    calibration: Iterable[Any] | Path | None = None,
    quantized_io: bool | str | Sequence[str] = False,
    custom_ops: Mapping[Any, Callable[..., Any] | str | Shader] | None = None,
    data: Path | Sequence[Path] | None = None,
    dump: Path | None = None,
    passes: Iterable[Rewrite] = (),
    checks: Checks | Iterable[Any] | Path | None = None,
    intermediates: bool = False,
    strip: bool = False,
    checksum: bool | None = None,
    verify: bool = True,
) -> Program:
    """Compiles a model into a program.

    Args:
        model: A module in eval mode, an `ExportedProgram`, or the path of a `.pt2` file or of ExecuTorch's
            `.pte`. Or a dict by method name of programs, paths and `Method`s, which share weights and state.
        args: A module's example inputs. Like `kwargs` and `dynamic_shapes`, as in `torch.export.export`.
        target: A name, an object from `rushlight.targets`, or a list of those in order of preference.
        runtime: Or "executorch", for a file that a stock ExecuTorch runs with its operators and delegates.
        precision: Or "bf16" or "fp16", for half the weights, and faster layers on CPUs that compute in it.
        keep_on_cpu: Exported node names, ATen operators, module paths or types that no delegate may take.
        quantize: A format such as "int8" or "da8w8", or a `Quantization`.
        calibration: Samples of real inputs, each a tuple of arguments or a dict of keywords. Or the path of a
            `.npy` or `.npz` file, of a folder of them, or of what `Program.save_statistics` wrote.
        quantized_io: True, or the names of the inputs and outputs that are to be integers.
        custom_ops: For a `torch.library` operator, or an ATen one to override: a function of other operators
            with the same arguments, a `Shader`, or the name of a native kernel. For ExecuTorch, a name is
            one like "my::op.out".
        data: The `.ptd` files that hold the weights of ExecuTorch's program.
        dump: A folder that gets the graph after each stage.
        passes: Your own changes to the graph. See `rushlight.experimental`.
        checks: Samples, as for `calibration`, or a `Checks`.
        intermediates: Lets `compare` see the result of every call, inside delegates too. It is slower.
        strip: Leaves the names of nodes and modules, and source lines, out of the file.
        checksum: Whether damaged weights are refused. By default they are, in Rushlight's own runtime.
        verify: Whether each module is called, and a program that differs from it is refused.
    """
    if args is not None or kwargs is not None:
        model = Method(model, () if args is None else args, kwargs=kwargs, dynamic_shapes=dynamic_shapes)
    elif dynamic_shapes is not None:
        raise InputError("dynamic_shapes needs a module and its example inputs")
    passes = list(passes) if isinstance(passes, Iterable) else [passes]
    if not isinstance(custom_ops, Mapping | None):
        raise InputError(f"custom_ops must be a dict by operator, and not a {type(custom_ops).__name__}")
    if not all(isinstance(rewrite, Rewrite) for rewrite in passes):
        raise InputError("each of the passes must be a rushlight.experimental.Rewrite")
    kernels, shaders, decompositions = _export.sort_custom_ops(custom_ops or {})
    sources = model if isinstance(model, Mapping) else {"": model}
    if isinstance(model, Mapping) and "" in model:
        raise InputError("each method needs a name of its own, and '' is not one")
    is_several = isinstance(keep_on_cpu, list | tuple | set | frozenset)
    options = Options(
        targets=targets._in_plain_form(target),
        runtime=str(runtime),
        precision=str(precision),
        keep_on_cpu=sorted(map(_quantization.name_of, keep_on_cpu if is_several else [keep_on_cpu])),
        custom_ops=kernels,
        shaders={op: _shader.in_plain_form(shader) for op, shader in shaders.items()},
        dump=optional_path(dump, "dump"),
        data=data_paths(data),
        passes=passes,
        quantize=None if quantize is None else _quantization.in_plain_form(quantize),
        quantized_io=_quantization.port_names(quantized_io),
        checks=None if checks is None else _plain_checks(checks),
        intermediates=bool(intermediates),
        strip=bool(strip),
        checksum=None if checksum is None else bool(checksum),
    )
    return compile_sources(sources, options, calibration, verify, decompositions)


def compile_sources(
    sources: Mapping[Any, Any],
    options: Options,
    calibration: Any,
    verify: bool,
    decompositions: _export.Decompositions,
    then: Callable[[list[Any], Program], Program] = lambda _, program: program,
) -> Program:
    """`sources` are the models by the names of their methods. `then` also gets the compiler's input files."""
    capabilities = _native.capabilities(options.targets, options.runtime)
    custom = [*options.custom_ops, *options.shaders]
    if isinstance(calibration, Iterator) and len(sources) > 1:
        calibration = list(calibration)
    own_samples = {str(name): getattr(source, "calibration", None) for name, source in sources.items()}
    samplers = {
        name: _samples.sampler(calibration if own is None else own, "calibration")
        for name, own in own_samples.items()
    }
    modules = {str(name): source for name, source in sources.items() if _has_module(source)}
    exported = {str(name): _as_program(source, len(sources) == 1) for name, source in sources.items()}
    check = None
    if verify and modules:
        from rushlight._verify import Check

        check = Check(
            modules,
            exported,
            capabilities.runs_anywhere and _is_literal(options) and not (custom or decompositions),
        )
    programs = {name: _with_users_operators(program, decompositions) for name, program in exported.items()}
    # A language model's examples are zeros, which say nothing of its accuracy.
    examples = {
        name: None if options.language else _samples.example_sampler(program)
        for name, program in programs.items()
    }
    state_names = _export.name_state(programs, set(modules))

    tried: set[str] = set()
    while True:
        # The compiler would find these too, but only after all weights are saved. A decomposition may itself
        # use operators that we lack, so this can take a few rounds.
        with suppress(Error):  # The compiler's own error says where each operator is used.
            while not tried.issuperset(missing := _first_missing(programs, custom)):
                programs = _decomposed(programs, missing, decompositions)
                tried.update(missing)
        with tempfile.TemporaryDirectory(prefix="rushlight-") as folder:
            files = [
                (
                    name,
                    _as_file(
                        program if check is None else check.limited(name, program),
                        os.path.join(folder, f"{index}.pt2"),
                        custom,
                        capabilities.needs_typed_arguments,
                        name in modules and not modules[name].module.training,
                    ),
                    state_names[name],
                    samplers[name],
                    examples[name],
                )
                for index, (name, program) in enumerate(programs.items())
            ]
            try:
                compiled = Program(_native.compile(files, options))
            except UnsupportedError as error:
                # It also knows of higher-order operators, and of arguments that it cannot read.
                if tried.issuperset(error.operators):
                    raise
                tried.update(error.operators)
                try:
                    programs = _decomposed(programs, error.operators, decompositions)
                except UnsupportedError:
                    raise
                except Error as failure:
                    raise error from failure
                continue
            with _progress.step("checking against the module") if check else nullcontext():
                is_right = check is None or check.accepts(compiled)
            if is_right:
                return then(files, compiled)


def _first_missing(programs: Mapping[str, Any], custom: Collection[str]) -> set[str]:
    """Of the first method that lacks any, which is where the compiler would stop."""
    found = (
        _graphs.missing_operators(each, custom) for each in programs.values() if not isinstance(each, str)
    )
    return next(filter(None, found), set())


def _decomposed(
    programs: Mapping[str, Any], operators: Collection[str], users: _export.Decompositions
) -> dict[str, Any]:
    return {
        name: program if isinstance(program, str) else _export.decompose(program, operators, users)
        for name, program in programs.items()
    }


def _is_literal(options: Options) -> bool:
    """Whether the program is meant to equal the module up to float32's rounding."""
    is_lossy = options.quantize is not None or options.quantized_io or options.precision != "fp32"
    return not is_lossy and not options.passes


def _plain_checks(given: Any) -> Checks:
    checks = given if isinstance(given, Checks) else Checks(given)
    # The model may be compiled twice.
    inputs, outputs = (list(x) if isinstance(x, Iterator) else x for x in (checks.inputs, checks.outputs))
    return Checks(
        _samples.sampler(inputs, "check"),
        _samples.results_sampler(outputs),
        least_db=None if checks.least_db is None else checked_number("least_db", checks.least_db),
        method=str(checks.method),
    )


def _has_module(source: Any) -> bool:
    if not isinstance(source, Method):
        return False
    has_inputs = source.args != () or source.kwargs is not None or source.dynamic_shapes is not None
    return has_inputs or hasattr(source.module, "named_modules")


def _as_program(source: Any, is_alone: bool) -> Any:
    """Returns a path or an `ExportedProgram`."""
    if isinstance(source, Method) and not _has_module(source):
        source = source.module
    if isinstance(source, str | os.PathLike):
        return path_text(source, "the model")
    if isinstance(source, Method):
        with _progress.step("exporting"):
            return _export.export(source.module, source.args, source.kwargs, source.dynamic_shapes, is_alone)
    return _export.expect_program(source)


def _with_users_operators(program: Any, decompositions: _export.Decompositions) -> Any:
    if not isinstance(program, str):
        program = _export.apply_users(_export.with_plain_weights(program), decompositions)
        return _export.with_evaluated_constants(program)
    if decompositions:
        raise InputError("a decomposition needs the program itself; pass torch.export.load(path)")
    return program


def _as_file(
    program: Any, spare_path: str, kernels: list[str], typed_arguments: bool, is_in_eval_mode: bool
) -> str:
    if isinstance(program, str):
        return program
    _export.save(program, spare_path, kernels, typed_arguments, is_in_eval_mode)
    return spare_path
