"""Forms of torchvision's functions for detectors that hold for any count of boxes and size of image."""

import math
import types
from functools import cache, reduce
from typing import Any

import torch
import torch.nn.functional as F


def resize_image(
    original: Any, image: Any, shorter: int, longer: int, target: Any = None, fixed_size: Any = None
) -> Any:
    """The new sizes are computed as tensors, with the same roundings."""
    if fixed_size is not None or target is not None or _is_fixed(image.shape):
        return original(image, shorter, longer, target, fixed_size)
    sides = torch.stack([torch.full((), side, dtype=torch.float64) for side in image.shape[1:]])
    factor = (sides.new_tensor([shorter, longer]) / torch.stack([sides.amin(), sides.amax()])).amin()
    examples = [_example_of(side) for side in image.shape[1:]]
    examples_factor = min(shorter / min(examples), longer / max(examples))
    sizes = [
        _as_size(side.long(), math.floor(example * examples_factor), longer)
        for side, example in zip(sides * factor, examples, strict=True)
    ]
    return F.interpolate(image[None], sizes, mode="bilinear")[0], None


def batch_images(original: Any, self: Any, images: list[Any], size_divisible: int = 32) -> Any:
    """The padded sizes are plain multiples of new symbols, which keeps those of all layers simple."""
    if all(_is_fixed(image.shape) for image in images):
        return original(self, images, size_divisible)

    def padded(axis: int) -> Any:
        blocks = (
            reduce(torch.sym_max, [x.shape[axis] for x in images]) + size_divisible - 1
        ) // size_divisible
        most = math.ceil(self.max_size / size_divisible)
        return size_divisible * _as_size(torch.full((), blocks), _example_of(blocks), most)

    height, width = padded(1), padded(2)
    return torch.stack([F.pad(x, (0, width - x.shape[2], 0, height - x.shape[1])) for x in images])


def scales_of_example(original: Any, features: list[Any], image_shapes: list[Any], *rest: Any) -> Any:
    maps = [types.SimpleNamespace(shape=[_example_of(side) for side in each.shape]) for each in features]
    return original(maps, [[_example_of(side) for side in shape] for shape in image_shapes], *rest)


def _is_fixed(shape: Any) -> bool:
    return all(type(size) is int for size in shape)


def _as_size(number: Any, example: int, most: int) -> Any:
    """What export must know of it beyond its range, it takes from the example, and checks at run time."""
    size = number.item()
    torch._check(size >= 1)
    torch._check(size <= most)
    size.node.shape_env.set_real_tensor_prop_unbacked_vals(size.node.expr, example)
    return size


def _example_of(size: Any) -> int:
    if type(size) is int:
        return size
    known = size.node.shape_env
    return int(size.node.expr.xreplace(known.backed_var_to_val | known.real_tensor_prop_unbacked_vals))


def choose_detections(
    self: Any, head_outputs: dict[str, Any], image_anchors: list[Any], image_shapes: list[Any]
) -> Any:
    """SSD's, for all classes at once."""
    from torchvision.ops import clip_boxes_to_image

    detections = []
    for i, (anchors, shape) in enumerate(zip(image_anchors, image_shapes, strict=True)):
        boxes = self.box_coder.decode_single(head_outputs["bbox_regression"][i], anchors)
        by_class = head_outputs["cls_logits"][i].softmax(1)[:, 1:].T
        scores, places = by_class.topk(min(self.topk_candidates, anchors.shape[0]))
        classes, ranks = (scores > self.score_thresh).nonzero().unbind(1)
        boxes, scores = clip_boxes_to_image(boxes, shape)[places[classes, ranks]], scores[classes, ranks]
        kept = batched_nms(boxes, scores, classes, self.nms_thresh)[: self.detections_per_img]
        detections.append({"boxes": boxes[kept], "scores": scores[kept], "labels": classes[kept] + 1})
    return detections


def find_keypoints(maps: Any, rois: Any) -> Any:
    corners, extents = rois[:, None, :2], (rois[:, None, 2:] - rois[:, None, :2]).clamp(min=1)
    pixels = extents.ceil().long()
    scores, places = _resized_peaks()(maps, pixels[:, 0, 1], pixels[:, 0, 0])
    cells = torch.stack([places % pixels[..., 0], places // pixels[..., 0]], 2)
    return F.pad((cells + 0.5) * (extents / pixels) + corners, (0, 1), value=1), scores


@cache
def _resized_peaks() -> Any:
    """Each map's largest value and its place, once it is resized. The compiler has this as a loop."""

    def blank(maps: Any, *_: Any) -> Any:
        return maps.new_empty(maps.shape[:2]), maps.new_empty(maps.shape[:2], dtype=torch.int64)

    def search(maps: Any, heights: Any, widths: Any) -> Any:
        values, places = blank(maps)
        for i, size in enumerate(zip(heights.tolist(), widths.tolist(), strict=True)):
            values[i], places[i] = F.interpolate(maps[i, :, None], size, mode="bicubic").flatten(1).max(1)
        return values, places

    name = "rushlight::resized_peaks"
    torch.library.define(name, "(Tensor maps, Tensor heights, Tensor widths) -> (Tensor, Tensor)")
    torch.library.impl(name, "default", search)
    torch.library.register_fake(name, blank)
    return torch.ops.rushlight.resized_peaks.default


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
