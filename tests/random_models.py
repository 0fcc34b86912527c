"""Seeded models with mixed scales, joins, norms and steep functions, and inputs of one kind for each."""

import random

import torch
from torch import nn

FUNCTIONS = {
    "relu": torch.relu,
    "gelu": nn.functional.gelu,
    "silu": nn.functional.silu,
    "tanh": torch.tanh,
    "step": lambda x: torch.sigmoid(20 * x),
    "phase": lambda x: torch.sin(30 * x),
    "exp": lambda x: torch.exp(x.clamp(max=6)),
    "log": lambda x: torch.log(x * x + 1e-4),
    "root": lambda x: torch.sqrt(x.abs()),
    "square": torch.square,
    "inverse": lambda x: 1 / (x.abs() + 0.02),
    "softmax": lambda x: torch.softmax(4 * x, 1),
    "offset": lambda x: (x + 100) - 99,
    "unit": lambda x: nn.functional.normalize(x, dim=1),
}


class RandomModel(nn.Module):
    """Its output is `widths` of channels side by side, each from its own head and at its own scale."""

    def __init__(self, seed):
        super().__init__()
        self.draw = draw = random.Random(seed)
        torch.manual_seed(seed)
        self.is_image = draw.random() < 0.5
        self.width = draw.choice([16, 32, 48])
        self.spread = self.factors(self.width, draw.choice([0, 0, 1, 4]))
        self.offset = draw.choice([0, 0, 3]) * self.spread
        self.layers, self.stages = nn.ModuleList(), []
        self.x = self.sample()
        self.add(lambda x, mean=self.offset, std=self.spread: (x - mean) / std)
        for _ in range(draw.randint(2, 5)):
            draw.choice([self.plain, self.plain, self.joined, self.residual, self.outlier])()
        self.widths = [draw.choice([1, 4, 8]) for _ in range(draw.randint(1, 3))]
        heads = [(self.layer(width), self.tail(), 10 ** draw.uniform(-2, 3)) for width in self.widths]
        self.add(lambda x: torch.cat([tail(layer(x)) * factor for layer, tail, factor in heads], 1))
        self.eval().requires_grad_(False)

    def forward(self, x):
        for stage in self.stages:
            x = stage(x)
        return x

    def sample(self):
        shape = (2, self.width, 8, 8) if self.is_image else (32, self.width)
        return torch.randn(shape) * self.spread + self.offset

    def factors(self, count, decades):
        factors = 10 ** (decades * (torch.rand(count) - 0.5))
        return factors[:, None, None] if self.is_image else factors

    def add(self, stage):
        self.stages.append(stage)
        self.x = stage(self.x).detach()

    def layer(self, outputs):
        """It gives about zero mean and unit variance, as a trained one would."""
        size = self.draw.choice([1, 3])
        inputs = self.x.shape[1]
        layer = (
            nn.Conv2d(inputs, outputs, size, padding=size // 2)
            if self.is_image
            else nn.Linear(inputs, outputs)
        )
        layer.bias.data.zero_()
        y = layer(self.x).detach().transpose(0, 1).flatten(1)
        spread = (y - y.mean(1, keepdim=True)).std()
        layer.weight.data /= spread
        layer.bias.data = 0.2 * torch.randn(outputs) - y.mean(1) / spread
        self.layers.append(layer)
        return layer

    def function(self):
        return FUNCTIONS[self.draw.choice([*FUNCTIONS, "relu", "relu", "relu", "gelu"])]

    def tail(self):
        return self.draw.choice([torch.clone, torch.clone, torch.sigmoid, torch.exp, torch.sin, torch.relu])

    def norm(self):
        width = self.x.shape[1]
        self.layers.append(nn.GroupNorm(2, width) if self.is_image else nn.LayerNorm(width))
        self.add(self.layers[-1])

    def plain(self):
        self.add(self.layer(self.draw.choice([16, 32, 64])))
        if self.draw.random() < 0.3:
            self.norm()
        self.add(self.function())

    def joined(self):
        arms = [(self.layer(16), self.function(), 10 ** self.draw.uniform(-2, 2)) for _ in range(2)]
        self.add(lambda x: torch.cat([function(layer(x)) * factor for layer, function, factor in arms], 1))
        if self.draw.random() < 0.5:
            undo = torch.cat([self.factors(16, 0) / factor for *_, factor in arms])
            self.add(lambda x: x * undo)

    def residual(self):
        layer, function, factor = self.layer(self.x.shape[1]), self.function(), 10 ** self.draw.uniform(-1, 1)
        self.add(lambda x: x + factor * function(layer(x)))
        self.norm()

    def outlier(self):
        """One channel is far larger than the rest, and counts for no more."""
        factor = 10 ** self.draw.uniform(1, 3)
        first = self.layer(32)
        self.add(lambda x: first(x).relu())
        second = self.layer(32)
        self.add(second)
        first.weight.data[0] *= factor
        first.bias.data[0] *= factor
        second.weight.data[:, 0] /= factor
