"""One small model for each operator that the HTP is to take, as a function and the makers of its inputs."""

import torch
import torch.nn.functional as F
from checks import Function
from torch import nn, randn

IMAGE = (1, 4, 6, 10)


def positive():
    return torch.rand(IMAGE) * 3 + 0.2


def truths():
    return torch.rand(IMAGE) > 0.7


def spaced(*shape):
    """Numbers that neither 8 bits nor 16 make equal to each other, or to a whole one."""
    return lambda: (torch.rand(*shape).argsort(-1) - shape[-1] // 2 + 0.5) * 0.6


def indices(count, *shape):
    return lambda: torch.randperm(count)[: torch.Size(shape).numel()].view(shape)


def trained(norm):
    for tensor in [*norm.parameters(), *norm.buffers()]:
        if tensor.is_floating_point():
            tensor.data = tensor.data + torch.rand_like(tensor) / 2
    return norm


def channels_last():
    return randn(IMAGE).to(memory_format=torch.channels_last)


def cases():
    x, pair = [IMAGE], [IMAGE, IMAGE]
    apart = [spaced(*IMAGE), spaced(*IMAGE)]
    functions = ["abs", "cos", "sin", "neg", "expm1", "sigmoid", "tanh"]
    activations = ["elu", "gelu", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "relu"]
    return {
        "elementwise": {
            **{name: (getattr(torch, name), x) for name in functions},
            **{name: (getattr(F, name), x) for name in activations},
            **{name: (getattr(torch, name), [positive]) for name in ("sqrt", "rsqrt", "log")},
            **{name: (getattr(torch, name), pair) for name in ("add", "sub", "mul", "maximum", "minimum")},
            "div": (torch.div, [IMAGE, positive]),
            "broadcast": (lambda a, b: (2 - a) * b + 0.5, [IMAGE, (4, 1, 1)]),
            "ceil": (torch.ceil, [spaced(*IMAGE)]),
            "clamp": (lambda x: x.clamp(-0.3, 0.9), x),
            "pow": (lambda x: x**2, x),
            "pow_real": (lambda x: x**1.5, [positive]),
            "prelu": (trained(nn.PReLU(4)), x),
            "squared_relu": (lambda x: x.relu().square(), x),
            "silu": (F.silu, x),
        },
        "logic": {
            **{name: (getattr(torch, name), apart) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
            "and": (torch.bitwise_and, [truths, truths]),
            "or": (torch.bitwise_or, [truths, truths]),
            "logical_not": (torch.logical_not, [truths]),
            "any": (lambda x: x.any(1), [truths]),
            "where": (torch.where, [truths, *pair]),
            "where_number": (lambda x: torch.where(x > 0, x, -2.0), [spaced(*IMAGE)]),
            "cast_bool": (lambda c, x: c.float() * x, [truths, IMAGE]),
            "argmin": (lambda x: x.argmin(-1), [spaced(*IMAGE)]),
            "topk": (lambda x: tuple(x.topk(3)), [spaced(*IMAGE)]),
        },
        "cast": {"cast": (lambda x: x.to(torch.int32), [spaced(*IMAGE)])},
        "layers": {
            "conv1d": (nn.Conv1d(4, 6, 3, 2, 1), [(2, 4, 11)]),
            "conv2d": (nn.Conv2d(4, 8, (3, 2), (1, 2), 1, (2, 1)), x),
            "conv2d_relu6": (nn.Sequential(nn.Conv2d(4, 8, 1), trained(nn.BatchNorm2d(8)), nn.ReLU6()), x),
            "conv2d_channels_last": (nn.Conv2d(4, 3, 3, bias=False), [channels_last]),
            "depthwise": (nn.Conv2d(4, 4, 3, padding=1, groups=4), x),
            "grouped": (nn.Conv2d(4, 6, 3, groups=2), x),
            "conv_transpose1d": (nn.ConvTranspose1d(4, 3, 3, 2), [(1, 4, 7)]),
            "conv_transpose2d": (nn.ConvTranspose2d(4, 3, 3, 2, 1, 1), x),
            "conv_transpose2d_dilated": (nn.ConvTranspose2d(4, 3, 2, 2, dilation=2), x),
            "linear": (nn.Linear(10, 7), x),
            "linear_without_bias": (nn.Linear(10, 7, False), [(10,)]),
            "bmm": (torch.bmm, [(3, 4, 5), (3, 5, 6)]),
            "outer_product": (lambda a, b: torch.einsum("i,j->ij", a, b), [(5,), (4,)]),
            "bilinear": (lambda *all: torch.einsum("bn,anm,bm->ba", *all), [(2, 5), (3, 5, 4), (2, 4)]),
            "cdist": (torch.cdist, [(1, 5, 8), (1, 6, 8)]),
            "embedding": (nn.Embedding(20, 8), [indices(20, 2, 5)]),
        },
        "statistics": {
            "adaptive_avg_pool": (nn.AdaptiveAvgPool2d(1), x),
            "adaptive_avg_pool_even": (nn.AdaptiveAvgPool2d((2, 5)), x),
            "adaptive_avg_pool_uneven": (nn.AdaptiveAvgPool2d((4, 3)), x),
            "avg_pool": (nn.AvgPool2d(3, 2, 1), x),
            "avg_pool_without_padding": (nn.AvgPool2d(3, 2, 1, True, False), x),
            "max_pool": (nn.MaxPool2d(3, 2, 1, ceil_mode=True), x),
            "max_pool1d": (nn.MaxPool1d(2), [(2, 4, 11)]),
            "amax": (lambda x: x.amax((1, 3)), x),
            "mean": (lambda x: x.mean(-1, True), x),
            "sum": (lambda x: x.sum((0, 2)), x),
            "cumsum": (lambda x: x.cumsum(2), x),
            "long_cumsum": (lambda x: x.cumsum(-1), [(4, 500)]),
            "vector_norm": (lambda x: torch.linalg.vector_norm(x, 2, -1), x),
            "vector_norm_3": (lambda x: torch.linalg.vector_norm(x, 3, 1, True), [lambda: positive() + 3]),
            "softmax": (lambda x: x.softmax(1), x),
            "flat_softmax": (lambda x: x.softmax(-1), [lambda: torch.randn(2, 4, 1000) / 2]),
            "log_softmax": (lambda x: x.log_softmax(-1), x),
            "batch_norm": (trained(nn.BatchNorm2d(4)), x),
            "group_norm": (trained(nn.GroupNorm(2, 4)), x),
            "instance_norm": (trained(nn.InstanceNorm2d(4, affine=True)), x),
            "layer_norm": (trained(nn.LayerNorm(10)), x),
            "rms_norm": (trained(nn.RMSNorm(10, 1e-5)), x),
        },
        "attention": {
            "attention": (F.scaled_dot_product_attention, [IMAGE] * 3),
            "causal_attention": (
                lambda *all: F.scaled_dot_product_attention(*all, is_causal=True),
                [IMAGE] * 3,
            ),
            "masked_attention": (
                F.scaled_dot_product_attention,
                [*[IMAGE] * 3, lambda: torch.rand(6, 6) > 0.6],
            ),
            "multi_head_attention": (
                Function(
                    lambda m, x: m.layer(x, x, x, need_weights=False)[0],
                    layer=nn.MultiheadAttention(16, 2, batch_first=True),
                ),
                [(1, 7, 16)],
            ),
        },
        "movement": {
            "arange": (lambda x: x + torch.arange(10) / 4, x),
            "full": (lambda x: torch.cat([x, torch.full(IMAGE, 0.7)], 1), x),
            "full_like": (lambda x: x.minimum(torch.full_like(x, 0.3)), x),
            "cat": (lambda a, b: torch.cat([a, b], 2), pair),
            "stack": (lambda a, b: torch.stack([a, b], 1), pair),
            "chunk": (lambda x: x.chunk(3, -1), x),
            "unbind": (lambda x: x.unbind(1), x),
            "expand": (lambda x: x.expand(2, 3, 5), [(3, 1)]),
            "repeat": (lambda x: x.repeat(2, 1, 2, 1), x),
            "index": (lambda x, i: x[:, i], [IMAGE, indices(4, 3)]),
            "index_constant": (lambda x: x[:, :, [4, 0, 2]], x),
            "index_put": (lambda x, i, v: x.index_put((i,), v), [(6, 4, 5), indices(6, 2), (2, 4, 5)]),
            "index_copy": (lambda x, i, v: x.index_copy(2, i, v), [IMAGE, indices(6, 2), (1, 4, 2, 10)]),
            "pad": (lambda x: F.pad(x, (1, 2, 0, 3), value=0.5), x),
            "pad_reflect": (lambda x: F.pad(x, (1, 2, 2, 1), "reflect"), x),
            "pad_replicate": (lambda x: F.pad(x, (1, 2, 2, 1), "replicate"), x),
            "pixel_shuffle": (nn.PixelShuffle(2), [(1, 8, 3, 5)]),
            "pixel_unshuffle": (nn.PixelUnshuffle(2), x),
            "permute": (lambda x: x.permute(0, 3, 1, 2), x),
            "reshape": (lambda x: x.reshape(8, 30) + 1, x),
            "view": (lambda x: x.view(-1) + 1, x),
            "six_axes": (
                lambda a, b: torch.cat([(a * b)[..., 1:], a], -1).sum(2),
                [(2, 3, 2, 2, 4, 3), (3, 1, 1, 4, 3)],
            ),
            "squeeze": (lambda x: x.squeeze() + 1, x),
            "unsqueeze": (lambda x: x.unsqueeze(2) + 1, x),
            "select": (lambda x: x.select(2, 3), x),
            "slice": (lambda x: x[:, 1:, ::2, 3:9:4], x),
            "flip": (lambda x: x.flip(1, 3), x),
            "resize_bilinear": (nn.Upsample((9, 13), mode="bilinear"), x),
            "resize_corners": (nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True), x),
            "resize_nearest": (nn.Upsample(scale_factor=2), x),
            "resize_nearest_uneven": (nn.Upsample((7, 13)), x),
        },
    }


def side_by_side(chosen):
    """One model of the cases, which gives a result for each, and its arguments."""
    parts = nn.ModuleList(part if isinstance(part, nn.Module) else Function(part) for part, _ in chosen)
    model = Function(
        lambda m, *args: [part(*each) for part, each in zip(m.parts, args, strict=True)], parts=parts
    )
    return model, tuple(
        [make() if callable(make) else randn(make) for make in makers] for _, makers in chosen
    )
