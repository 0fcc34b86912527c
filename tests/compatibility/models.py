"""Small models that together use every kind of step and every layout of weights."""

from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
import torchvision
from checks import Function
from rushlight import Quantization
from torch import nn, randn
from torch.export import Dim


@dataclass
class Case:
    module: nn.Module
    args: tuple
    options: dict = field(default_factory=dict)
    shapes: Any = None


def cnn(m, x):
    y = m.stem(x).relu()
    y = y + m.project(m.depthwise(m.expand(y).clamp(0, 6)).clamp(0, 6))
    y = m.mix(y).sigmoid() * F.max_pool2d(y, 3, 1, 1)
    return m.head(y.mean((2, 3)))


def small_cnn():
    layers = {"stem": nn.Conv2d(3, 8, 3, padding=1), "mix": nn.Conv2d(8, 8, 3, padding=1, groups=2)}
    layers |= {"expand": nn.Conv2d(8, 32, 1), "project": nn.Conv2d(32, 8, 1), "head": nn.Linear(8, 5)}
    return Function(cnn, depthwise=nn.Conv2d(32, 32, 3, padding=1, groups=32), **layers)


def images(m, x):
    larger = F.interpolate(m.up(x), scale_factor=1.5, mode="bilinear")
    return F.avg_pool2d(larger, 2), m.line(x.flatten(2)), m.norm(x), *F.max_pool2d(x, 2, return_indices=True)


def transformer(m, x):
    y = m.norm(x)
    heads = m.inner(y).view(1, -1, 2, 16).transpose(1, 2)
    y = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True).transpose(1, 2).flatten(2)
    return m.outer(F.gelu(y)).softmax(-1), y @ y.mT


def small_transformer():
    return Function(transformer, norm=nn.LayerNorm(32), inner=nn.Linear(32, 32), outer=nn.Linear(32, 7))


def indexing(x, rows):
    ordered = x.sort(1)[0]
    chosen = torch.where(x > 0, x[rows].sum(0), x.cumsum(1))
    return chosen, x.index_add(0, rows, x[:2]), torch.searchsorted(ordered, x), torch.fft.rfft(x).abs()


def control(m, x):
    m.total += x.sum(0)
    y = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
    count, y = torch.while_loop(
        lambda i, y: i < 3, lambda i, y: (i + 1, (y * y).tanh() + 1), (torch.tensor(0), y)
    )
    kept = x[x > 0]
    torch._check(kept.shape[0] < 30)
    return y + m.total, count, kept * torch.arange(kept.shape[0])


def detection(x, corners, scores):
    boxes = torch.cat([corners, corners + 3], 1)
    return torchvision.ops.nms(boxes, scores, 0.3), torchvision.ops.roi_align(x, [boxes], 2)


def fused(m, x):
    y = F.silu(m.norm(m.act(m.conv(x))))
    warped = F.grid_sample(y, y[:, :2].permute(0, 2, 3, 1).tanh(), align_corners=False).flatten(2)
    attended = (warped @ warped.mT / 40).tanh().masked_fill(m.hidden, -torch.inf).softmax(-1) @ warped
    return m.gru(m.lstm(attended)[0])[0], torch.cdist(warped, attended, p=1), y.argmax(1)


def small_fused():
    layers = {"conv": nn.Conv2d(3, 4, 3), "act": nn.PReLU(4), "norm": nn.GroupNorm(2, 4)}
    return Function(fused, lstm=nn.LSTM(100, 3), gru=nn.GRU(3, 5), hidden=torch.eye(4).bool(), **layers)


def narrow(m, tokens):
    rows = m.gru(m.layer(m.table(tokens)))[0]
    rows = F.scaled_dot_product_attention(rows, rows, rows)
    return m.conv(rows.mT) @ rows


def small_narrow():
    layers = {
        "table": nn.Embedding(20, 16),
        "layer": nn.Linear(16, 18),
        "conv": nn.Conv1d(18, 17, 3, padding=1),
    }
    return Function(narrow, gru=nn.GRU(18, 18, batch_first=True), **layers)


