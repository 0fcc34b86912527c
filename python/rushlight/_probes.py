"""Inputs to try a module on, made from its example, and estimates of what a call costs."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy  # type: ignore[import-untyped]
import torch
from torch.utils import _pytree as pytree

Sizes = Mapping[Any, int]
"""By symbol. Those that are left out are as in the example."""

# Costs are in about nanoseconds of one core. They are counted and not timed, so that every machine makes the
# same checks and writes the same file.
_CALL = 300_000
_NODE = 20_000
_ELEMENT = 0.5
_PRODUCT = 1 / 32
_COMPILED_NODE = 3_000_000
_COMPILED_BYTE = 3
_LAYERS = ("linear", "conv", "mm", "bmm", "addmm", "baddbmm", "matmul")

# Of one tensor, at sizes that we chose and at all. Eager PyTorch may need far more memory than the program.
_MOST_NEW_ELEMENTS = 1 << 24
_MOST_ELEMENTS = 1 << 29
# The square of a larger float32 overflows.
_LARGEST_TAME = 1e18


@dataclass(frozen=True)
class Range:
    low: int
    high: int | None
    example: int
    name: str
    """Such as "axis 0 of input 'x'"."""


class Probes:
    """Of one method. Its inputs are lists, of the leaves of its arguments."""

    def __init__(self, module: Any, args: Any, kwargs: Any, exported: Any) -> None:
        self.example, self._spec = pytree.tree_flatten((tuple(args), dict(kwargs or {})))
        self._module, self._exported = module, exported
        self._random = torch.Generator().manual_seed(0)
        nodes = list(exported.graph.nodes)
        places = zip(nodes, exported.graph_signature.input_specs, strict=False)
        self.inputs = [node for node, spec in places if spec.kind.name == "USER_INPUT"]
        self.ranges = self._find_ranges()
        self._shapes = {node: _shape_of(node) for node in nodes}
        weights = (exported.state_dict | exported.constants).values()
        weight_bytes = sum(each.numel() * each.element_size() for each in weights if torch.is_tensor(each))
        self.compile_cost = (len(nodes) + 10) * _COMPILED_NODE + weight_bytes * _COMPILED_BYTE
        given = max((math.prod(x.shape) for x in [*weights, *self.example] if torch.is_tensor(x)), default=0)
        self._most_elements = min(max(self._count({})[0], _MOST_NEW_ELEMENTS), max(given, _MOST_ELEMENTS))
        self.example_cost = self.cost({})

    def arguments(self, leaves: list[Any]) -> Any:
        return pytree.tree_unflatten(leaves, self._spec)

    @cached_property
    def shows_enough(self) -> bool:
        """Whether the example is like real data. Zeros and NaN hide differences."""
        floats = [x for x in self.example if _is_float(x)]
        return all(map(_is_lively, floats)) and not (not floats and any(map(_is_zeros, self.example)))

    def varied(self, freely: bool = False, scale: float = 1) -> list[Any]:
        """Other values that are likely to be valid: floats keep their signs, and shrink a little. Or
        `freely`, others that show more: floats of either sign, and other integers and masks. Floats are
        multiplied by `scale`, unless a size may follow from them."""
        if any(size.free_symbols - set(self.ranges) for size in self._exported.range_constraints):
            scale = 1

        def vary(x: Any) -> Any:
            if not (_is_float(x) or (freely and _is_discrete(x))):
                return x.detach().clone() if torch.is_tensor(x) else x
            noise = torch.rand(x.shape, generator=self._random, dtype=torch.float32, device="cpu")
            if _is_discrete(x):
                values = _redrawn(x, noise)
            elif _is_lively(x):
                values = scale * x.detach() * (2 * noise - 1 if freely else 1 - noise / 2)
            else:
                values = scale * (2 * noise - 1 if freely else noise)
            return torch.empty_like(x).copy_(values)

        return [vary(x) for x in self.example]

    def resized(self, leaves: list[Any], sizes: Sizes, clears_indices: bool = False) -> list[Any]:
        """Where a size shrinks, an index that points along it may have to be cleared."""
        values = self._values(sizes)

        def resize(x: Any, node: Any) -> Any:
            if isinstance(node.meta.get("val"), torch.SymInt):
                return int(_expression(node.meta["val"]).xreplace(values))
            if not torch.is_tensor(x):
                return x
            order, is_index = x.dim_order(), x.dtype in (torch.int32, torch.int64)
            for axis, size in enumerate(self._shapes[node]):
                x = _fit(x, axis, size if isinstance(size, int) else int(size.xreplace(values)), is_index)
            laid_out = torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device)
            return laid_out.zero_() if is_index and clears_indices else laid_out.copy_(x)

        return [resize(x, node) for x, node in zip(leaves, self.inputs, strict=True)]

    def meets_guards(self, leaves: list[Any]) -> bool:
        """Whether the conditions hold that export recorded, as Python, and that each call checks."""
        args, kwargs = self.arguments(leaves)
        try:
            names = inspect.signature(self._module.forward).bind(*args, **kwargs).arguments
            scope = {"math": math, "torch": torch, "L": {"flat_args": leaves, "args": args, **names}}
            return all(eval(each, scope) for each in self._exported._guards_code if "stride" not in each)
        except ArithmeticError:
            return False
        except (LookupError, NameError, TypeError, AttributeError):
            return True

    def cost(self, sizes: Sizes) -> float:
        """Of one call. It is infinite if a tensor would take too much memory."""
        try:
            largest, cost = self._count(sizes)
        except (ArithmeticError, ValueError, AssertionError):
            return math.inf
        return cost if largest <= self._most_elements else math.inf

    def _values(self, sizes: Sizes) -> dict[Any, Any]:
        return {symbol: sympy.Integer(sizes.get(symbol, at.example)) for symbol, at in self.ranges.items()}

    def _count(self, sizes: Sizes) -> tuple[int, float]:
        """The elements of the largest tensor, and the cost of the call."""
        values = self._values(sizes)
        distinct = {size for shape in self._shapes.values() for size in shape if not isinstance(size, int)}
        # What depends on the data is unknown.
        known = {size: int(at) if (at := size.xreplace(values)).is_number else 1 for size in distinct}
        shapes = {node: [known.get(size, size) for size in shape] for node, shape in self._shapes.items()}
        counts = {node: abs(math.prod(shape)) for node, shape in shapes.items()}
        products = 0.0
        for node, count in counts.items():
            name, operands = getattr(node.target, "__name__", ""), node.all_input_nodes
            if name.startswith("scaled_dot_product") and len(shapes[operands[-1]]) > 1:
                products += 2 * count * max(shapes[each][-2] for each in operands if len(shapes[each]) > 1)
            elif name.startswith(_LAYERS):
                # This is exact for two matrices, and near enough for a convolution.
                products += math.sqrt(count * math.prod(sorted(counts[each] for each in operands)[-2:]))
        cost = _CALL + _NODE * len(counts) + _ELEMENT * sum(counts.values()) + _PRODUCT * products
        return max(counts.values()), cost

    def _find_ranges(self) -> dict[Any, Range]:
        ranges: dict[Any, Range] = {}
        for node, x in zip(self.inputs, self.example, strict=True):
            if isinstance(node.meta.get("val"), torch.SymInt):
                places = [(_expression(node.meta["val"]), x, f"input '{node.name}'")]
            else:
                axes = enumerate(_shape_of(node))
                places = [(size, x.shape[axis], f"axis {axis} of input '{node.name}'") for axis, size in axes]
            for size, example, name in places:
                for symbol in getattr(size, "free_symbols", set()) - set(ranges):
                    bounds = self._exported.range_constraints.get(symbol)
                    # An axis is a symbol times a number, plus a number.
                    start, step = (size.xreplace({symbol: sympy.Integer(at)}) for at in (0, 1))
                    if bounds is not None and bounds.lower.is_Integer and start.is_Integer and step != start:
                        high = int(bounds.upper) if bounds.upper.is_Integer else None
                        at = int((example - start) / (step - start))
                        label = name if size == symbol else f"the size that {name} follows"
                        ranges[symbol] = Range(int(bounds.lower), high, at, label)
        return ranges


def copied(leaves: list[Any]) -> list[Any]:
    """For a call that may write to them. A tensor that is given twice stays one."""
    copies = {id(x): x.detach().clone() for x in leaves if torch.is_tensor(x)}
    return [copies.get(id(x), x) for x in leaves]


def has_repeats(leaves: list[Any]) -> bool:
    tensors = [id(x) for x in leaves if torch.is_tensor(x)]
    return len(set(tensors)) < len(tensors)


def restrided(x: Any) -> Any:
    """The same values in another order in memory, or `x` itself if it has no other or has gaps."""
    if not torch.is_tensor(x) or not x.permute(x.dim_order()).is_contiguous():
        return x
    order = [axis for axis in x.dim_order() if x.shape[axis] > 1]
    if len(order) < 2:
        return x
    # For an image, this moves the channels last.
    moved = order[max(len(order) - 3, 0)]
    layout = [*(axis for axis in x.dim_order() if axis != moved), moved]
    return torch.empty_permuted(x.shape, layout, dtype=x.dtype, device=x.device).copy_(x.detach())


def is_tame(x: Any) -> bool:
    """`torch.empty` can give numbers on which any order of a sum is as good as another."""
    return not _is_float(x) or x.numel() == 0 or bool(x.detach().abs().max().item() < _LARGEST_TAME)


def _is_float(x: Any) -> bool:
    return bool(torch.is_tensor(x) and (x.is_floating_point() or x.is_complex()) and x.element_size() > 1)


def _is_zeros(x: Any) -> bool:
    return torch.is_tensor(x) and x.dtype in (torch.uint8, torch.int32, torch.int64) and not x.any()


def _is_discrete(x: Any) -> bool:
    kinds = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
    return torch.is_tensor(x) and x.dtype in kinds and x.numel() > 0


def _redrawn(x: Any, noise: Any) -> Any:
    """In another order they stay valid as indices. A constant gives way to the numbers up to it, and ones
    also to twos."""
    flat = x.flatten()
    if (flat != flat[0]).any():
        return flat[noise.flatten().argsort()].view(x.shape)
    most = 1 if x.dtype == torch.bool or flat[0] <= 0 else max(int(flat[0]), 2)
    return (noise * (most + 1)).floor()


def _is_lively(x: Any) -> bool:
    if x.numel() <= 1:
        return is_tame(x) and bool(x.all())
    return is_tame(x) and bool((x != x[(0,) * x.dim()]).any())


def _fit(x: Any, axis: int, length: int, is_index: bool) -> Any:
    """Cuts an axis, or repeats it. Positions go on counting."""
    old = x.shape[axis]
    if length <= old:
        return x.narrow(axis, 0, length)
    places = torch.arange(length)
    repeated = x.index_select(axis, places % old)
    if not (is_index and old > 1 and bool((x.diff(dim=axis) == 1).all())):
        return repeated
    return repeated + (places - places % old).view(-1, *[1] * (x.dim() - 1 - axis)).to(x.dtype)


def _expression(size: Any) -> Any:
    return size if isinstance(size, int) else size.node.expr


def _shape_of(node: Any) -> list[Any]:
    value = node.meta.get("val")
    first = value[0] if isinstance(value, tuple | list) and value else value
    return [_expression(size) for size in first.shape] if torch.is_tensor(first) else []
