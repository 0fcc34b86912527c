"""Forms of torchvision's functions for detectors that hold for any count of boxes."""

from typing import Any

import torch
import torch.nn.functional as F


def batched_nms(boxes: Any, scores: Any, idxs: Any, iou_threshold: float) -> Any:
    """Each class is moved to a place of its own."""
    coordinates = torch.cat([boxes.flatten(), boxes.new_zeros(1)])
    spacing = coordinates.amax() - coordinates.amin() + 1
    return torch.ops.torchvision.nms(boxes + (idxs.to(boxes) * spacing)[:, None], scores, iou_threshold)


def decode_boxes(self: Any, rel_codes: Any, boxes: list[Any]) -> Any:
    anchors = torch.cat(list(boxes))
    return self.decode_single(rel_codes, anchors).unflatten(1, (rel_codes.shape[1] // 4, 4))


def pool_from_levels(
    x_filtered: list[Any],
    boxes: list[Any],
    output_size: Any,
    sampling_ratio: int,
    scales: list[float],
    mapper: Any,
) -> Any:
    from torchvision.ops import roi_align

    regions = torch.cat([F.pad(each, (1, 0), value=i) for i, each in enumerate(boxes)])
    if len(x_filtered) == 1:
        return roi_align(x_filtered[0], regions, output_size, scales[0], sampling_ratio)
    levels = mapper(boxes)
    pooled = x_filtered[0].new_zeros(regions.shape[0], x_filtered[0].shape[1], *output_size)
    for level, (features, scale) in enumerate(zip(x_filtered, scales, strict=True)):
        chosen = (levels == level).nonzero()[:, 0]
        pooled[chosen] = roi_align(features, regions[chosen], output_size, scale, sampling_ratio)
    return pooled


def paste_masks(masks: Any, boxes: Any, img_shape: Any, padding: int = 1) -> Any:
    """Resizing and placing is a product with one matrix for the rows and one for the columns."""
    from torchvision.models.detection import roi_heads

    masks, scale = roi_heads.expand_masks(masks, padding)
    left, top, right, bottom = roi_heads.expand_boxes(boxes, scale).long().unbind(1)
    rows = _placing(top, bottom, img_shape[0], masks.shape[2])
    columns = _placing(left, right, img_shape[1], masks.shape[3])
    return torch.bmm(torch.bmm(rows.to(masks), masks[:, 0]), columns.to(masks).mT)[:, None]


def _placing(first: Any, last: Any, pixels: int, cells: int) -> Any:
    """The weight of each cell of a mask in each pixel, as [boxes, pixels, cells]."""
    length = (last - first + 1).clamp(min=1)[:, None]
    place = torch.arange(pixels) - first[:, None]
    source = ((place + 0.5) * (cells / length) - 0.5).clamp(0, cells - 1)
    weights = (1 - (source[:, :, None] - torch.arange(cells)).abs()).clamp(min=0)
    return weights * ((place >= 0) & (place < length))[:, :, None]
