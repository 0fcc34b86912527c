"""Images are read as Pillow reads them, and give what they do in transformers."""

import base64
import io
import json
import struct
import subprocess
import zlib

import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import rushlight
import skimage.data
import tiny_tasks
import torch
import transformers
from rushlight.tasks import _sizing
from rushlight.tasks._inputs import image_of
from tiny_models import byte_level, tokens_of
from tiny_tasks import FROZEN, photo

CAT = PIL.Image.fromarray(skimage.data.chelsea()).resize((45, 30))


def file_of(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def with_stray_bytes(jpeg):
    return jpeg.replace(b"\xff\xdb", b"ab\xff\xdb", 1)


def url_of(pixels):
    return "data:image/png;base64," + base64.b64encode(file_of(PIL.Image.fromarray(pixels))).decode()


def pixels_of(given, height, width):
    sizes = {"height": height, "width": width, "resized_height": height, "resized_width": width}
    return _sizing.tiles_of(image_of(given), sizes | {"longest": 0, "filter": 0})[0][0].numpy()


@pytest.mark.parametrize(
    "kind", ["PNG 1", "PNG L", "PNG LA", "PNG P", "PNG RGB", "PNG RGBA", "JPEG L", "JPEG RGB", "JPEG CMYK"]
)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_files_are_read_as_in_pillow(kind, orientation):
    (container, mode), exif = kind.split(), PIL.Image.Exif()
    exif[0x112], exif.endian = orientation, "<>"[orientation % 2]
    image = CAT.convert(mode)
    if mode.endswith("A"):
        image.putalpha(PIL.Image.fromarray(photo(30, 45)[..., 0]))
    content = file_of(
        image,
        container,
        exif=exif,
        progressive=orientation > 4,
        **({"transparency": 3} if mode == "P" else {}),
    )
    upright = PIL.ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(content))).convert("RGBA")
    wanted = np.asarray(
        PIL.Image.alpha_composite(PIL.Image.new("RGBA", upright.size, "white"), upright), int
    )[..., :3]
    for given in (content, PIL.Image.open(io.BytesIO(content))):
        assert np.abs(pixels_of(given, *wanted.shape[:2]) - wanted).max() <= (mode in ("LA", "RGBA", "CMYK"))


def test_a_jpeg_with_stray_bytes_and_a_rare_subsampling():
    # Blocks of 2 by 2 become 1 by 4, of which this size has as many.
    content = file_of(CAT.resize((32, 32)), "JPEG").replace(b"\3\1\x22", b"\3\1\x14", 1)
    assert (pixels_of(with_stray_bytes(content), 32, 32) == PIL.Image.open(io.BytesIO(content))).all()


def test_sixteen_bits_and_arrays_in_either_order():
    grey = photo(9, 8)[..., 0]
    deep = PIL.Image.fromarray(grey.astype(np.uint16) * 257)
    for given in (file_of(deep), deep, grey, torch.tensor(grey)[None], np.dstack([grey] * 3)):
        np.testing.assert_array_equal(pixels_of(given, 9, 8), np.dstack([grey] * 3))


@pytest.mark.parametrize(
    "processor",
    [
        transformers.ViTImageProcessor(size={"height": 24, "width": 40}, resample=3),
        transformers.ConvNextImageProcessor(size={"shortest_edge": 32}),
        transformers.MobileViTImageProcessor(
            size={"shortest_edge": 36}, crop_size={"height": 32, "width": 32}
        ),
        transformers.DeiTImageProcessor(
            size={"height": 36, "width": 36}, crop_size={"height": 32, "width": 32}
        ),
        transformers.Idefics3ImageProcessor(size={"longest_edge": 90}, max_image_size={"longest_edge": 32}),
    ],
    ids=lambda processor: type(processor).__name__,
)
def test_images_are_prepared_as_by_the_processor(processor):
    front = _sizing.Normalization(processor)
    sizing = _sizing.sizing_of(processor, front)
    for size in [(5, 7), (200, 9), (33, 33), (480, 641)]:
        got = torch.cat([front(tile) for tile in _sizing.tiles_of(image_of(photo(*size)), sizing)[0]], -4)
        assert ((got - _sizing.processed(processor, photo(*size))).abs() / front.scale).max() < 1.01