def widened(m, x):
    """Weights that are stored as float16, as bytes and as nibbles."""
    y = F.linear(x, m.halves.float())
    return F.linear(F.linear(y, m.bytes.float() * 0.01), (m.nibbles.float() - 5) * 0.1)


def small_widened():
    numbers = {
        "bytes": torch.randint(-100, 100, (20, 20)).char(),
        "nibbles": torch.randint(16, (20, 20)).byte(),
    }
    return Function(widened, halves=randn(20, 20).half(), **numbers)


def algebra(a, b):
    """What it draws cancels, so that any generator gives the same."""
    order = torch.randperm(4)
    curves = torch.special.i0e(b), torch.special.bessel_j1(b), torch.igamma(b.abs(), b * b)
    return torch.linalg.solve(a[order], b[order]), *torch.linalg.qr(b), torch.linalg.pinv(b), *curves


def cases():
    torch.manual_seed(0)
    photo, words = (randn(1, 3, 12, 12),), (randn(1, 5, 32),)
    layers = {"up": nn.ConvTranspose2d(4, 2, 3, 2), "line": nn.Conv1d(4, 3, 2), "norm": nn.GroupNorm(2, 4)}
    calibrated = {
        "int8": "int8",
        "a8w4": "a8w4",
        "a16w8": "a16w8",
        "unsigned": Quantization(signed=False, per_channel=False, limit_pairs=False),
    }
    return {
        "cnn": Case(small_cnn(), photo),
        "cnn_fp16": Case(small_cnn(), photo, {"precision": "fp16"}),
        **{
            f"cnn_{name}": Case(small_cnn(), photo, {"quantize": each, "calibration": [photo]})
            for name, each in calibrated.items()
        },
        "join_int8": Case(
            Function(lambda m, x: torch.cat([m.layer(x), x], 1), layer=nn.Conv2d(3, 2, 1)),
            photo,
            {"quantize": "int8", "calibration": [photo]},
        ),
        "images": Case(Function(images, **layers), (randn(1, 4, 4, 4),)),
        "transformer": Case(small_transformer(), words, shapes=({1: Dim("length", max=9)},)),
        **{
            f"transformer_{name}": Case(small_transformer(), words, {"quantize": name})
            for name in ("da8w8", "da8w6", "da8w4")
        },
        "indexing": Case(Function(indexing), (randn(3, 4), torch.tensor([2, -3]).abs() % 3)),
        "control": Case(Function(control, total=torch.ones(4)), (randn(3, 4),), shapes=({0: Dim("rows")},)),
        "detection": Case(Function(detection), (randn(1, 2, 8, 8), torch.rand(5, 2) * 4, torch.rand(5))),
        "shipped": Case(small_transformer(), words, {"checks": [words], "strip": True, "checksum": True}),
        "tosa": Case(small_cnn(), photo, {"target": "tosa:TOSA-1.0+FP"}),
        "gpu_cnn": Case(small_cnn(), photo, {"target": "vulkan"}),
        "gpu_transformer": Case(
            small_transformer(),
            words,
            {"target": "vulkan", "quantize": "da8w8"},
            ({1: Dim("length", max=9)},),
        ),
        "vgf": Case(nn.Linear(4, 3).eval(), (randn(2, 4),), {"target": "vgf"}),
        "fused": Case(small_fused(), photo),
        "fused_int8": Case(
            nn.Sequential(
                nn.Conv2d(3, 4, 3), nn.SiLU(), nn.Conv2d(4, 4, 1), nn.PReLU(4), nn.Conv2d(4, 2, 1)
            ).eval(),
            photo,
            {"quantize": "int8", "calibration": [photo]},
        ),
        "narrow_bf16": Case(small_narrow(), (torch.randint(20, (1, 5)),), {"precision": "bf16"}),
        "widened": Case(small_widened(), (randn(3, 20),)),
        "octets": Case(small_transformer(), words, {"quantize": "da8w8", "calibration": [words]}),
        "algebra": Case(Function(algebra), (randn(4, 4), randn(4, 3))),
    }


def exported(case):
    return torch.export.export(case.module, case.args, dynamic_shapes=case.shapes and (case.shapes,))
