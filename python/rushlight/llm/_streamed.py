"""Runs a model in float32 while its weights stay as they were saved, by widening a few at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
# How many weights are in float32 at a time. They fit a core's share of the cache.
PIECE = 1 << 20

Product = Callable[[Any, Any], Any]
"""Multiplies float32 rows by a matrix in its saved type."""


def exact_product(rows: Any, matrix: Any) -> Any:
    if matrix.dtype == torch.float32:
        return rows @ matrix
    return torch.cat([rows @ part.float() for part in matrix.split(max(64, PIECE // len(matrix)), 1)], 1)


class Streamed(torch.Tensor):  # type: ignore[misc]
    """Passes for a float32 tensor, so that no model narrows its activations to suit it."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    saved: Any
    product: Product

    def __new__(cls, saved: Any, product: Product) -> Any:
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, saved.shape, saved.stride(), saved.storage_offset(), dtype=torch.float32
        )
        tensor.saved, tensor.product = saved.detach(), product
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        first, last, kwargs = args[0], args[-1], kwargs or {}
        if op is aten._assert_tensor_metadata.default:
            # An exported graph expects the saved type.
            return None
        if isinstance(first, cls) and op is aten.index.Tensor and first.ndim == 3 and len(last) == 1:
            return _Picked(first.saved, last[0])
        if isinstance(first, cls) and (op.is_view or op in (aten.embedding.default, aten.index.Tensor)):
            part = op(first.saved, *args[1:], **kwargs)
            if not op.is_view:
                return part.float()
            return tree_map_only(torch.Tensor, lambda each: cls(each, first.product), part)
        if isinstance(last, cls) and op in (aten.mm.default, aten.addmm.default) and not kwargs:
            result = last.product(args[-2], last.saved)
            return result if op is aten.mm.default else result.add_(first)
        args, kwargs = tree_map_only(cls, lambda each: each.saved.float(), (args, kwargs))
        return op(*args, **kwargs)


class _Picked(torch.Tensor):  # type: ignore[misc]
    """An expert's weights for each row. They are copied only if something other than a product reads them."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    stack: Any
    picks: Any

    def __new__(cls, stack: Any, picks: Any) -> Any:
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, (*picks.shape, *stack.shape[1:]), dtype=torch.float32
        )
        tensor.stack, tensor.picks = stack, picks
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op is not aten.bmm.default:
            args, kwargs = tree_map_only(
                cls, lambda each: each.stack[each.picks].float(), (args, kwargs or {})
            )
            return op(*args, **kwargs)
        is_first = isinstance(args[0], cls)
        picked, x = args if is_first else args[::-1]
        result = x.new_empty(len(x), args[0].shape[1], args[1].shape[2])
        for expert in picked.picks.unique():
            rows, matrix = picked.picks == expert, picked.stack[expert].float()
            result[rows] = (x[rows].mT @ matrix.T).mT if is_first else x[rows] @ matrix
        return result


def widened(weight: Any, product: Product = exact_product) -> Any:
    return Streamed(weight, product) if weight.ndim > 1 else weight.detach().float()


def logits_of(model: Any, tokens: Sequence[int], product: Product = exact_product, **keywords: Any) -> Any:
    """transformers' own pass over a whole text, with no cache. It has a row for each position."""
    weights = {name: widened(each, product) for name, each in model.named_parameters()}
    keywords |= {"input_ids": torch.tensor([tokens]), "use_cache": False}
    return torch.func.functional_call(model, weights, (), keywords).logits[0]
