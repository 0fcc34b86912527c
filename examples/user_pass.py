"""Swaps the GELU of one layer for a cheaper approximation, without touching the model."""

import rushlight
import torch
from rushlight.experimental import Node, Rewrite, Value, unary


def approximate_gelu(node: Node) -> Value | None:
    if node.attributes["kind"] != "gelu" or node.origin["module_path"] != "1":
        return None
    x = node.inputs[0]
    return x * unary("sigmoid", 1.702 * x)


model = torch.nn.Sequential(
    torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.Linear(8, 2), torch.nn.GELU()
).eval()
x = torch.randn(3, 8)
net = rushlight.load(rushlight.compile(model, (x,), passes=[Rewrite("imported", "unary", approximate_gelu)]))
print(f"largest change: {(net(x) - model(x)).abs().max():.4f}")
