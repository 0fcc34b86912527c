"""What `torch.export` needs of other libraries. It holds only while we work on a model."""

import math
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial, wraps
from typing import Any
from unittest import mock

import torch
import torch._export.serde.serialize
import torch._export.verifier
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from rushlight import _conditions, _detection, _recurrence, _transformers


@contextmanager
def adjusted() -> Iterator[None]:
    with ExitStack() as stack:
        for library, name, adjust in _TABLE:
            # A model cannot use a library that nobody has imported.
            if library in sys.modules:
                # Another release of the library may lack it.
                with suppress(AttributeError):
                    stack.enter_context(adjust(operator.attrgetter(name)(sys.modules[library])))
        yield


def _forward(*args: Any, _to: Any, **kwargs: Any) -> Any:
    return _to(*args, **kwargs)


def _replaced_by(replacement: Callable[..., Any]) -> Callable[[Any], AbstractContextManager[None]]:
    """It changes the function's code, and so reaches those who imported it by name."""

    @contextmanager
    def replace(function: Any) -> Iterator[None]:
        saved = function.__code__, function.__defaults__, function.__kwdefaults__
        function.__code__, function.__defaults__ = _forward.__code__, None
        function.__kwdefaults__ = {"_to": replacement}
        try:
            yield
        finally:
            function.__code__, function.__defaults__, function.__kwdefaults__ = saved

    return replace


def _wrapping(name: str, wrapper: Callable[..., Any]) -> Callable[[Any], AbstractContextManager[Any]]:
    """For a function of a module or a class. The wrapper gets it before its own arguments."""

    def wrap(owner: Any) -> AbstractContextManager[Any]:
        original = getattr(owner, name)

        @wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs)

        return mock.patch.object(owner, name, wrapped)

    return wrap


@contextmanager
def _with_shape_rule(rule: Callable[..., Any], op: Any) -> Iterator[None]:
    with torch.library._scoped_library(op.namespace, "FRAGMENT") as library:
        torch.library.register_fake(op, rule, lib=library, allow_override=True)
        yield


@contextmanager
def _not_unrolled(rule: Callable[..., Any], op: Any) -> Iterator[None]:
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    kernel = partial(rule, op.py_kernels[key])
    op._dispatch_cache.clear()
    try:
        with (
            mock.patch.dict(op.py_kernels, {key: kernel}),
            mock.patch.dict(torch._decomp.decomposition_table, {op: kernel}),
        ):
            yield
    finally:
        op._dispatch_cache.clear()


def _for_any_count(batch_norm: Any) -> AbstractContextManager[Any]:
    def normalize(
        x: Any,
        weight: Any,
        bias: Any,
        mean: Any,
        variance: Any,
        is_training: bool,
        *rest: Any,
        **keywords: Any,
    ) -> Any:
        if is_training or torch.compiler.is_dynamo_compiling() or not has_free_unbacked_symbols(x):
            return batch_norm(x, weight, bias, mean, variance, is_training, *rest, **keywords)
        momentum, epsilon = rest[:2]
        return torch._native_batch_norm_legit_no_training(x, weight, bias, mean, variance, momentum, epsilon)[
            0
        ]

    return mock.patch.object(torch, "batch_norm", normalize)


def _apply_if_needed(original: Any, module: Any, convert: Any, *rest: Any, **keywords: Any) -> Any:
    tensors = [*module.parameters(), *module.buffers()]
    if tensors and all(is_fake(x) and convert(x) is x for x in tensors):
        return module
    return original(module, convert, *rest, **keywords)


def _allowing_xor(verifier: Any) -> AbstractContextManager[Any]:
    allowed = verifier.allowed_builtin_ops
    return mock.patch.object(verifier, "allowed_builtin_ops", lambda self: [*allowed(self), operator.xor])


def _saving_more_functions(serialize: Any) -> AbstractContextManager[Any]:
    functions = {math.ceil, math.floor, round, operator.abs, operator.xor, torch.sym_sum}
    return mock.patch.object(serialize, "_SYM_OPS", serialize._SYM_OPS | functions)


def _any_count_of_boxes(boxes: Any, scores: Any, threshold: float) -> Any:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def _least_squares_shapes(a: Any, b: Any, rcond: Any = None, *, driver: str | None = None) -> Any:
    """As for a matrix of full rank."""
    has_vectors = b.dim() == 1 or b.shape == a.shape[:-1]
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[: -1 if has_vectors else -2])
    count, driver = 1 if has_vectors else b.shape[-1], driver or "gelsy"
    return (
        a.new_empty(*batch, a.shape[-1]) if has_vectors else a.new_empty(*batch, count, a.shape[-1]).mT,
        a.new_empty((*batch, count) if driver != "gelsy" and a.shape[-2] > a.shape[-1] else 0),
        a.new_empty(0 if driver == "gels" else a.shape[:-2], dtype=torch.int64),
        a.new_empty((*a.shape[:-2], torch.sym_min(*a.shape[-2:])) if driver in ("gelsd", "gelss") else 0),
    )


