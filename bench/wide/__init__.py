"""The wide set: models of many families, at the sizes that people use, with random weights.

It names the models without importing PyTorch, which the processes that time an engine must not carry.
"""

import random

FAMILIES = {
    "classifiers": "shufflenet resnext50 regnet_x repvgg inception_v3 ghostnet mobilevit deit swin "
    "efficientvit gmlp poolformer hrnet levit",
    "images": "unet deeplab fcn_dilated segformer yolo feature_pyramid espcn fsrcnn edsr dncnn nafnet "
    "style_transfer depth_anything flow_warp diffusion_unet vae_decoder r2plus1d unet_3d resnet_batch8 "
    "mobilenet_varying",
    "sequences": "hifigan wav2vec2 conformer conv_tasnet keyword_ds_cnn keyword_temporal lstm_tagger "
    "gru_frame crnn bert_8 distilbert_64 deberta_128 t5_256 bert_512 bert_batch8 bert_varying",
    "detectors": "ssdlite faster_rcnn",
}
FAMILY_OF = {name: family for family, names in FAMILIES.items() for name in names.split()}
NAMES = list(FAMILY_OF)
# Those that people quantize with fixed scales: models of one input of floats.
_QUANTIZED = (
    "shufflenet resnext50 regnet_x repvgg inception_v3 ghostnet hrnet deit unet deeplab fcn_dilated yolo "
    "feature_pyramid espcn fsrcnn edsr dncnn r2plus1d unet_3d resnet_batch8 keyword_ds_cnn keyword_temporal"
)
QUANTIZED = _QUANTIZED.split()
# For a model that is exported with varying sizes: the axes that vary, and the sizes that it runs in turn.
VARYING = {"mobilenet_varying": ((2, 3), (160, 192, 224)), "bert_varying": ((1,), (12, 40, 96))}
# Nothing is tuned on these. They show whether the speed carries over to a stranger's model.
_DRAWN_FROM = [name for name in NAMES if FAMILY_OF[name] != "detectors"]
HELD_OUT = sorted(random.Random(0).sample(_DRAWN_FROM, round(len(_DRAWN_FROM) / 3)))
