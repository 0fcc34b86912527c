"""torchvision's detectors and their operators, unchanged, with no, one and many boxes."""

import copy
import random

import pytest
import rushlight
import torch
from checks import Function, assert_matches, check, compiled
from rushlight._adjustments import _TABLE, _find, adjusted
from slices import sliced
from torch import nn, rand, randn
from torch.export import Dim
from torchvision import ops
from torchvision.models import detection
from torchvision.models.detection import roi_heads
from torchvision.ops import batched_nms


def boxes(count, side=20, least=0):
    corners = rand(count, 2) * side + least
    return torch.cat([corners, corners + rand(count, 2) * side / 2], 1)


def with_scores(count, confident):
    return boxes(count), (rand(count) + (torch.arange(count) < confident)) / 2, torch.randint(3, (count,))


def test_nms_may_keep_one_box_or_none():
    def body(box, score, _):
        return ops.nms(box[score > 0.5], score[score > 0.5], 0.3)

    check(body, *with_scores(20, 9), then=[with_scores(20, count) for count in (0, 1, 20)])


def test_batched_nms_that_was_imported_by_name():
    def body(box, score, label):
        return batched_nms(*(each[score > 0.5] for each in (box, score, label)), iou_threshold=0.3)

    # Beyond 1000 boxes, torchvision takes one class at a time.
    check(body, *with_scores(1200, 9), then=[with_scores(1200, count) for count in (0, 1, 1200)])


@pytest.mark.parametrize("threshold", [-0.1, 0, 0.1, 0.5])
def test_nms_of_boxes_in_clusters_and_of_odd_ones(threshold):
    places = boxes(400).round() + 25 * torch.randint(12, (400, 1))
    places[::17, 0], places[::19, 2], places[::23] = torch.nan, torch.nan, places[::23].flip(1)
    check(
        lambda box, score: ops.nms(box, score, threshold), places, rand(400), then=[(boxes(400), rand(400))]
    )


def test_a_head_with_a_batch_norm_takes_any_count():
    head = nn.Sequential(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3))
    head[1].running_mean.normal_()
    model = Function(lambda m, x, score: m.head(x[score > 0]), head=head)
    x = randn(6, 2, 4, 4)
    check(model, x, randn(6), then=[(x, torch.arange(6.0) - count) for count in (4, 5)])


def test_each_adjustment_finds_what_it_is_for():
    for library, name, adjust in _TABLE:
        with adjust(_find(library, name)):
            pass


def test_the_libraries_are_left_as_they_were():
    def state():
        kernels = dict(torch.ops.aten.lstm.input.py_kernels)
        return batched_nms.__code__, roi_heads.paste_masks_in_image.__defaults__, kernels

    before = state()
    with pytest.raises(rushlight.Error):
        compiled(lambda x: x.numpy(), randn(3))
    assert state() == before
    assert len(ops.nms(boxes(5), rand(5), 1)) == 5


