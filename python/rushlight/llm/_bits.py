"""Chooses the bits of each layer, by the harm that rounding it would do.

Harm is the divergence of the rounded model's predictions from the float model's, in nats for each token, so
0.01 is 1% of perplexity. To second order, an error in one weight does half its square times the weight's
Fisher information. One backward pass gives that for all layers.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from rushlight._errors import UnsupportedError
from rushlight.llm._streamed import PIECE, logits_of

_BLOCK = 32
# The harm that a byte must prevent: 1% of perplexity is worth 11 MB. A large model spreads its harm over
# more bytes, so fewer of its layers are worth widening.
_PRICE = 0.01 / 11e6
# Between two levels, as a share of a block's largest weight. Those of four bits are closer where most lie.
_STEPS = {4: 1 / 9.5, 6: 1 / 32, 8: 1 / 127}
# The share of the harm that remains when each weight makes up for the errors of others.
_LEFT_BY_CALIBRATION = 0.4
# An expert has three matrices, and the square of a block's largest weight is about 5.5 times their mean.
_EXPERT_NOISE = 3 * 5.5
# As block_layers.cpp has it, an embedding has at least 6 bits, and a small one 8.
_SMALL_TABLE = 1 << 20


@dataclass(frozen=True)
class Choice:
    bits: dict[str, int]
    """By the path of each module."""
    weights: Counter[int]
    """How many have each number of bits."""
    harm: float


@dataclass(eq=False)
class _Group:
    """Layers that share their weights, or their input. Those with equal bits run as one step."""

    paths: set[str] = field(default_factory=set)
    sizes: dict[int, int] = field(default_factory=dict)
    least_bits: int = 4
    sensitivity: float = 0
    """The harm if each weight's error were as large as the largest weight of its block."""

    def harm(self, bits: int) -> float:
        """Errors are spread evenly over a step."""
        return self.sensitivity * _STEPS[bits] ** 2 / 12


def _experts(model: Any) -> dict[str, Any]:
    """The modules that hold a stack of experts, as transformers marks them."""
    return {path: module for path, module in model.named_modules() if hasattr(module, "is_transposed")}


def routers(model: Any) -> list[str]:
    """The paths of the modules beside experts that give a score for each."""
    found = []
    for path, experts in _experts(model).items():
        outer, count = path.rpartition(".")[0], len(next(experts.parameters()))
        for name, module in model.get_submodule(outer).named_modules(prefix=outer):
            weight: Any = getattr(module, "weight", None)
            if torch.is_tensor(weight) and weight.ndim == 2 and len(weight) == count and "shared" not in name:
                found.append(name)
    return found


def choose(model: Any, texts: Sequence[list[int]], is_calibrated: bool) -> Choice:
    share = _LEFT_BY_CALIBRATION if is_calibrated else 1
    bits: dict[str, int] = {}
    weights: Counter[int] = Counter()
    harm = 0.0
    try:
        groups = _Meter(model).measure(texts)
    except RuntimeError as error:
        raise UnsupportedError(
            f"cannot measure what rounding does to this model, so name a format, such as da8w8: {error}"
        ) from error
    for group in groups:
        size = sum(group.sizes.values())
        costs = {each: share * group.harm(each) + _PRICE * size * each / 8 for each in _STEPS}
        best = min((each for each in costs if each >= group.least_bits), key=costs.__getitem__)
        bits |= dict.fromkeys(sorted(group.paths), best)
        weights[best] += size
        harm += share * group.harm(best)
    return Choice(bits, weights, harm)


