"""Random weights and inputs that exercise a network as trained ones would."""

from collections.abc import Callable

import torch
from torch import nn

Example = tuple[nn.Module, tuple[torch.Tensor, ...]]


def seeded(build: Callable[[], Example]) -> Example:
    """Returns the same module, ready for inference, and the same arguments on every call."""
    torch.manual_seed(0)
    module, args = build()
    return module.eval().requires_grad_(False), args


def images(size: int, batch: int = 1) -> torch.Tensor:
    """Noise at several scales: after pooling, all pictures of white noise would look alike."""
    layers = (torch.randn(batch, 3, cells, cells) for cells in (1, 4, 16, size))
    return sum(nn.functional.interpolate(layer, size, mode="bilinear") for layer in layers) / 2


def image_model(module: nn.Module, size: int = 224) -> Example:
    """Gives a freshly initialised network realistic batch norms, and an image to look at."""
    norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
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
            module(images(size, batch=8))
    return module.eval(), (images(size),)
