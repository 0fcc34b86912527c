import numpy as np
import pytest
import rushlight
import torch
from torch import nn


@pytest.fixture(scope="session")
def linear(tmp_path_factory):
    """A saved program, a saved input, and PyTorch's result."""
    folder = tmp_path_factory.mktemp("linear")
    torch.manual_seed(0)
    module, x = nn.Sequential(nn.Linear(12, 5), nn.Tanh()).eval(), torch.arange(24.0).reshape(2, 12) / 24
    rushlight.compile(module, (x,)).save(folder / "model.pte")
    np.save(folder / "x.npy", x)
    return folder / "model.pte", folder / "x.npy", module(x).detach().numpy()
