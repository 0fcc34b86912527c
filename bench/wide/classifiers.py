"""Image classifiers, one of each family."""

from collections.abc import Callable

import timm
from torchvision import models

from bench.weights import Example, image_model

MODELS: dict[str, Callable[[], Example]] = {
    "shufflenet": lambda: image_model(models.shufflenet_v2_x1_0()),
    "resnext50": lambda: image_model(models.resnext50_32x4d()),
    "regnet_x": lambda: image_model(models.regnet_x_800mf()),
    "repvgg": lambda: image_model(timm.create_model("repvgg_a0")),
    "inception_v3": lambda: image_model(timm.create_model("inception_v3"), 299),
    "ghostnet": lambda: image_model(timm.create_model("ghostnet_100")),
    "mobilevit": lambda: image_model(timm.create_model("mobilevit_xs"), 256),
    "deit": lambda: image_model(timm.create_model("deit_tiny_patch16_224")),
    "swin": lambda: image_model(models.swin_t()),
    "efficientvit": lambda: image_model(timm.create_model("efficientvit_b1")),
    "gmlp": lambda: image_model(timm.create_model("gmlp_ti16_224", num_classes=0)),
    "poolformer": lambda: image_model(timm.create_model("poolformer_s12")),
    "hrnet": lambda: image_model(timm.create_model("hrnet_w18_small")),
    "levit": lambda: image_model(timm.create_model("levit_128s")),
}
