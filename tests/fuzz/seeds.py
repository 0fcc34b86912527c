"""Sound files of each kind that we parse, by fuzz target."""

import base64
import io
import json
import struct
import tempfile
import zipfile
from pathlib import Path
from random import Random

import numpy as np
import PIL.Image
import rushlight
import shader_ops
import soundfile
import tokenizers
import torch
from compatibility.models import cases, exported
from rushlight.llm._jinja import tree_of
from text.test_templates import CONVERSATIONS, SOURCES, USER, VARIABLES, real_template
from their_files import in_int8, lowered
from tiny_models import WEATHER, byte_level, trained
from tiny_tasks import FROZEN, babble, photo

from bench.language.schemas import random_schema

RELEASED = Path(__file__).parents[1] / "compatibility"


def written(save, *arguments, **keywords):
    save(buffer := io.BytesIO(), *arguments, **keywords)
    return buffer.getvalue()


def in_ethos_u(runtime):
    x = torch.linspace(-2, 2, 8)
    options = {"target": "ethos-u65-256", "quantize": "int8", "calibration": [x], "runtime": runtime}
    return bytes(rushlight.compile(torch.nn.Tanh(), (x,), checksum=False, **options))


def plans():
    """A checksum stops most changes at the door, so only one new plan has it."""
    sealed = bytes(rushlight.compile(torch.nn.Linear(3, 2), (torch.ones(1, 3),)))
    return [*released("*.pte"), sealed, in_ethos_u("rushlight")]


def programs():
    chosen = ["cnn", "images", "transformer", "indexing", "control", "detection", "algebra"]
    return [exported(case) for name, case in cases().items() if name in chosen]


def archives():
    cnn = cases()["cnn"]
    return [
        written(lambda file, program: torch.export.save(program, file), program)
        for program in [*programs(), in_int8(cnn.module, cnn.args)]
    ]


def unpacked_archives():
    """In the form that `fuzz_pt2` takes, and without the texts that nothing depends on."""

    def part(archive, name):
        content = archive.read(name)
        if name.endswith("model.json"):
            model = json.loads(content)
            for node in model["graph_module"]["graph"]["nodes"]:
                node["metadata"] = {"nn_module_stack": node["metadata"].get("nn_module_stack", "")}
            content = json.dumps(model, separators=(",", ":")).encode()
        return b"\n=====" + name.encode() + b"\n" + content

    opened = [zipfile.ZipFile(io.BytesIO(archive)) for archive in archives()]
    return [b"".join(part(each, name) for name in each.namelist() if "sample" not in name) for each in opened]


def executorch_files():
    cnn, images, transformer = programs()[:3]
    quantized = in_int8(cases()["cnn"].module, cases()["cnn"].args, is_per_channel=True)
    choices = [(images, False), (transformer, False), (cnn, True), (transformer, True), (quantized, True)]
    return [*(lowered(program, xnnpack).buffer for program, xnnpack in choices), in_ethos_u("executorch")]


def with_data_files():
    """Pairs of a program and the `.ptd` file with its weights."""
    theirs = lowered(programs()[0], external_constants=True)
    with tempfile.TemporaryDirectory() as folder:
        theirs.write_tensor_data_to_file(folder)
        (data,) = (path.read_bytes() for path in Path(folder).iterdir())
    ours = sorted(RELEASED.glob("version_*/*.ptd"))
    return [
        (theirs.buffer, data),
        *((each.with_suffix(".pte").read_bytes(), each.read_bytes()) for each in ours),
    ]


def arrays():
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    singles = [x, np.asfortranarray(x.astype(">i2")), np.array(True), x.astype(np.complex64), x[:0]]
    return [
        *(written(np.save, each) for each in singles),
        written(np.savez, x, y=x),
        written(np.savez_compressed, x),
    ]


def tokenizer_files():
    pieces = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    pieces.normalizer = tokenizers.normalizers.Sequence(
        [tokenizers.normalizers.NFKC(), tokenizers.normalizers.Replace("e", "é")]
    )
    words = tokenizers.pre_tokenizers.Split(tokenizers.Regex(r"\p{L}+|\s+(?!\S)"), "isolated")
    pieces.pre_tokenizer = tokenizers.pre_tokenizers.Sequence([words, tokenizers.pre_tokenizers.Metaspace()])
    pieces.decoder = tokenizers.decoders.Metaspace()
    unigram = tokenizers.Tokenizer(
        tokenizers.models.Unigram([("?", 0), ("a", -1), ("▁Th", -2), ("e", -1)], 0)
    )
    words = tokenizers.Tokenizer(tokenizers.models.WordPiece({"[UNK]": 0, "Th": 1, "##e": 2}))
    words.normalizer, words.pre_tokenizer = (
        tokenizers.normalizers.Strip(),
        tokenizers.pre_tokenizers.WhitespaceSplit(),
    )
    kinds = byte_level(270), trained(pieces, 130, ["<unk>", "<|end|>"]), unigram, words
    return [each.to_str().encode() for each in kinds]


