"""torchvision's architectures and timm's families, as their libraries build them."""

import re

import timm
import torch
import torchvision
from zoo.models import redrawn

from bench.weights import images, signal, with_statistics_of

# Words for a model's size, from the smallest.
_SIZES = "atto zepto femto pico nano xxs micro tiny ti xs t small s base b"
_SIZE_AT_END = r"_(x?\d\w*|b\d|tiny|small|base|large|[tsbmlh](_\d+)?)$"
_DEPTH = r"(?<!v)\d+(_\d+x\d+d|_\d)?(?=_|$)"


def torchvision_names():
    """The first that is registered of those which differ only in size."""
    names = {}
    for name, builder in torchvision.models._api.BUILTIN_MODELS.items():
        if not name.startswith("quantized"):
            kind = re.sub(f"{_SIZE_AT_END}|{_DEPTH}", "", name)
            names.setdefault((builder.__module__, kind), name)
    return list(names.values())


def timm_names():
    return timm.list_modules()


def from_timm(family):
    """Its smallest model, of the few whose names sound small."""

    def rank(name):
        sizes = [place for place, word in enumerate(_SIZES.split()) if word in re.split(r"[_\d]+", name)]
        return min(sizes, default=len(_SIZES)), len(name)

    def size(name):
        with torch.device("meta"):
            return sum(each.numel() for each in timm.create_model(name).parameters())

    names = timm.list_models(module=family)
    model = timm.create_model(
        min({*sorted(names, key=rank)[:3], *sorted(names, key=len)[:3]}, key=lambda name: (size(name), name))
    )
    return _with_inputs(model, lambda batch: (signal(batch, *model.pretrained_cfg["input_size"]),))


def from_torchvision(name):
    family = torchvision.models.get_model_builder(name).__module__.split(".")[2]
    options = {"weights_backbone": None} if family in ("detection", "segmentation") else {}
    if family == "detection" and not name.startswith("ssd"):
        options |= {"min_size": 192, "max_size": 256}
    if "rcnn" in name:
        # A mask moves by a pixel where rounding takes its box over a whole number, so there are few.
        options |= {
            "box_score_thresh": 0,
            "box_detections_per_img": 100 if "faster" in name else 10,
            "rpn_post_nms_top_n_test": 200,
        }
    if name in ("googlenet", "inception_v3"):
        options["init_weights"] = False
    model = torchvision.models.get_model(name, **options)
    side = 224 if name.startswith(("mvit", "s3d")) else 64
    draws = {
        "detection": lambda batch: (list(signal(batch, 3, 150, 200).sigmoid()),),
        "optical_flow": lambda batch: (images(128, batch), images(128, batch)),
        "video": lambda batch: (signal(batch, 3, 16, side, side),),
        "inception": lambda batch: (images(299, batch),),
    }
    # Large offsets of boxes would magnify rounding, through their exponential.
    return _with_inputs(
        model, draws.get(family, lambda batch: (images(224, batch),)), 0.7 if family == "detection" else 1
    )


def _with_inputs(model, draw, gain=1):
    return with_statistics_of(redrawn(model, gain), lambda: draw(4)), lambda: (draw(1), {})
