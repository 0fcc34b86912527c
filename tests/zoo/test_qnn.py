"""Whole models on Qualcomm's emulator."""

import pytest
import rushlight
import skimage.data
import timm
import torch
from PIL import Image
from rushlight.targets import Qnn
from slices import sliced
from tiny_models import saved_model

from zoo.models import MODELS
from zoo.on_htp import TARGET, measure

pytestmark = pytest.mark.qnn

WHOLE = [
    "mobilenet_v3",
    "mobilenet_v2",
    "inception_v3",
    "inception_v4",
    "vit_b_16",
    "edsr",
    "deeplab_v3",
    "wav2letter",
]


@pytest.mark.parametrize("name", sliced(MODELS, "mobilenet_v3"))
def test_zoo(name):
    halves, in_fp16, integers, in_int8, cost = measure(name)
    assert name not in WHOLE or (halves, integers) == (1, 1)
    # One rounding that falls the other way changes later ones, so in a deep model the two drift apart.
    assert name not in WHOLE or (in_fp16 > 35 and in_int8 > cost - 4)


@pytest.mark.sweep
def test_resnet_names_photographs_as_in_float():
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    names = ["astronaut", "camera", "coins", "horse", "chelsea", "coffee", "rocket", "stereo_motorcycle"]
    arrays = [
        skimage.data.stereo_motorcycle()[0] if "stereo" in name else getattr(skimage.data, name)()
        for name in names
    ]
    photos = [prepare(Image.fromarray(array).convert("RGB"))[None] for array in arrays]
    net = rushlight.load(
        rushlight.compile(model, (photos[0],), target=TARGET, quantize="int8", calibration=photos[:4])
    )
    assert [net(x).argmax() for x in photos[4:]] == [model(x).argmax() for x in photos[4:]]


STORIES = {"vocab_size": 32000, "hidden_size": 768, "intermediate_size": 2048, "num_hidden_layers": 12}
STORIES |= {"num_attention_heads": 12, "num_key_value_heads": 12}
BILLION = {"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
BILLION |= {"num_attention_heads": 32, "num_key_value_heads": 8}


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("sizes", "shards", "most"), [(STORIES, 1, 130e6), (BILLION, 4, 1.3e9)], ids=["110M", "1B"]
)
def test_the_size_of_a_language_model(sizes, shards, most, tmp_path):
    saved_model(tmp_path, "llama", torch.bfloat16, initializer_range=0.02, tie_word_embeddings=True, **sizes)
    target = Qnn(share_weights=True, shards=shards)
    program = rushlight.llm.compile(
        tmp_path, "a16w4", 512, target=target, calibration=["Once upon a time, there was a cat."]
    )
    program.save(tmp_path / "model.pte")
    print(size := (tmp_path / "model.pte").stat().st_size)
    assert size <= most, program.report
