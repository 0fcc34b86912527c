"""Random weights and inputs that exercise a network as trained ones would."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

Example = tuple[nn.Module, tuple[torch.Tensor, ...]]


def seeded(build: Callable[[], Example]) -> Example:
    """Returns the same module, ready for inference, and the same arguments on every call."""
    torch.manual_seed(0)
    module, args = build()
    return module.eval().requires_grad_(False), args


def signal(batch: int, channels: int, *sizes: int) -> torch.Tensor:
    """Noise at several scales: after pooling, all pictures of white noise would look alike."""
    mode = ("linear", "bilinear", "trilinear")[len(sizes) - 1]
    scales = [*([cells] * len(sizes) for cells in (1, 4, 16)), sizes]
    layers = (torch.randn(batch, channels, *cells) for cells in scales)
    return sum(nn.functional.interpolate(layer, sizes, mode=mode) for layer in layers) / 2


def images(size: int, batch: int = 1) -> torch.Tensor:
    return signal(batch, 3, size, size)


def with_statistics(module: nn.Module, batch: int, *shape: int) -> Example:
    """Gives a freshly initialised network realistic batch norms, and an input of this shape."""
    return with_statistics_of(module, lambda: (signal(8, *shape),)), (signal(batch, *shape),)


def with_statistics_of(module: nn.Module, draw_arguments: Callable[[], tuple[Any, ...]]) -> nn.Module:
    kinds = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
    norms = [layer for layer in module.modules() if isinstance(layer, kinds)]
    module.eval()
    for norm in norms:
        # Mostly positive shifts keep a deep random network from amplifying rounding errors.
        nn.init.uniform_(norm.weight, 0.5, 1.0)
        nn.init.normal_(norm.bias, 0.5, 0.25)
        norm.momentum = 1.0
        norm.train()
    if norms:
        # With the initial statistics, activations vanish and any two outputs agree.
        with torch.no_grad():
            module(*draw_arguments())
    return module.eval()


def image_model(module: nn.Module, size: int = 224) -> Example:
    return with_statistics(module, 1, 3, size, size)
