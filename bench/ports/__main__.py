"""Times WebAssembly in Node against the engine's multiply peak, and the command under Wine against Linux.

`make ports` builds them.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import rushlight
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from bench.models import MODELS
from bench.report import describe_machine, number, table

HERE = Path(__file__).parent
BUILD = HERE.parents[1] / "build"
WINE = {"WINEPREFIX": f"{BUILD}/wine", "WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml="}


def printed(folder: Path, *command: Any) -> str:
    return subprocess.check_output(command, cwd=folder, env=os.environ | WINE, text=True)


def prepare(name: str, folder: Path) -> tuple[int, np.ndarray]:
    """Gives the model's multiply-adds as PyTorch counts them, and its result."""
    module, inputs = MODELS[name]()
    rushlight.compile(module.eval(), inputs).save(folder / "model.pte")
    np.savez(folder / "inputs.npz", *inputs)
    for index, x in enumerate(inputs):
        x.numpy().tofile(folder / f"input{index}.bin")
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        wanted = module(*inputs).numpy()
    return counter.get_total_flops() // 2, wanted


def check(got: np.ndarray, wanted: np.ndarray) -> None:
    np.testing.assert_allclose(got.reshape(wanted.shape), wanted, atol=1e-4 * np.abs(wanted).max())


def in_node(folder: Path, products: int, wanted: np.ndarray) -> list[str]:
    flags = ["--target=wasm32", "-O2", "-mrelaxed-simd", "-nostdlib", "-ffreestanding", "-Wl,--no-entry"]
    printed(folder, BUILD / "emscripten/bin/clang", *flags, HERE / "peak.c", "-o", "peak.wasm")
    facts = json.loads(printed(folder, BUILD / "emscripten/bin/node", HERE / "time.mjs"))
    check(np.fromfile(folder / "output.bin", np.float32), wanted)
    (one, two), peak = facts["milliseconds"], facts["productsPerMillisecond"]
    return [number(peak / 1e6), number(one), f"{products / one / peak:.0%}", number(two), f"{one / two:.2f}"]


def under_wine(folder: Path, wanted: np.ndarray) -> list[str]:
    commands: list[list[Any]] = [
        [BUILD / "develop/bin/rushlight"],
        ["wine", BUILD / "windows/bin/rushlight.exe"],
    ]
    printed(folder, *commands[1], "run", "model.pte", "inputs.npz", "-o", "output.npy")
    check(np.load(folder / "output.npy"), wanted)
    cells = []
    for threads in "12":
        line = ["bench", "model.pte", "inputs.npz", "--json", "--seconds", "1", "--threads", threads]
        rounds = [
            [json.loads(printed(folder, *each, *line))["median_ms"] for each in commands] for _ in range(5)
        ]
        linux, windows = map(statistics.median, zip(*rounds, strict=True))
        cells += [number(linux), number(windows), f"{windows / linux:.2f}"]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.ports", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=["resnet50", "minilm"])
    web, windows = [], []
    for name in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as temporary:
            products, wanted = prepare(name, Path(temporary))
            web.append([name, *in_node(Path(temporary), products, wanted)])
            windows.append([name, *under_wine(Path(temporary), wanted)])
    print(describe_machine([])["CPU"], end="\n\n")
    print(
        table(["Node", "Peak, G/s", "1 thread, ms", "Of the peak", "2 threads, ms", "Speed-up"], web),
        end="\n\n",
    )
    print(
        table(
            ["ms", *(f"{what}, {threads}" for threads in "12" for what in ("Linux", "Wine", "Ratio"))],
            windows,
        )
    )


if __name__ == "__main__":
    main()