def test_a_processor_that_pads_is_refused():
    processor = transformers.DonutImageProcessor(size={"height": 32, "width": 32})
    with pytest.raises(rushlight.UnsupportedError, match="DonutImageProcessor"):
        _sizing.sizing_of(processor, _sizing.Normalization(processor))


def assert_same_classes(task, name, images):
    wanted = transformers.pipeline("image-classification", name)(images, top_k=5)
    for got, theirs in zip(task.classify(images), wanted, strict=True):
        assert [field for each in got[:5] for field in each] == pytest.approx(
            [field for each in theirs for field in (each["label"], each["score"])], abs=1e-4
        )


def test_classes(tmp_path):
    tiny_tasks.image_classifier(tmp_path)
    CAT.save(tmp_path / "cat.jpg")
    subprocess.run(
        ["rushlight", "compile", tmp_path, "--quantize=float", "-o", tmp_path / "model.pte"], check=True
    )
    task = rushlight.tasks.load(tmp_path / "model.pte")
    assert_same_classes(task, str(tmp_path), [str(tmp_path / "cat.jpg"), PIL.Image.fromarray(photo(99, 70))])
    printed = subprocess.check_output(
        ["rushlight", "classify", "model.pte", "cat.jpg", "--json"], cwd=tmp_path
    )
    assert {each["label"]: each["score"] for each in json.loads(printed)} == pytest.approx(
        dict(task.classify(tmp_path / "cat.jpg"))
    )


def claiming(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return file_of(CAT)[:12] + header + struct.pack(">I", zlib.crc32(header)) + file_of(CAT)[33:]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (b"", "the image is empty"),
        (file_of(CAT, "GIF"), "neither PNG nor JPEG"),
        (file_of(CAT)[:900], "PNG is damaged or cut off"),
        (file_of(CAT, "JPEG")[:800], "JPEG is damaged or cut off"),
        (file_of(CAT, "JPEG")[:800] + b"\xff\xd9", "JPEG is damaged or cut off"),
        (with_stray_bytes(file_of(CAT, "JPEG")[:800]), "JPEG is damaged or cut off"),
        (with_stray_bytes(file_of(CAT, "JPEG").replace(b"\3\x11\1", b"\3\x11\3", 1)), "was not defined"),
        (PIL.Image.new("F", (9, 9)), "no fixed range"),
        (claiming(60_000, 60_000), "60000 by 60000 pixels"),
        (np.zeros((0, 5, 3), np.uint8), "5 by 0 pixels"),
        (np.zeros((5, 5, 3)), "float64, and must be uint8"),
        ("https://example.com/cat.png", "no address is fetched"),
    ],
    ids=range(12),
)
def test_wrong_images(given, message, frozen):
    with pytest.raises(rushlight.InputError, match=message):
        frozen("image_classifier").classify(given)


def test_images_of_extreme_shapes(frozen):
    for size in [(1, 1), (1, 60_000), (60_000, 1)]:
        assert len(frozen("image_classifier").classify(photo(*size))) == 5
        assert tokens_of(frozen("vision_language").generate("?", photo(*size), max_tokens=1))


def answer_of(model, processor, images, question, count):
    content = [
        *({"type": "image", "image": PIL.Image.fromarray(each)} for each in images),
        {"type": "text", "text": question},
    ]
    inputs = processor.apply_chat_template(
        [{"role": "user", "content": content}],
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
    )
    tokens = model.generate(**inputs, max_new_tokens=count)[0, inputs["input_ids"].shape[1] :].tolist()
    return tokens[:-1] if tokens[-1] == model.generation_config.eos_token_id else tokens


def test_messages_with_pictures(tmp_path):
    # Like those of Idefics and LLaVA, this template reads only lists of parts.
    model = tiny_tasks.vision_language(tmp_path, tiny_tasks.PICTURES.replace("{{ m.content }}", ""))
    processor = transformers.AutoProcessor.from_pretrained(tmp_path)
    ours = rushlight.tasks.load(rushlight.tasks.compile(tmp_path, None))
    # Some differ only in their pixels, or share a start. The last is longer than a chunk.
    for images in [
        [photo(30, 40)],
        [photo(30, 40, 1)],
        [photo(30, 40), photo(50, 9)],
        [],
        [photo(20, 20, i) for i in range(11)],
    ]:
        assert tokens_of(ours.generate("What?", images, max_tokens=8)) == answer_of(
            model, processor, images, "What?", 8
        )
    turns = [("system", "Be brief."), ("user", "A?"), ("assistant", "B."), ("user", "C?")]
    parts = [{"role": role, "content": [{"type": "text", "text": text}]} for role, text in turns]
    assert ours.language_model.prompt_of(
        [{"role": role, "content": text} for role, text in turns]
    ) == processor.tokenizer.encode(processor.apply_chat_template(parts, add_generation_prompt=True))


