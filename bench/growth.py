"""How compiling and loading grow with the size of a graph: python -m bench.growth"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import nn

WAYS = {
    "CPU": "",
    "CPU, `int8`": "--quantize int8 --calibration x.npy --least-cosine 0",
    "one partition": "--target tosa:TOSA-1.0+FP",
    "a partition in each block": "--target tosa:TOSA-1.0+FP --keep-on-cpu aten.tanh",
}
NODES_IN_BLOCK = 5


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(16, 16), nn.Linear(16, 16)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.second(self.first(x).relu()).tanh()


def measured(folder: Path, line: str) -> tuple[str, float, float]:
    """Its output, its seconds of CPU time, and its megabytes."""
    command = ["time", "-f", "%U %S %M", "rushlight", *line.split()]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True)
    user, system, kilobytes = map(float, result.stderr.split()[-3:])
    return result.stdout, user + system, kilobytes / 1000


def main() -> None:
    print("| Target | Nodes | Compile, s | Compile, MB | Load, ms |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder, x = Path(name), torch.randn(4, 16)
        np.save(folder / "x.npy", x)
        for nodes in (2_000, 20_000):
            model = nn.Sequential(*(Block() for _ in range(nodes // NODES_IN_BLOCK))).eval()
            torch.export.save(torch.export.export(model, (x,)), folder / f"{nodes}.pt2")
        for way, options in WAYS.items():
            for nodes in (2_000, 20_000):
                _, seconds, megabytes = measured(folder, f"compile {nodes}.pt2 -o model.pte {options}")
                row = f"| {way} | {nodes:,} | {seconds:.2f} | {megabytes:.0f} |"
                # A partition would be loaded by Arm's model.
                if "--target" not in options:
                    figures = json.loads(measured(folder, "bench model.pte --seconds 0 --json")[0])
                    row += f" {figures['load_ms']:.1f}"
                print(row, "|", flush=True)


if __name__ == "__main__":
    main()
