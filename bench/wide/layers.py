"""Small pieces that the wide set's own models share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

CONVOLUTIONS = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
BATCH_NORMS = {1: nn.BatchNorm1d, 2: nn.BatchNorm2d, 3: nn.BatchNorm3d}


class Net(nn.Module):  # type: ignore[misc]
    """A module from named parts, and a function of the module and the inputs."""

    def __init__(self, body: Callable[..., torch.Tensor], **parts: nn.Module) -> None:
        super().__init__()
        self.body = body
        for name, part in parts.items():
            self.add_module(name, part)

    def forward(self, *args: torch.Tensor) -> torch.Tensor:
        return self.body(self, *args)


def residual(*layers: nn.Module) -> nn.Module:
    return Net(lambda m, x: x + m.branch(x), branch=nn.Sequential(*layers))


def conv_norm(
    inputs: int, outputs: int, size: int = 3, *, axes: int = 2, then: Any = nn.ReLU, **options: Any
) -> nn.Module:
    """A convolution that keeps the size but for its stride, a batch norm and an activation."""
    conv = CONVOLUTIONS[axes](inputs, outputs, size, padding=size // 2, bias=False, **options)
    return nn.Sequential(conv, BATCH_NORMS[axes](outputs), then())


def conv(inputs: int, outputs: int, size: int = 3, **options: Any) -> nn.Module:
    """With weights that keep the signal's size through a network that has no norms."""
    layer = nn.Conv2d(inputs, outputs, size, padding=size // 2, **options)
    nn.init.kaiming_normal_(layer.weight)
    return layer
