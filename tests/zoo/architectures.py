"""Published architectures that none of our libraries ships, and adapters for some that they do."""

import torch
import transformers
from torch import nn


def conv3x3(inputs, outputs):
    return nn.Conv2d(inputs, outputs, 3, padding=1)


class Residual(nn.Sequential):
    def __init__(self, *layers, scale=1.0):
        super().__init__(*layers)
        self.scale = scale

    def forward(self, x):
        return x + self.scale * super().forward(x)


def edsr(width=64, depth=16):
    """Lim et al. 2017: the baseline model, enlarging twice."""
    blocks = [
        Residual(conv3x3(width, width), nn.ReLU(inplace=True), conv3x3(width, width)) for _ in range(depth)
    ]
    return nn.Sequential(
        conv3x3(3, width),
        Residual(*blocks, conv3x3(width, width)),
        conv3x3(width, 4 * width),
        nn.PixelShuffle(2),
        conv3x3(width, 3),
    )


class DenseBlock(nn.Module):
    def __init__(self, width, growth=32):
        super().__init__()
        self.layers = nn.ModuleList(conv3x3(width + index * growth, growth) for index in range(4))
        self.merge = conv3x3(width + 4 * growth, width)

    def forward(self, x):
        for layer in self.layers:
            x = torch.cat([x, nn.functional.leaky_relu(layer(x), 0.2)], dim=1)
        return self.merge(x)


def esrgan(width=64, depth=23):
    """Wang et al. 2018: residual-in-residual dense blocks, enlarging four times."""

    def block():
        return Residual(*(Residual(DenseBlock(width), scale=0.2) for _ in range(3)), scale=0.2)

    def conv_and_activation():
        return nn.Sequential(conv3x3(width, width), nn.LeakyReLU(0.2, inplace=True))

    return nn.Sequential(
        conv3x3(3, width),
        Residual(*(block() for _ in range(depth)), conv3x3(width, width)),
        nn.Upsample(scale_factor=2),
        conv_and_activation(),
        nn.Upsample(scale_factor=2),
        conv_and_activation(),
        conv_and_activation(),
        conv3x3(width, 3),
    )


def wav2letter(letters=40):
    """Collobert et al. 2016: from the raw waveform to each frame's letter scores."""

    def layer(inputs, outputs, kernel, stride=1, padding=0):
        return nn.Sequential(nn.Conv1d(inputs, outputs, kernel, stride, padding), nn.ReLU(inplace=True))

    return nn.Sequential(
        layer(1, 250, 250, stride=160, padding=45),
        layer(250, 250, 48, stride=2, padding=23),
        *(layer(250, 250, 7, padding=3) for _ in range(7)),
        layer(250, 2000, 32, padding=16),
        layer(2000, 2000, 1),
        layer(2000, letters, 1),
        nn.LogSoftmax(dim=1),
    )


class BackboneAndHeads(nn.Module):
    """A torchvision detector without the resizing before it and the choice of boxes after it."""

    def __init__(self, detector):
        super().__init__()
        self.backbone = detector.backbone
        self.head = detector.head

    def forward(self, image):
        return self.head(list(self.backbone(image).values()))


class StaticCacheDecoder(transformers.TorchExportableModuleWithStaticCache):
    """Takes tokens and their positions as positional arguments, and returns logits."""

    def forward(self, tokens, positions):
        return super().forward(input_ids=tokens, cache_position=positions)
