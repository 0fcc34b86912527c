"""What `torch.export` needs of other libraries. It holds only while we work on a model."""

import math
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, partial
from typing import Any
from unittest import mock

import torch
import torch._export.serde.serialize
import torch._export.verifier
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from rushlight import _detection


@contextmanager
def adjusted() -> Iterator[None]:
    with ExitStack() as stack:
        for library, name, adjust in _TABLE:
            # A model cannot use a library that nobody has imported.
            if library in sys.modules:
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


@contextmanager
def _with_shape_rule(rule: Callable[..., Any], op: Any) -> Iterator[None]:
    with torch.library._scoped_library(op.namespace, "FRAGMENT") as library:
        torch.library.register_fake(op, rule, lib=library, allow_override=True)
        yield


@contextmanager
def _not_unrolled(op: Any) -> Iterator[None]:
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    kernel = partial(_recurrent_shapes, op.py_kernels[key])
    op._dispatch_cache.clear()
    try:
        with (
            mock.patch.dict(op.py_kernels, {key: kernel}),
            mock.patch.dict(torch._decomp.decomposition_table, {op: kernel}),
        ):
            yield
    finally:
        op._dispatch_cache.clear()


def _recurrent_shapes(unrolled: Any, x: Any, state: Any, *rest: Any) -> Any:
    if not torch._subclasses.fake_tensor.is_fake(x):
        return unrolled(x, state, *rest)
    *_, is_bidirectional, is_batch_first = rest
    parts = state if isinstance(state, tuple | list) else [state]
    length, batch = (x.shape[1], x.shape[0]) if is_batch_first else x.shape[:2]
    y = _unknown()(x, [length, batch, parts[0].shape[2] * (2 if is_bidirectional else 1)])
    return y.transpose(0, 1) if is_batch_first else y, *(_unknown()(x, list(part.shape)) for part in parts)


@cache
def _unknown() -> Any:
    """Gives a tensor of a shape. If a shape rule were ever traced, the compiler would refuse this."""
    torch.library.define("rushlight::unknown", "(Tensor like, SymInt[] size) -> Tensor")
    torch.library.register_fake("rushlight::unknown", lambda like, size: like.new_empty(size))
    return torch.ops.rushlight.unknown.default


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


def _allowing_xor(verifier: Any) -> AbstractContextManager[Any]:
    allowed = verifier.allowed_builtin_ops
    return mock.patch.object(verifier, "allowed_builtin_ops", lambda self: [*allowed(self), operator.xor])


def _saving_more_functions(serialize: Any) -> AbstractContextManager[Any]:
    functions = {math.ceil, math.floor, round, operator.abs, operator.xor, torch.sym_sum}
    return mock.patch.object(serialize, "_SYM_OPS", serialize._SYM_OPS | functions)


def _any_count_of_boxes(boxes: Any, scores: Any, threshold: float) -> Any:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


_DETECTION = "torchvision.models.detection"

_TABLE: list[tuple[str, str, Callable[[Any], AbstractContextManager[Any]]]] = [
    # Export finds their shapes by unrolling them, which fixes the length.
    ("torch", "ops.aten.lstm.input", _not_unrolled),
    ("torch", "ops.aten.gru.input", _not_unrolled),
    ("torch", "ops.aten.rnn_tanh.input", _not_unrolled),
    ("torch", "ops.aten.rnn_relu.input", _not_unrolled),
    # It asks whether its input is empty, which export cannot say of a count that the data gives.
    ("torch", "batch_norm", _for_any_count),
    # Export records `^` of sizes, and then refuses its own graph.
    ("torch", "_export.verifier.Verifier", _allowing_xor),
    # It records more functions of sizes than it can save.
    ("torch", "_export.serde.serialize", _saving_more_functions),
    # Its own rule promises two boxes or more.
    ("torchvision", "torch.ops.torchvision.nms.default", partial(_with_shape_rule, _any_count_of_boxes)),
    # These branch on the count of boxes.
    ("torchvision", "ops.batched_nms", _replaced_by(_detection.batched_nms)),
    (_DETECTION, "_utils.BoxCoder.decode", _replaced_by(_detection.decode_boxes)),
    # It takes `len` of the boxes, which fixes their count.
    ("torchvision", "ops.poolers._multiscale_roi_align", _replaced_by(_detection.pool_from_levels)),
    # It loops over the boxes, and resizes each mask to a size that it reads from the data.
    (_DETECTION, "roi_heads.paste_masks_in_image", _replaced_by(_detection.paste_masks)),
]
