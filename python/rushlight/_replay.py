"""Runs an exported graph in PyTorch, to tell what export changed from what the compiler did."""

from typing import Any

import torch


def run(exported: Any, leaves: list[Any]) -> list[Any]:
    """Returns the leaves of the result. It writes to the module's own buffers."""
    weights = exported.state_dict | exported.constants
    given = iter(leaves)
    specs = exported.graph_signature.input_specs
    inputs = [next(given) if spec.kind.name == "USER_INPUT" else weights[spec.target] for spec in specs]
    interpreter = _Interpreter(exported.graph_module)
    results = kept(interpreter.run(*inputs))
    for buffer, value in interpreter.assignments:
        buffer.copy_(value)
    return results


def kept(leaves: Any) -> list[Any]:
    """Copies, which later calls leave alone. Numbers become tensors."""

    def keep(x: Any) -> Any:
        if isinstance(x, int | float):
            return torch.tensor(x, dtype=torch.float64 if isinstance(x, float) else None)
        return x.detach().cpu().clone() if torch.is_tensor(x) else x

    return [keep(x) for x in leaves]


class _Interpreter(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.assignments: list[tuple[Any, Any]] = []

    def run_node(self, node: Any) -> Any:
        # Export ends the graph with a copy for each `self.buffer = value`, but the old tensor must stay.
        if node.target is torch.ops.aten.copy_.default and node.name.startswith("copy__default"):
            buffer, value = self.fetch_args_kwargs_from_env(node)[0][:2]
            self.assignments.append((buffer, value.clone()))
            return value
        return super().run_node(node)