def images():
    image, exif = PIL.Image.fromarray(photo(9, 12)), PIL.Image.Exif()
    exif[0x112] = 6
    kinds = [("PNG", "RGBA"), ("PNG", "P"), ("JPEG", "L"), ("JPEG", "CMYK"), ("JPEG", "RGB")]
    return [
        written(image.convert(mode).save, kind, exif=exif, progressive=mode == "RGB") for kind, mode in kinds
    ]


def forms():
    for kind, field in {
        "WAV": "stream",
        "FLAC": "language",
        "OGG": "response_format",
        "MP3": "model",
    }.items():
        sound = written(soundfile.write, babble(1)[:2400], 8000, format=kind)
        parts = [
            f'\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n'.encode() for name in (field, "file")
        ]
        yield (
            b"multipart/form-data; boundary=b\n=====--b"
            + parts[0]
            + b"srt\r\n--b"
            + parts[1]
            + sound
            + b"\r\n--b--"
        )


def media_requests():
    picture = {
        "type": "image_url",
        "image_url": {"url": "data:;base64," + base64.b64encode(images()[0]).decode()},
    }
    embedding = {
        "input": ["a", "Größe"],
        "dimensions": 3,
        "encoding_format": "base64",
        "prompt_name": "query",
    }
    chat = {
        "messages": [{"role": "user", "content": [picture, {"type": "text", "text": "a"}]}],
        "num_beams": 2,
    }
    return [json.dumps(each).encode() for each in (embedding, chat)]


def shaders():
    sized = shader_ops.on_buffers(
        "y[0] = x[1] * k;",
        "layout(local_size_x_id = 1) in;",
        "vec4",
        "layout(constant_id = 0) const float k = 2;",
    )
    payload = (
        rushlight._model.open_program(RELEASED / "version_1/vulkan.pte", None)
        .signature("")
        .partitions[0]
        .payload
    )
    return [*map(shader_ops.spirv_of, [shader_ops.SCALE_ADD, shader_ops.RGBA_BIAS, sized]), payload]


def gpu_partitions():
    model = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.Linear(4, 3), torch.nn.Softmax(1))
    for shapes in (None, [{0: torch.export.Dim("length")}]):
        options = {"dynamic_shapes": shapes, "target": "vulkan", "intermediates": True}
        yield rushlight.compile(model, (torch.arange(3),), **options).partitions[0].payload


def templates():
    """In the form that `fuzz_template` takes."""
    messages = json.dumps(CONVERSATIONS[-1][0])
    for name in ("gemma4", "gptoss", "lfm2_2_5", "llama3_1", "qwen3", "qwen3_coder"):
        tokenizer, _, stored = real_template(name)
        reply = tokenizer.apply_chat_template(CONVERSATIONS[-2][0][:2], tokenize=False)[-300:]
        yield "\n=====".join([json.dumps(stored), messages, json.dumps([WEATHER]), reply]).encode()
    for source in SOURCES:
        parts = [{"tree": tree_of(source), "variables": VARIABLES}, [USER], []]
        yield "\n=====".join(map(json.dumps, parts)).encode()


def requests():
    call = {"id": "a", "function": {"name": "f", "arguments": '{"x": 1}'}}
    tool = {"type": "function", "function": {"name": "f", "parameters": {"properties": {"x": {"enum": [1]}}}}}
    messages = [
        USER,
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "content": [{"type": "text", "text": "b"}]},
    ]
    bodies = [
        {
            "prompt": [3, 4],
            "logprobs": 2,
            "stop": ["a"],
            "temperature": 0.5,
            "top_p": 0.5,
            "min_p": 0.1,
            "seed": 1,
        },
        {"messages": messages, "tools": [tool], "tool_choice": "required", "reasoning_effort": "none"},
        {"messages": [USER], "response_format": {"type": "json_object"}, "logprobs": True, "top_logprobs": 1},
    ]
    return [json.dumps(each).encode() for each in bodies]


def released(pattern):
    return [path.read_bytes() for path in sorted(RELEASED.glob(f"version_*/{pattern}"))]


SEEDS = {
    "plan": plans,
    "executorch": executorch_files,
    "pt2": unpacked_archives,
    "data": lambda: [b"\n=====".join(pair) for pair in with_data_files()],
    "arrays": arrays,
    "tokenizer": tokenizer_files,
    "spirv": shaders,
    "gpu": gpu_partitions,
    "template": templates,
    "schema": lambda: [json.dumps(random_schema(Random(seed))).encode() for seed in range(30)],
    "request": requests,
    "adapter": lambda: released("*.lora"),
    "chat": lambda: released("*.chat"),
    "task": lambda: [path.read_bytes() for path in sorted(FROZEN.glob("*.pte"))],
    "image": images,
    "form": forms,
    "media_request": media_requests,
    # Its one rule turns the byte 1 into "a".
    "charsmap": lambda: [struct.pack("<5I", 16, 0, 3 << 10 | 0x101, 1 << 31, 0) + b"a\0"],
}