def _is_symmetric(_original: Any, _constraint: Any, x: Any) -> Any:
    return torch.isclose(x, x.mT, atol=1e-6).flatten(-2).all(-1)


def _is_semidefinite(original: Any, constraint: Any, x: Any) -> Any:
    return _is_symmetric(original, constraint, x) & (torch.linalg.eigvalsh(x) >= 0).all(-1)


def _is_definite(original: Any, constraint: Any, x: Any) -> Any:
    return _is_symmetric(original, constraint, x) & (torch.linalg.cholesky_ex(x).info == 0)


_DETECTION = "torchvision.models.detection"
_CELLS = "lstm", "gru", "rnn_tanh", "rnn_relu"

_TABLE: list[tuple[str, str, Callable[[Any], AbstractContextManager[Any]]]] = [
    # Export finds their shapes by unrolling them, which fixes the length.
    *(
        ("torch", f"ops.aten.{cell}.input", partial(_not_unrolled, _recurrence.padded_shapes))
        for cell in _CELLS
    ),
    *(
        ("torch", f"ops.aten.{cell}.data", partial(_not_unrolled, _recurrence.packed_shapes))
        for cell in _CELLS
    ),
    # These read the lengths, and make Python numbers of them.
    ("torch", "_VF", _wrapping("_pack_padded_sequence", _recurrence.pack)),
    ("torch", "_VF", _wrapping("_pad_packed_sequence", _recurrence.pad)),
    *(
        ("torch", f"nn.{layer}", _wrapping("forward", _recurrence.forward))
        for layer in ("LSTM", "GRU", "RNN")
    ),
    # Models check their inputs in Python, where export cannot follow.
    ("torch", "Tensor", _conditions.raising_at_run_time),
    ("torch", "SymBool", _conditions.raising_at_run_time),
    # `layer.to(x.dtype)` in a `forward` swaps the weights, even for themselves.
    ("torch", "nn.Module", _wrapping("_apply", _apply_if_needed)),
    # It asks whether its input is empty, which export cannot say of a count that the data gives.
    ("torch", "batch_norm", _for_any_count),
    # Export records `^` of sizes, and then refuses its own graph.
    ("torch", "_export.verifier.Verifier", _allowing_xor),
    # It records more functions of sizes than it can save.
    ("torch", "_export.serde.serialize", _saving_more_functions),
    # It has no shape rule, since its residuals depend on the rank.
    ("torch", "ops.aten.linalg_lstsq.default", partial(_with_shape_rule, _least_squares_shapes)),
    # They stop at the first part of the check that fails.
    ("torch", "distributions.constraints._Symmetric", _wrapping("check", _is_symmetric)),
    ("torch", "distributions.constraints._PositiveSemidefinite", _wrapping("check", _is_semidefinite)),
    ("torch", "distributions.constraints._PositiveDefinite", _wrapping("check", _is_definite)),
    # Decoders return one by default, and export knows no such class.
    ("transformers.cache_utils", "Cache", _transformers.caches_as_results),
    # Its own rule promises two boxes or more.
    ("torchvision", "torch.ops.torchvision.nms.default", partial(_with_shape_rule, _any_count_of_boxes)),
    # These branch on the count of boxes.
    ("torchvision", "ops.batched_nms", _replaced_by(_detection.batched_nms)),
    (_DETECTION, "_utils.BoxCoder.decode", _replaced_by(_detection.decode_boxes)),
    # It takes `len` of the boxes, which fixes their count.
    ("torchvision", "ops.poolers._multiscale_roi_align", _replaced_by(_detection.pool_from_levels)),
    # It gives each class a count of its own, which takes export minutes.
    (_DETECTION, "ssd.SSD.postprocess_detections", _replaced_by(_detection.choose_detections)),
    # Export cannot reason about sizes that come through floats.
    (_DETECTION, "transform", _wrapping("_resize_image_and_masks", _detection.resize_image)),
    (_DETECTION, "transform.GeneralizedRCNNTransform", _wrapping("batch_images", _detection.batch_images)),
    # It rounds a ratio of sizes, which the module then keeps for all later calls.
    ("torchvision", "ops.poolers", _wrapping("_setup_scales", _detection.scales_of_example)),
    # They loop over the boxes, and resize each map to a size that they read from the data.
    (_DETECTION, "roi_heads.heatmaps_to_keypoints", _replaced_by(_detection.find_keypoints)),
    (_DETECTION, "roi_heads.paste_masks_in_image", _replaced_by(_detection.paste_masks)),
]