def test_attention_that_goes_both_ways_in_a_picture_is_refused(tmp_path):
    backend = byte_level(280)
    names = {"image_token": "<soft>", "boi_token": "<image>", "eoi_token": "</image>"}
    backend.add_special_tokens(list(names.values()))
    processor = transformers.Gemma3Processor(
        transformers.Gemma3ImageProcessor(size={"height": 16, "width": 16}),
        transformers.PreTrainedTokenizerFast(tokenizer_object=backend, extra_special_tokens=names),
        chat_template=tiny_tasks.PICTURES,
        image_seq_length=4,
    )
    text = {"vocab_size": 290, "max_position_embeddings": 200, "head_dim": 16, "num_key_value_heads": 1}
    config = transformers.Gemma3Config(
        text_config=tiny_tasks.WIDTHS | text,
        vision_config=tiny_tasks.WIDTHS | {"image_size": 16, "patch_size": 4},
        mm_tokens_per_image=4,
        image_token_index=280,
    )
    model = tiny_tasks.saved(tmp_path, transformers.AutoModelForImageTextToText, config, processor)
    model.model.multi_modal_projector.mm_input_projection_weight.normal_(0, 0.02)
    model.save_pretrained(tmp_path)
    with pytest.raises(rushlight.UnsupportedError, match="reads a picture otherwise"):
        rushlight.tasks.compile(tmp_path)


def test_a_chat_keeps_its_pictures(frozen, tmp_path):
    task = frozen("vision_language")
    first = [
        {
            "role": "user",
            "content": [{"type": "image", "url": url_of(photo(30, 40))}, {"type": "text", "text": "A?"}],
        }
    ]
    chat = task.language_model.chat()
    assert tokens_of(chat.send(first, max_tokens=4)) == tokens_of(
        task.generate("A?", photo(30, 40), max_tokens=4)
    )
    chat.save(tmp_path / "saved.chat", cache=True)
    (other := frozen("vision_language").language_model.chat()).restore(tmp_path / "saved.chat")
    reply = chat.send("B?", max_tokens=4)
    assert tokens_of(reply) == tokens_of(other.send("B?", max_tokens=4))
    assert reply.speed.prompt_tokens < len(task.language_model.prompt_of(first))

    PIL.Image.fromarray(photo(30, 40)).save(tmp_path / "a.png")
    for more in ([], ["--chat", tmp_path / "command.chat"]):
        line = [
            "rushlight",
            "generate",
            FROZEN / "vision_language.pte",
            "A?",
            "--image",
            tmp_path / "a.png",
            "--max-tokens=4",
            "--json",
        ]
        assert json.loads(subprocess.check_output(line + more))["message"]["content"] == chat.turns[0][1]
    with pytest.raises(rushlight.UnsupportedError, match="only if it is loaded as a task"):
        rushlight.llm.load(FROZEN / "vision_language.pte").generate(first)
    with pytest.raises(rushlight.InputError, match="the context holds 600"):
        task.generate("A?", [photo(30, 40)] * 99)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["google/vit-base-patch16-224", "microsoft/resnet-50"])
def test_pretrained_classifiers(name, pretrained):
    images = [
        PIL.Image.fromarray(getattr(skimage.data, each)())
        for each in ("chelsea", "coffee", "rocket", "camera")
    ]
    assert_same_classes(rushlight.tasks.load(pretrained(name, None)), name, images)


@pytest.mark.sweep
def test_smolvlm(pretrained):
    name, question, images = (
        "HuggingFaceTB/SmolVLM-256M-Instruct",
        "Describe this picture.",
        [skimage.data.rocket()],
    )
    model = transformers.AutoModelForImageTextToText.from_pretrained(name, dtype="float32")
    wanted = answer_of(model, transformers.AutoProcessor.from_pretrained(name), images, question, 40)
    assert (
        tokens_of(rushlight.tasks.load(pretrained(name, None)).generate(question, images, max_tokens=40))
        == wanted
    )