class _Meter:
    def __init__(self, model: Any) -> None:
        self._model, in_float = model, set(routers(model))
        self._layers = {
            path: (module, module.weight.detach().T if isinstance(module, Conv1D) else module.weight.detach())
            for path, module in model.named_modules()
            if isinstance(module, torch.nn.Linear | torch.nn.Embedding | Conv1D) and path not in in_float
        }
        self._groups: dict[int, _Group] = {}
        self._last: tuple[Any, _Group] | None = None
        self._token_count = 0
        # No weight has a gradient, so this draws the backward pass through the layers.
        self._root = torch.zeros((), requires_grad=True)

    def measure(self, texts: Sequence[list[int]]) -> list[_Group]:
        self._token_count = sum(map(len, texts))
        generator = torch.Generator().manual_seed(0)
        # After a fork, this remakes PyTorch's thread pool. Autograd's threads would race to do so, and abort.
        torch.set_num_threads(torch.get_num_threads())
        with ExitStack() as hooks, torch.enable_grad():
            for path, (module, _) in self._layers.items():
                hooks.enter_context(module.register_forward_hook(partial(self._watch, path)))
            for path, module in _experts(self._model).items():
                hooks.enter_context(module.register_forward_hook(partial(self._watch_experts, path)))
            for tokens in texts:
                logits = logits_of(self._model, tokens)
                # Fisher information is over the model's own guesses, whatever the text says next.
                guesses = torch.multinomial(logits.detach().softmax(1), 1, generator=generator)
                torch.nn.functional.cross_entropy(logits, guesses[:, 0], reduction="sum").backward()
        return list(dict.fromkeys(self._groups.values()))

    def _watch(self, path: str, module: Any, inputs: Any, output: Any) -> Any:
        matrix, is_table = self._layers[path][1], isinstance(module, torch.nn.Embedding)
        # An embedding may scale its rows, so they are taken from its result.
        x: Any = output if is_table else next(iter(inputs), None)
        if not (torch.is_tensor(x) and torch.is_tensor(output) and x.shape[:-1] == output.shape[:-1]):
            return None
        fresh = self._last[1] if self._last and self._last[0] is x else _Group()
        group = self._groups.setdefault(matrix.data_ptr(), fresh)
        self._last = x, group
        group.paths.add(path)
        group.sizes[matrix.data_ptr()] = matrix.numel()
        if is_table:
            group.least_bits = 8 if matrix.numel() < _SMALL_TABLE else 6

        def add(gradient: Any) -> None:
            rows, gradient = (each.detach().reshape(-1, each.shape[-1]) for each in (x, gradient))
            total = _weighed(rows, gradient) if is_table else _of_layer(matrix, rows, gradient)
            group.sensitivity += total / 2 / self._token_count

        return self._with_gradient(output, add)

    def _watch_experts(self, path: str, module: Any, _: Any, output: Any) -> Any:
        """Each expert sees few tokens, so all are judged at once, as if rounding added noise to the sum."""
        size = sum(each.numel() for each in module.parameters())
        group = self._groups.setdefault(id(module), _Group({path}, {id(module): size}))

        def add(gradient: Any) -> None:
            powers = output.detach().square().mean(-1) * gradient.square().sum(-1)
            group.sensitivity += _EXPERT_NOISE * float(powers.sum()) / 2 / self._token_count

        return self._with_gradient(output, add)

    def _with_gradient(self, output: Any, add: Any) -> Any:
        watched = output + self._root
        # A model may turn gradients off for a part of its work.
        if watched.requires_grad:
            watched.register_hook(add)
        return watched


def _of_layer(matrix: Any, x: Any, gradient: Any) -> float:
    rows = max(64, PIECE // matrix.shape[1])
    parts = zip(matrix.split(rows), gradient.split(rows, 1), strict=True)
    return sum(_weighed(weights, part.T @ x) for weights, part in parts)


def _weighed(weights: Any, gradient: Any) -> float:
    """The sum of the squared gradients, each in units of its block's largest weight."""
    shape = len(weights), -1, _BLOCK if weights.shape[1] % _BLOCK == 0 else weights.shape[1]
    largest = weights.float().abs().reshape(shape).amax(2)
    return float((torch.linalg.vector_norm(gradient.reshape(shape), dim=2) * largest).square().sum())
