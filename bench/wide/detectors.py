"""torchvision's detectors, whole: from a photograph to the boxes that are left after NMS."""

from collections.abc import Callable

import torch
from torch import nn
from torchvision.models import detection

from bench.weights import Example, signal, with_statistics_of
from bench.wide.layers import Net


def whole(detector: nn.Module) -> Example:
    """Each detection is a row. The weights are drawn anew, or rounding would decide the order of scores."""

    def body(m: nn.Module, photo: torch.Tensor) -> torch.Tensor:
        (found,) = m.detector([photo])
        return torch.cat([found["boxes"] / 640, found["scores"][:, None], found["labels"][:, None] / 91], 1)

    for layer in detector.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    with_statistics_of(detector, lambda: (list(signal(2, 3, 480, 640).sigmoid()),))
    return Net(body, detector=detector), (signal(1, 3, 480, 640)[0].sigmoid(),)


def ssdlite() -> Example:
    return whole(detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, detections_per_img=100))


def faster_rcnn() -> Example:
    return whole(detection.fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None))


MODELS: dict[str, Callable[[], Example]] = {"ssdlite": ssdlite, "faster_rcnn": faster_rcnn}
