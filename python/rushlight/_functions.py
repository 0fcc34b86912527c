"""Forms of PyTorch's functions that export can follow. Most take the original first, for other calls."""

from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.symbolic_shapes import has_free_symbols, has_free_unbacked_symbols
from torch.utils import _pytree as pytree


def _is_traced(*values: Any) -> bool:
    """Branches and loops are traced by Dynamo, which knows the originals."""
    return not torch.compiler.is_dynamo_compiling() and any(torch.is_tensor(x) and is_fake(x) for x in values)


def batch_norm(original: Any, x: Any, *rest: Any, **keywords: Any) -> Any:
    if keywords or not _is_traced(x) or rest[4] or not has_free_unbacked_symbols(x):
        return original(x, *rest, **keywords)
    weight, bias, mean, variance, _, momentum, epsilon, _ = rest
    return torch._native_batch_norm_legit_no_training(x, weight, bias, mean, variance, momentum, epsilon)[0]


def as_tensor(original: Any, data: Any, dtype: Any = None, device: Any = None) -> Any:
    if not torch.compiler.is_dynamo_compiling() and any(
        isinstance(x, torch.SymInt) for x in pytree.tree_leaves(data)
    ):
        return torch.tensor(data, dtype=dtype, device=device)
    return original(data, dtype=dtype, device=device)


def equal(original: Any, input: Any, other: Any) -> Any:
    if not _is_traced(input, other):
        return original(input, other)
    return input.shape == other.shape and (input == other).all().item()


def allclose(original: Any, input: Any, other: Any, *rest: Any, **keywords: Any) -> Any:
    if not _is_traced(input, other):
        return original(input, other, *rest, **keywords)
    return torch.isclose(input, other, *rest, **keywords).all().item()


def covariance(original: Any, input: Any, *, correction: int = 1, **weights: Any) -> Any:
    if not _is_traced(input) or not input.is_floating_point() or any(map(torch.is_tensor, weights.values())):
        return original(input, correction=correction, **weights)
    centered = torch.atleast_2d(input) - input.mean(-1, keepdim=True)
    return (centered @ centered.T / torch.sym_max(centered.shape[1] - correction, 0)).squeeze()


def distances(original: Any, a: Any, b: Any, power: float, method: int | None) -> Any:
    varies = _is_traced(a, b) and has_free_symbols([a.shape[-2], b.shape[-2]])
    return original(a, b, power, 2 if varies and method is None else method)


def apply_if_needed(original: Any, module: Any, convert: Any, *rest: Any, **keywords: Any) -> Any:
    tensors = [*module.parameters(), *module.buffers()]
    if tensors and all(is_fake(x) and convert(x) is x for x in tensors):
        return module
    return original(module, convert, *rest, **keywords)


def least_squares_shapes(a: Any, b: Any, rcond: Any = None, *, driver: str | None = None) -> Any:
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


def is_symmetric(_original: Any, _constraint: Any, x: Any) -> Any:
    return torch.isclose(x, x.mT, atol=1e-6).flatten(-2).all(-1)


def is_semidefinite(original: Any, constraint: Any, x: Any) -> Any:
    return is_symmetric(original, constraint, x) & (torch.linalg.eigvalsh(x) >= 0).all(-1)


def is_definite(original: Any, constraint: Any, x: Any) -> Any:
    return is_symmetric(original, constraint, x) & (torch.linalg.cholesky_ex(x).info == 0)
