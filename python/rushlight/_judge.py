"""Tells a real difference between a program and its module from rounding and from ties."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from rushlight import _probes

# Of the largest result.
_TOLERANCE = 1e-4
# With the same kernels on both sides, that is of each element, and this of the largest.
_STRICT_FLOOR = 1e-6
_HALF_ROUNDINGS = 4
# Of integers, such as each pixel's class, for near ties.
_SHARE_OF_TIES = 1e-3
# A near tie falls the other way in about every other noisy run.
_NOISY_RUNS = 12
_NOISE_MARGIN = 4


@dataclass(frozen=True)
class Call:
    method: str
    leaves: list[Any]
    wanted: list[Any]
    """The leaves of the module's result, and then those of its inputs afterwards."""
    occasion: str
    sizes: Mapping[Any, int]
    """Those that its trial is about."""


Trial = list[Call]
"""Calls in a row, from the state at export."""
Results = list[list[Any]]
"""For each call, what stands in the place of `wanted`."""


@dataclass(frozen=True)
class Difference:
    turn: int
    call: Call
    text: str


class Noise:
    """Disturbs a result as another order of sums would. How far the outputs move when that befalls every
    operator is how far rounding can take them, near ties and differences of near equals included."""

    def __init__(self, is_strong: bool) -> None:
        """Strong noise stands for other kernels than PyTorch's. The weak leaves masks and zeros exact."""
        self.is_strong = is_strong
        self._random = torch.Generator().manual_seed(0)

    def __call__(self, x: Any) -> Any:
        if not torch.is_tensor(x) or _is_exact(x) or x.element_size() == 1 or x.numel() == 0:
            return x
        share = max(_TOLERANCE / (4 if self.is_strong else 40), torch.finfo(x.dtype).eps)
        noise = torch.randn(x.shape, generator=self._random, dtype=torch.float32, device="cpu") * share
        sizes = x.abs().nan_to_num(0, 0, 0)
        if self.is_strong:
            # The median leaves out the huge numbers of masks.
            sizes = sizes + sizes.clamp(max=sizes.median() + 1).mean()
        elif not x.is_complex():
            sizes = sizes * (x != x.round())
        return torch.empty_like(x).copy_(x.detach() + noise * sizes)


def first_difference(trial: Trial, results: Results, is_strict: bool = False) -> Difference | None:
    return _Tolerance(is_strict, skips_non_finite=False).first_difference(trial, results)


def beyond_rounding(
    trial: Trial, results: Results, run: Callable[[Trial, Noise | None], Results], has_own_kernels: bool
) -> Difference | None:
    """The first difference that is larger than what noise does to the results of `run`."""
    if not first_difference(trial, results, is_strict=not has_own_kernels):
        return None
    clean = run(trial, None)
    if has_own_kernels:
        tame = itertools.takewhile(lambda call: all(map(_probes.is_tame, call.leaves)), trial)
        trial = list(tame)[: len(clean)]
    tolerance = _Tolerance(is_strict=not has_own_kernels, skips_non_finite=has_own_kernels)
    noise, runs = Noise(has_own_kernels), Counter[int]()
    while (found := tolerance.first_difference(trial, results)) and runs[found.turn] < _NOISY_RUNS:
        runs[found.turn] += 1
        tolerance.widen(run(trial[: 2 * found.turn + 1], noise), clean)
    return found


class _Tolerance:
    def __init__(self, is_strict: bool, skips_non_finite: bool) -> None:
        self._is_strict, self._skips_non_finite = is_strict, skips_non_finite
        self._slack: dict[tuple[int, int], Any] = {}

    def first_difference(self, trial: Trial, results: Results) -> Difference | None:
        for turn, (call, leaves) in enumerate(zip(trial, results, strict=False)):
            outputs, wanted = len(leaves) - len(call.leaves), len(call.wanted) - len(call.leaves)
            if outputs != wanted:
                return Difference(turn, call, f"it gives {outputs} outputs, and the module {wanted}")
            for place, (got, want) in enumerate(zip(leaves, call.wanted, strict=True)):
                if contrast := self._contrast(got, want, self._slack.get((turn, place), torch.zeros(()))):
                    role = f"output {place}" if place < outputs else f"input {place - outputs} afterwards"
                    return Difference(turn, call, f"{role} {contrast}")
        return None

    def widen(self, noisy: Results, clean: Results) -> None:
        for turn, pair in enumerate(zip(noisy, clean, strict=False)):
            for place, (moved, still) in enumerate(zip(*pair, strict=False)):
                if _kind(moved) != _kind(still):
                    self._slack[turn, place] = torch.tensor(math.inf)
                elif torch.is_tensor(still) and still.numel() > 0:
                    gaps = self._gaps(moved, still)
                    spread = gaps.sum() if _is_exact(still) else gaps if self._is_strict else gaps.max()
                    earlier = self._slack.get((turn, place), spread)
                    self._slack[turn, place] = torch.maximum(earlier, _NOISE_MARGIN * spread)

    def _contrast(self, got: Any, want: Any, slack: Any) -> str:
        """Empty if they are near enough."""
        if _kind(got) != _kind(want):
            return "" if slack.isinf().all() else f"is {_kind(got)}, and the module's is {_kind(want)}"
        if not torch.is_tensor(want) or torch.equal(got, want):
            return ""
        gaps, slack = self._gaps(got, want), slack if slack.shape == want.shape else slack.max()
        if _is_exact(want):
            is_wrong = gaps > 0 if gaps.sum() > slack.max() + _SHARE_OF_TIES * want.numel() else gaps < 0
        else:
            sizes = want.abs().nan_to_num(0, 0, 0).to(gaps.dtype)
            share = max(_TOLERANCE, _HALF_ROUNDINGS * torch.finfo(want.dtype).eps)
            is_by_element = self._is_strict and share == _TOLERANCE
            room = share * sizes + _STRICT_FLOOR * sizes.max() if is_by_element else share * sizes.max()
            is_wrong = gaps > room + slack
        if not is_wrong.any():
            return ""
        worst = int(gaps.masked_fill(~is_wrong, 0).argmax())
        ours, theirs = (x.flatten()[worst].item() for x in (got, want))
        return f"has {ours:.7g} where the module's has {theirs:.7g}"

    def _gaps(self, got: Any, want: Any) -> Any:
        if _is_exact(want):
            return (got != want).float()
        wide = torch.promote_types(want.dtype, torch.float32)
        gaps = (got.to(wide) - want.to(wide)).abs()
        if gaps.max().isfinite():
            return gaps
        is_same = ~want.isfinite() if self._skips_non_finite else (got == want) | (got.isnan() & want.isnan())
        return gaps.nan_to_num(math.inf, math.inf).masked_fill(is_same, 0)


def _is_exact(tensor: Any) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())


def _kind(leaf: Any) -> str:
    return f"a {leaf.dtype} of shape {list(leaf.shape)}" if torch.is_tensor(leaf) else repr(leaf)