@pytest.mark.parametrize("count", [0, 1, 30])
def test_masks_are_pasted_as_torchvision_pastes_them(count):
    masks, places = rand(count, 1, 7, 7), boxes(count, 24)
    with adjusted():
        got = roi_heads.paste_masks_in_image(masks, places, (31, 40))
    assert_matches(got, roi_heads.paste_masks_in_image(masks, places, (31, 40)), 1e-5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("pool", [ops.roi_pool, ops.ps_roi_pool, ops.ps_roi_align])
def test_regions(pool, seed):
    draw = random.Random(seed)
    size, scale = draw.randint(1, 4), draw.choice([0.25, 0.5, 0.7])

    def sample(count):
        regions = torch.cat([torch.randint(2, (count, 1)), boxes(count, 30, least=-6)], 1)
        return randn(2, 2 * size * size, 11, 14), regions

    shapes = [None, {0: Dim("count")}]
    check(lambda x, rois: pool(x, rois, size, scale), *sample(40), shapes=shapes, then=[sample(1), sample(0)])


def test_rounding_that_regions_magnify_is_no_refusal():
    def body(x, box):
        return torch.sin(3000 * ops.roi_align(x, [box], 3, 0.37))

    compiled(body, randn(1, 4, 12, 12), boxes(9))


@pytest.mark.parametrize("seed", range(5))
def test_deformable_convolution(seed):
    draw = random.Random(seed)
    size, stride, padding, dilation = ([draw.randint(1, 3 - i % 2) for _ in range(2)] for i in range(4))
    groups, offset_groups, has_mask = draw.choice([1, 2]), draw.choice([1, 3]), draw.random() < 0.5
    window = size, stride, padding, dilation
    taps = offset_groups * size[0] * size[1]

    def body(m, x):
        return m.layer(x, 5 * m.offsets(x), m.mask(x) if has_mask else None)

    layers = {
        "layer": ops.DeformConv2d(6, 4, *window, groups, bias=seed > 0),
        "offsets": nn.Conv2d(6, 2 * taps, *window),
        "mask": nn.Conv2d(6, taps, *window),
    }
    check(Function(body, **layers), randn(2, 6, 9, 12))


class Backbone(nn.Module):
    out_channels = 32

    def __init__(self):
        super().__init__()
        self.levels = nn.ModuleList([nn.Conv2d(3, 32, 4, 4), nn.Conv2d(32, 32, 2, 2)])

    def forward(self, x):
        return {str(i): (x := level(x).relu()) for i, level in enumerate(self.levels)}


def anchors(ratios=(0.5, 1.0)):
    return detection.rpn.AnchorGenerator(((12,), (28,)), (ratios,) * 2)


def pooler(size):
    return ops.MultiScaleRoIAlign(["0", "1"], size, 2, canonical_scale=20, canonical_level=3)


# A grey image then gives features of zero, and no detections.
NORMALIZED = {"image_mean": [0.5] * 3, "image_std": [0.1] * 3}
COMMON = {"num_classes": 5, "min_size": 64, "max_size": 100, **NORMALIZED}


def two_stages(kind, **options):
    options |= {"rpn_anchor_generator": anchors(), "box_roi_pool": pooler(3), "rpn_post_nms_top_n_test": 30}
    return kind(Backbone(), box_score_thresh=0.22, box_detections_per_img=12, **COMMON, **options)


def ssd():
    backbone = Backbone()
    backbone.out_channels = [32, 32]
    default_boxes = detection.anchor_utils.DefaultBoxGenerator([[2], [2]])
    return detection.ssd.SSD(backbone, default_boxes, (48, 48), 5, score_thresh=0.8, **NORMALIZED)


DETECTORS = {
    "ssd": ssd,
    "retinanet": lambda: detection.RetinaNet(
        Backbone(), anchor_generator=anchors(), score_thresh=0.6, detections_per_img=40, **COMMON
    ),
    "fcos": lambda: detection.FCOS(
        Backbone(), anchor_generator=anchors((1.0,)), score_thresh=0.65, detections_per_img=40, **COMMON
    ),
    "faster_rcnn": lambda: two_stages(detection.FasterRCNN),
    "mask_rcnn": lambda: two_stages(detection.MaskRCNN, mask_roi_pool=pooler(4)),
    "keypoint_rcnn": lambda: two_stages(
        detection.KeypointRCNN,
        keypoint_roi_pool=pooler(4),
        keypoint_head=nn.Conv2d(32, 512, 1),
        num_keypoints=2,
    ),
}


def with_distinct_scores(model):
    """Rounding would decide the order of an untrained head's nearly equal ones."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
            nn.init.zeros_(layer.bias)
    return model.eval().requires_grad_(False)


@pytest.mark.parametrize("name", sliced(DETECTORS, "fcos", "mask_rcnn"))
def test_a_detector(name):
    model = with_distinct_scores(DETECTORS[name]())
    eager = copy.deepcopy(model)
    net = rushlight.load(rushlight.compile(model, ([rand(3, 40, 52), rand(3, 45, 30)],)))
    images = [rand(3, 40, 52), torch.full((3, 45, 30), 0.5)]
    want = eager(images)
    assert len(want[0]["boxes"]) > 5 and len(want[1]["boxes"]) == 0
    assert_matches(net(images), want)


@pytest.mark.parametrize("name", sliced(DETECTORS, "ssd", "retinanet", "keypoint_rcnn"))
def test_a_detector_takes_images_of_any_size(name):
    model = with_distinct_scores(DETECTORS[name]())
    eager, example = copy.deepcopy(model), [rand(3, 40, 52)]
    net = rushlight.load(
        rushlight.compile(model, (example,), dynamic_shapes=([{1: Dim.DYNAMIC, 2: Dim.DYNAMIC}],))
    )
    # 49 * (64 / 49) is just under 64.
    for images in (
        example,
        [rand(3, 70, 33)],
        [rand(3, 49, 49)],
        [rand(3, 20, 200)],
        [torch.full((3, 90, 64), 0.5)],
    ):
        assert_matches(net(images), eager(images))
