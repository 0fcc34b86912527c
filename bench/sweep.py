"""Draws shapes for each kind of step, and lists the steps that are furthest from their roofline.

Images are channels-last on both sides, as they are between the layers of a network.
"""

import argparse
import random
from collections.abc import Callable
from typing import Any

import rushlight
import torch
from torch import nn
from torch.nn import functional

from bench.report import table
from bench.wide.layers import CONVOLUTIONS, Net

Case = tuple[str, nn.Module, tuple[torch.Tensor, ...]]

# A shorter step may lose little in all, however far it is from its limit.
LEAST_MILLISECONDS = 0.05
CHANNELS = [3, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256]


def of_image(draw: random.Random, name: str, layer: Any, channels: int, axes: int = 2) -> Case:
    side = max(round((draw.choice([100_000, 400_000]) / channels) ** (1 / axes)), 4)
    parts = {"layer": layer} if isinstance(layer, nn.Module) else {}
    net = Net(lambda m, x: getattr(m, "layer", layer)(x.movedim(-1, 1)).movedim(1, -1), **parts)
    return name, net, (torch.randn(1, *[side] * axes, channels),)


def convolution(draw: random.Random) -> Case:
    axes, inputs = draw.choice([1, 2, 2, 2, 3]), draw.choice(CHANNELS)
    size, stride = draw.choice([1, 3, 3, 5, 7] if axes < 3 else [1, 3]), draw.choice([1, 1, 2])
    dilation = draw.choice([1, 1, 2, 6]) if stride == 1 else 1
    groups = draw.choice([1, 1, 1, inputs, max(inputs // 4, 1)])
    outputs = draw.choice(CHANNELS) if groups == 1 else inputs
    layer = CONVOLUTIONS[axes](inputs, outputs, size, stride, size // 2 * dilation, dilation, groups)
    return of_image(
        draw, f"size {size}, stride {stride}, dilation {dilation}, groups {groups}", layer, inputs, axes
    )


def transposed(draw: random.Random) -> Case:
    inputs, size = draw.choice(CHANNELS), draw.choice([2, 3, 4])
    return of_image(
        draw, f"size {size}", nn.ConvTranspose2d(inputs, draw.choice(CHANNELS[:6]), size, 2), inputs
    )


def matmul(draw: random.Random) -> Case:
    rows, depth, columns = (draw.choice(sizes) for sizes in ([1, 8, 50, 500], *[[16, 64, 300, 1024]] * 2))
    return "linear", nn.Linear(depth, columns), (torch.randn(rows, depth),)


def attention(draw: random.Random) -> Case:
    shape = draw.choice([2, 8]), draw.choice([49, 128, 500]), draw.choice([16, 32, 64])
    return (
        "heads",
        Net(lambda m, *qkv: functional.scaled_dot_product_attention(*qkv)),
        tuple(torch.randn(3, 1, *shape)),
    )


def one_of(layers: Callable[[int], dict[str, Any]]) -> Callable[[random.Random], Case]:
    def case(draw: random.Random) -> Case:
        channels = draw.choice(CHANNELS[1:])
        return of_image(draw, *draw.choice(list(layers(channels).items())), channels)

    return case


def norms(channels: int) -> dict[str, Any]:
    return {
        "group": nn.GroupNorm(4, channels),
        "instance": nn.InstanceNorm2d(channels, affine=True),
        "layer": lambda x: functional.layer_norm(x.movedim(1, -1), [channels]).movedim(-1, 1),
        "softmax over channels": nn.Softmax(1),
        "softmax over rows": nn.Softmax(2),
        "argmax": lambda x: x.argmax(1, keepdim=True),
        "top 3": lambda x: x.topk(3, 1)[0],
        "sum of products": lambda x: (x * x.flip(2)).sum(1, keepdim=True),
    }


def movements(channels: int) -> dict[str, Any]:
    return {
        "max pool": nn.MaxPool2d(3, 2, 1),
        "mean pool": nn.AvgPool2d(2),
        "adaptive pool": nn.AdaptiveAvgPool2d(6),
        "nearest": nn.Upsample(scale_factor=2),
        "bilinear": nn.Upsample(scale_factor=2, mode="bilinear"),
        "pixel shuffle": nn.PixelShuffle(2),
        "channel shuffle": nn.ChannelShuffle(2),
        "reflection": nn.ReflectionPad2d(2),
        "transpose": lambda x: x.movedim(-1, 1),
        "grid": lambda x: functional.grid_sample(x, x[:, :2].movedim(1, -1).tanh(), align_corners=False),
    }


def functions(channels: int) -> dict[str, Any]:
    layers = (
        nn.GELU(),
        nn.SiLU(),
        nn.Mish(),
        nn.ELU(),
        nn.Tanh(),
        nn.Softplus(),
        nn.PReLU(channels),
        nn.GLU(1),
    )
    return {type(layer).__name__: layer for layer in layers}


KINDS: dict[str, Callable[[random.Random], Case]] = {
    "convolution": convolution,
    "transposed": transposed,
    "matmul": matmul,
    "attention": attention,
    "norm": one_of(norms),
    "movement": one_of(movements),
    "function": one_of(functions),
}
QUANTIZED = ["convolution", "transposed"]


def timed_steps(kind: str, draw: random.Random, is_int8: bool, threads: int) -> list[dict[str, Any]]:
    name, module, args = KINDS[kind](draw)
    options: dict[str, Any] = {}
    if is_int8:
        options = {"quantize": rushlight.Quantization("int8", least_cosine=0), "calibration": [args]}
    program = rushlight.compile(module.eval(), args, verify=False, **options)
    steps = rushlight.profile(program, args, threads=threads, seconds=0.05)["steps"]
    return [step | {"case": f"{kind}: {name}"} for step in steps if step["ms"] > LEAST_MILLISECONDS]


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.sweep", description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=f"default: {' '.join(KINDS)}")
    parser.add_argument("--draws", type=int, default=20, metavar="N", help="of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=1, metavar="N")
    parser.add_argument(
        "--below", type=float, default=0.4, metavar="SHARE", help="of the limit, to be listed"
    )
    options = parser.parse_args()
    if unknown := [kind for kind in options.kinds if kind not in KINDS]:
        parser.error(f"no kind named {', '.join(unknown)}; choose from {', '.join(KINDS)}")
    steps = []
    for kind in options.kinds or KINDS:
        draw = random.Random(f"{kind} {options.seed}")
        for is_int8 in [False, True] if kind in QUANTIZED else [False]:
            for _ in range(options.draws):
                steps += timed_steps(kind, draw, is_int8, options.threads)
    slow = sorted(
        (step for step in steps if step["share_of_limit"] < options.below),
        key=lambda step: step["share_of_limit"],
    )
    rows = [
        [step["case"], step["kernel"], step["shapes"], f"{step['ms']:.2f}", f"{step['share_of_limit']:.0%}"]
        for step in slow
    ]
    print(table(["Case", "Step", "Shapes", "ms", "Share of its limit"], rows))
    print(
        f"\n{len(slow)} of the {len(steps)} steps over {LEAST_MILLISECONDS} ms are below {options.below:.0%}."
    )


if __name__ == "__main__":
    main()
