"""What `torch.export` needs of other libraries. It holds only while we work on a model."""

import math
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial, reduce, wraps
from typing import Any
from unittest import mock

import torch
import torch._export.serde.serialize
import torch._export.verifier

from rushlight import _conditions, _detection, _functions, _recurrence, _transformers


@contextmanager
def adjusted() -> Iterator[None]:
    with ExitStack() as stack:
        for library, name, adjust in _TABLE:
            # A model cannot use a library that nobody has imported.
            if library in sys.modules:
                # Another release of the library may lack it.
                with suppress(AttributeError):
                    stack.enter_context(adjust(_find(library, name)))
        yield


def _find(library: str, name: str) -> Any:
    return reduce(getattr, filter(None, name.split(".")), sys.modules[library])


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


def _allowing_xor(verifier: Any) -> AbstractContextManager[Any]:
    allowed = verifier.allowed_builtin_ops
    return mock.patch.object(verifier, "allowed_builtin_ops", lambda self: [*allowed(self), operator.xor])


def _saving_more_functions(serialize: Any) -> AbstractContextManager[Any]:
    functions = {math.ceil, math.floor, round, operator.abs, operator.xor, torch.sym_sum}
    return mock.patch.object(serialize, "_SYM_OPS", serialize._SYM_OPS | functions)


def _any_count_of_boxes(boxes: Any, scores: Any, threshold: float) -> Any:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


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
    ("torch", "nn.Module", _wrapping("_apply", _functions.apply_if_needed)),
    # It asks whether its input is empty, which export cannot say of a count that the data gives.
    ("torch", "", _wrapping("batch_norm", _functions.batch_norm)),
    # These make Python numbers of sizes, or of a tensor's numbers.
    ("torch", "", _wrapping("as_tensor", _functions.as_tensor)),
    ("torch", "", _wrapping("equal", _functions.equal)),
    ("torch", "", _wrapping("allclose", _functions.allclose)),
    ("torch", "", _wrapping("cov", _functions.covariance)),
    # It changes its method at 25 points, which would bound their count.
    ("torch", "_VF", _wrapping("cdist", _functions.distances)),
    # Export records `^` of sizes, and then refuses its own graph.
    ("torch", "_export.verifier.Verifier", _allowing_xor),
    # It records more functions of sizes than it can save.
    ("torch", "_export.serde.serialize", _saving_more_functions),
    # It has no shape rule, since its residuals depend on the rank.
    ("torch", "ops.aten.linalg_lstsq.default", partial(_with_shape_rule, _functions.least_squares_shapes)),
    # They stop at the first part of the check that fails.
    ("torch", "distributions.constraints._Symmetric", _wrapping("check", _functions.is_symmetric)),
    (
        "torch",
        "distributions.constraints._PositiveSemidefinite",
        _wrapping("check", _functions.is_semidefinite),
    ),
    ("torch", "distributions.constraints._PositiveDefinite", _wrapping("check", _functions.is_definite)),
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
