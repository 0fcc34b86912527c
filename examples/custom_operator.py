"""Compiles a model with a `torch.library` operator in both ways: decomposed, and for a native kernel.

It writes snake.pte, which native_kernel.cpp runs.
"""

import numpy as np
import rushlight
import torch


def snake_with_numpy(x: torch.Tensor, frequency: float = 2.0) -> torch.Tensor:
    return torch.from_numpy(x.numpy() + np.sin(frequency * x.numpy()) ** 2 / frequency)


def snake_with_torch(x: torch.Tensor, frequency: float = 2.0) -> torch.Tensor:
    return x + torch.sin(frequency * x) ** 2 / frequency


snake = torch.library.custom_op("example::snake", snake_with_numpy, mutates_args=())
snake.register_fake(lambda x, frequency=2.0: torch.empty_like(x))


class Model(torch.nn.Module):  # type: ignore[misc]
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cond(x.sum() > 0, lambda x: snake(x) + 1, lambda x: snake(x, 0.5), (x,))


x = torch.tensor([-1.0, 0.0, 1.0, 2.0])
decomposed = rushlight.load(rushlight.compile(Model(), (x,), custom_ops={snake: snake_with_torch}))
print(decomposed(x))

rushlight.compile(Model(), (x,), custom_ops={snake: "snake"}).save("snake.pte")
