"""Models that make images, maps or boxes of images and video."""

from collections.abc import Callable
from itertools import pairwise

import torch
import torchvision
from torch import nn
from torch.nn import functional

from bench.weights import Example, image_model, signal, with_statistics
from bench.wide.layers import CONVOLUTIONS, Net, conv, conv_norm, residual


def u_shaped(inputs: int, widths: list[int], classes: int, axes: int) -> nn.Module:
    def twice(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(conv_norm(inputs, outputs, axes=axes), conv_norm(outputs, outputs, axes=axes))

    def body(m: nn.Module, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for level in m.down[:-1]:
            skips.append(level(x))
            x = m.pool(skips[-1])
        x = m.down[-1](x)
        for grow, level in zip(m.grow, m.up, strict=True):
            x = level(torch.cat([skips.pop(), grow(x)], 1))
        return m.head(x).softmax(1)

    transposed, pool = (nn.ConvTranspose2d, nn.MaxPool2d) if axes == 2 else (nn.ConvTranspose3d, nn.MaxPool3d)
    rising = list(pairwise(reversed(widths)))
    return Net(
        body,
        down=nn.ModuleList(twice(a, b) for a, b in pairwise([inputs, *widths])),
        pool=pool(2),
        grow=nn.ModuleList(transposed(a, b, 2, 2) for a, b in rising),
        up=nn.ModuleList(twice(2 * b, b) for _, b in rising),
        head=CONVOLUTIONS[axes](widths[0], classes, 1),
    )


def segmenter(build: Callable[..., nn.Module], size: int) -> Example:
    return image_model(Net(lambda m, x: m.net(x)["out"], net=build(weights_backbone=None)), size)


def segformer() -> Example:
    import transformers

    net = transformers.SegformerForSemanticSegmentation(transformers.SegformerConfig(num_labels=19))
    return image_model(Net(lambda m, x: m.net(x).logits, net=net), 384)


def yolo() -> Example:
    """A nano detector with split blocks, pyramid pooling and boxes as distributions."""

    def unit(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
        return conv_norm(inputs, outputs, size, then=nn.SiLU, stride=stride)

    def split(inputs: int, outputs: int, count: int) -> nn.Module:
        def body(m: nn.Module, x: torch.Tensor) -> torch.Tensor:
            parts = list(m.first(x).chunk(2, 1))
            for block in m.blocks:
                parts.append(block(parts[-1]))
            return m.last(torch.cat(parts, 1))

        half = outputs // 2
        blocks = nn.ModuleList(residual(unit(half, half), unit(half, half)) for _ in range(count))
        last = unit((2 + count) * half, outputs, 1)
        return Net(body, first=unit(inputs, outputs, 1), blocks=blocks, last=last)

    def body(m: nn.Module, x: torch.Tensor) -> torch.Tensor:
        fine = m.to_fine(x)
        middle = m.to_middle(fine)
        pooled = [m.to_coarse(middle)]
        for _ in range(3):
            pooled.append(functional.max_pool2d(pooled[-1], 5, 1, 2))
        coarse = m.pyramid(torch.cat(pooled, 1))
        middle = m.up_middle(torch.cat([functional.interpolate(coarse, scale_factor=2.0), middle], 1))
        fine = m.up_fine(torch.cat([functional.interpolate(middle, scale_factor=2.0), fine], 1))
        maps = [head(each).flatten(2) for head, each in zip(m.heads, (fine, middle, coarse), strict=True)]
        bins, scores = torch.cat(maps, 2).split([64, 80], 1)
        sides = (bins.unflatten(1, (4, 16)).softmax(2) * torch.arange(16.0).view(16, 1) / 16).sum(2)
        return torch.cat([sides, scores.sigmoid()], 1)

    stem = unit(3, 16, stride=2), unit(16, 32, stride=2), split(32, 32, 1)
    net = Net(
        body,
        to_fine=nn.Sequential(*stem, unit(32, 64, stride=2), split(64, 64, 2)),
        to_middle=nn.Sequential(unit(64, 128, stride=2), split(128, 128, 2)),
        to_coarse=nn.Sequential(unit(128, 256, stride=2), split(256, 256, 1), unit(256, 128, 1)),
        pyramid=unit(512, 256, 1),
        up_middle=split(384, 128, 1),
        up_fine=split(192, 64, 1),
        heads=nn.ModuleList(
            nn.Sequential(unit(width, 80), unit(80, 80), nn.Conv2d(80, 144, 1)) for width in (64, 128, 256)
        ),
    )
    return image_model(net, 416)


def feature_pyramid() -> Example:
    """SSDLite's backbone and heads."""

    def body(m: nn.Module, x: torch.Tensor) -> torch.Tensor:
        heads = m.head(list(m.backbone(x).values()))
        return torch.cat([heads["bbox_regression"], heads["cls_logits"].softmax(-1)], -1)

    net = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    return image_model(Net(body, backbone=net.backbone, head=net.head), 320)


def espcn() -> Example:
    layers = conv(3, 64, 5), nn.Tanh(), conv(64, 32), nn.Tanh(), conv(32, 27), nn.PixelShuffle(3)
    return image_model(nn.Sequential(*layers), 240)


def fsrcnn() -> Example:
    shapes = [(3, 56, 5), (56, 12, 1), *[(12, 12, 3)] * 4, (12, 56, 1)]
    layers = [layer for shape in shapes for layer in (conv(*shape), nn.PReLU(shape[1]))]
    return image_model(nn.Sequential(*layers, nn.ConvTranspose2d(56, 3, 9, 2, 4, 1)), 192)


def edsr() -> Example:
    blocks = [residual(nn.Conv2d(32, 32, 3, 1, 1), nn.ReLU(), nn.Conv2d(32, 32, 3, 1, 1)) for _ in range(8)]
    grow = [layer for _ in range(2) for layer in (conv(32, 128), nn.PixelShuffle(2))]
    return image_model(nn.Sequential(conv(3, 32), residual(*blocks, conv(32, 32)), *grow, conv(32, 3)), 96)


def dncnn() -> Example:
    middle = [conv_norm(48, 48) for _ in range(8)]
    return image_model(residual(conv(3, 48), nn.ReLU(), *middle, conv(48, 3)), 160)


def nafnet() -> Example:
    """A denoiser with gates for activations, and layer norms written out over the channels."""

    def norm(x: torch.Tensor) -> torch.Tensor:
        centered = x - x.mean(1, keepdim=True)
        return centered / (centered.pow(2).mean(1, keepdim=True) + 1e-6).sqrt()

    def gate(x: torch.Tensor) -> torch.Tensor:
        a, b = x.chunk(2, 1)
        return a * b

    def block(width: int) -> nn.Module:
        def body(m: nn.Module, x: torch.Tensor) -> torch.Tensor:
            y = gate(m.mix(norm(x)))
            x = x + m.project(y * m.attend(y.mean((2, 3), keepdim=True)))
            return x + m.narrow(gate(m.widen(norm(x))))

        depthwise = nn.Conv2d(2 * width, 2 * width, 3, 1, 1, groups=2 * width)
        return Net(
            body,
            mix=nn.Sequential(nn.Conv2d(width, 2 * width, 1), depthwise),
            attend=nn.Conv2d(width, width, 1),
            project=nn.Conv2d(width, width, 1),
            widen=nn.Conv2d(width, 2 * width, 1),
            narrow=nn.Conv2d(width, width, 1),
        )

    def level(width: int, depth: int) -> nn.Module:
        if depth == 0:
            return nn.Sequential(block(width), block(width))
        down, up = nn.Conv2d(width, 2 * width, 2, 2), nn.Conv2d(2 * width, 4 * width, 1, bias=False)
        inner = residual(down, level(2 * width, depth - 1), up, nn.PixelShuffle(2))
        return nn.Sequential(block(width), inner, block(width))

    return image_model(residual(conv(3, 16), level(16, 3), conv(16, 3)), 256)


def style_transfer() -> Example:
    def unit(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> list[nn.Module]:
        padded = nn.Conv2d(inputs, outputs, size, stride, size // 2, padding_mode="reflect")
        return [padded, nn.InstanceNorm2d(outputs, affine=True), nn.ReLU()]

    down = *unit(3, 16, 9), *unit(16, 32, stride=2), *unit(32, 64, stride=2)
    blocks = [residual(*unit(64, 64), *unit(64, 64)[:2]) for _ in range(5)]
    up = nn.Upsample(scale_factor=2), *unit(64, 32), nn.Upsample(scale_factor=2), *unit(32, 16)
    return image_model(nn.Sequential(*down, *blocks, *up, unit(16, 3, 9)[0]), 256)


def depth_anything() -> Example:
    import transformers

    net = transformers.DepthAnythingForDepthEstimation(transformers.DepthAnythingConfig())
    nn.init.constant_(net.head.conv3.bias, 0.01)  # Or its last ReLU may leave only zeros.
    return image_model(Net(lambda m, x: m.net(x).predicted_depth, net=net), 252)


def flow_warp() -> Example:
    """Estimates the flow between two frames, and blends them along it."""
    size = 256

    def body(m: nn.Module, frames: torch.Tensor) -> torch.Tensor:
        guess = functional.interpolate(m.estimate(frames), scale_factor=2.0, mode="bilinear")
        steps = torch.linspace(-1, 1, size)
        grid = torch.stack([steps.expand(size, size), steps[:, None].expand(size, size)], -1)
        warped = [
            functional.grid_sample(
                frame, grid + flow.permute(0, 2, 3, 1) / size, padding_mode="border", align_corners=True
            )
            for frame, flow in zip(frames.chunk(2, 1), guess[:, :4].chunk(2, 1), strict=True)
        ]
        weight = guess[:, 4:].sigmoid()
        return warped[0] * weight + warped[1] * (1 - weight)

    down = conv(6, 24, stride=2), nn.PReLU(24), conv(24, 48, stride=2), nn.PReLU(48)
    middle = [layer for _ in range(6) for layer in (conv(48, 48), nn.PReLU(48))]
    estimate = nn.Sequential(*down, residual(*middle), nn.ConvTranspose2d(48, 5, 4, 2, 1))
    return Net(body, estimate=estimate), (signal(1, 6, size, size),)


def diffusion_unet() -> Example:
    import diffusers

    net = diffusers.UNet2DConditionModel(
        block_out_channels=(64, 128, 256),
        down_block_types=("CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=256,
        attention_head_dim=2,
    )
    inputs = torch.randn(1, 4, 32, 32), torch.tensor([500.0]), torch.randn(1, 77, 256)
    return Net(lambda m, *args: m.net(*args).sample, net=net), inputs


def vae_decoder() -> Example:
    import diffusers

    net = diffusers.AutoencoderKL(
        block_out_channels=(32, 64, 128),
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
    )
    return net.decoder, (torch.randn(1, 4, 32, 32),)


MODELS: dict[str, Callable[[], Example]] = {
    "unet": lambda: image_model(u_shaped(3, [16, 32, 64, 128], 2, axes=2), 256),
    "deeplab": lambda: segmenter(torchvision.models.segmentation.deeplabv3_mobilenet_v3_large, 320),
    "fcn_dilated": lambda: segmenter(torchvision.models.segmentation.fcn_resnet50, 160),
    "segformer": segformer,
    "yolo": yolo,
    "feature_pyramid": feature_pyramid,
    "espcn": espcn,
    "fsrcnn": fsrcnn,
    "edsr": edsr,
    "dncnn": dncnn,
    "nafnet": nafnet,
    "style_transfer": style_transfer,
    "depth_anything": depth_anything,
    "flow_warp": flow_warp,
    "diffusion_unet": diffusion_unet,
    "vae_decoder": vae_decoder,
    "r2plus1d": lambda: with_statistics(torchvision.models.video.r2plus1d_18(), 1, 3, 4, 112, 112),
    "unet_3d": lambda: with_statistics(u_shaped(1, [8, 16, 32, 64], 3, axes=3), 1, 1, 48, 48, 48),
    "resnet_batch8": lambda: with_statistics(torchvision.models.resnet18(), 8, 3, 128, 128),
    "mobilenet_varying": lambda: image_model(torchvision.models.mobilenet_v3_large()),
}
