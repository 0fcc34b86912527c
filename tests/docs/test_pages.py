"""Each page's code blocks run, in order and in one folder, and its links lead somewhere.

A comment before a block says that it is `slow`, and so only for the sweep, or is `the tests themselves`,
or runs `until it is stopped`. A block that is for a machine `with only a compiler` has a test of its own,
and one that needs a phone's or Apple's tools is `never built`.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rushlight
import torch
from checks import Function
from ports import NODE, install_package
from tiny_models import scripted_program
from tiny_tasks import FROZEN, babble, photo
from torch import nn

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(?:<!-- ([^\n]*) -->\n)?```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)

ELSEWHERE = "with only a compiler", "never built"

# The device is this machine.
TOOLS = {
    "ssh": 'shift 2; exec sh -c "$*"',
    "adb": 'case $3 in push | pull) cp "$4" "$5" ;; shell) sh -c "$4" ;; esac',
}
PROJECT = """cmake_minimum_required(VERSION 3.25)
project(app C CXX)
add_executable(app {root}/examples/executorch_app.cpp)
add_executable(firmware {root}/examples/run_from_c.c)
"""


def what_readers_have(folder):
    """The names and files that the pages take for granted."""
    layers = nn.Sequential(nn.Linear(8, 16), nn.GELU())
    model, x = Function(lambda m, x: m.head(m.body(x)), body=layers, head=nn.Linear(16, 4)), torch.randn(2, 8)
    torch.export.save(torch.export.export(model, (x,)), folder / "model.pt2")
    rushlight.compile(folder / "model.pt2").save(folder / "model.pte")
    np.save(folder / "x.npy", x), np.savez(folder / "samples.npz", x), x.numpy().tofile(folder / "input.bin")
    for name, script in TOOLS.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n"), (folder / name).chmod(0o755)
    tokens = torch.tensor([[1, 2, 3]])
    names = {"rushlight": rushlight, "torch": torch, "nn": nn, "model": model, "samples": [(x,)]}
    names |= {"decoder": nn.Embedding(9, 4).eval(), "tokens": tokens, "token": tokens[:, :1]}
    return names | dict.fromkeys(["x", "x1", "x2", "x3"], x)


def for_shaders(folder, text):
    from shader_ops import payload_of

    @torch.library.custom_op("my::scale", mutates_args=())
    def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
        return x * factor

    scale.register_fake(lambda x, factor: torch.empty_like(x))
    source = re.search('source = """(.*?)"""', text, re.DOTALL)[1]
    return {"model": Function(lambda x: scale(x, 2.0)), "payload": json.dumps(payload_of(source, [1, 1, 1]))}


def for_executorch(folder, text):
    from their_files import lowered

    (folder / "old.pte").write_bytes(lowered(torch.export.load(folder / "model.pt2")).buffer)


def for_devices(folder, text):
    # Copies, since CMake installs a linked folder as a link, and then writes through it.
    for name in ("CMakeLists.txt", "CMakePresets.json", "cmake", "examples", "include", "src"):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)


def for_debugging(folder, text):
    import timm
    import transformers
    from photos import views_of

    model, like = (
        transformers.AutoModel.from_pretrained("facebook/dinov2-small").eval(),
        timm.create_model("resnet18"),
    )
    for name, photos in {"samples": ["astronaut", "coffee"], "unseen": ["chelsea", "rocket"]}.items():
        np.save(folder / name, torch.cat([x for (x,) in views_of(photos, like)]))
    torch.export.save(torch.export.export(model, (torch.randn(1, 3, 224, 224),)), folder / "dino.pt2")


def for_language_models(folder, text):
    import peft
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(re.search(r'compile\("(.*?)"', text)[1])
    peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear")).save_pretrained(
        folder / "legal-lora", save_embedding_layers=False
    )


def for_chats(folder, text):
    call = '{"name": "weather", "arguments": {"city": "Oslo"}}'
    scripted_program(folder, "<think>", "Hm.", "</think>", "Wait.", "<call>", call, "</call>").save(
        folder / "chat.pte"
    )


def for_tasks(folder, text):
    import PIL.Image
    import soundfile

    files = {"speech": "speech_decoder", "search": "embedder", "labels": "image_classifier"}
    files |= {"names": "token_classifier", "translate": "translator", "vision": "vision_language"}
    for name, kind in files.items():
        shutil.copy(FROZEN / f"{kind}.pte", folder / f"{name}.pte")
    soundfile.write(folder / "talk.mp3", babble(2), 16_000)
    PIL.Image.fromarray(photo(30, 40)).save(folder / "photo.jpg")


def in_shell(code, folder):
    settings = os.environ | {"RUSHLIGHT_TOOLS": f"{folder}:{ROOT}/build/develop/bin", "TMPDIR": str(folder)}
    subprocess.run(["sh", "-ec", code], cwd=folder, env=settings, stdin=subprocess.DEVNULL, check=True)


def in_java(code, folder):
    (folder / "Example.java").write_text(code)
    build = ROOT / "build/develop/bindings/jvm"
    in_shell(f"java -cp {build}/rushlight.jar -Djava.library.path={build} Example.java", folder)


def in_node(code, folder):
    install_package(folder)
    (folder / "example.js").write_text(code)
    in_shell(f"{NODE} example.js", folder)


def in_c(code, folder):
    (folder / "app.c").write_text(code)
    library = ROOT / "build/develop/src"
    in_shell(
        f"cc app.c -I{ROOT}/include -L{library} -lrushlight && LD_LIBRARY_PATH={library} ./a.out", folder
    )


def configure(code, folder):
    (folder / "project").mkdir()
    (folder / "project/rushlight").symlink_to(ROOT)
    (folder / "project/model.pte").symlink_to(folder / "model.pte")
    (folder / "project/CMakeLists.txt").write_text(PROJECT.format(root=ROOT) + code)
    (executorch,) = Path(sys.prefix).glob("lib/*/site-packages/executorch/share/cmake")
    in_shell(
        f"cmake -GNinja -S project -B project/out -Dexecutorch_DIR={executorch} -DRUSHLIGHT_COMPILER=OFF",
        folder,
    )


def runs():
    for page in PAGES:
        marks = {mark for mark, _, _ in BLOCK.findall(page.read_text())}
        if "" in marks:
            yield pytest.param(page, "", id=page.stem, marks=[pytest.mark.qnn] * (page.stem == "qualcomm"))
        if "slow" in marks:
            yield pytest.param(page, "slow", id=f"{page.stem}-slow", marks=pytest.mark.sweep)


@pytest.mark.parametrize(("page", "wanted"), list(runs()))
def test_its_code_runs(page, wanted, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    names, text = what_readers_have(tmp_path), page.read_text()
    extras = {"shaders": for_shaders, "from-executorch": for_executorch, "devicesslow": for_devices}
    extras |= {"language-modelsslow": for_language_models, "generating": for_chats, "serving": for_chats}
    extras |= {"devices": for_chats, "tasks": for_tasks, "tasksslow": for_tasks}
    if prepare := (extras | {"debuggingslow": for_debugging}).get(page.stem + wanted):
        names |= prepare(tmp_path, text) or {}
    languages = {
        "python": lambda code: exec(code, names),
        "sh": lambda code: in_shell(code, tmp_path),
        "console": lambda code: in_shell("\n".join(re.findall(r"^\$ (.*)", code, re.MULTILINE)), tmp_path),
        "cmake": lambda code: configure(code, tmp_path),
        "java": lambda code: in_java(code, tmp_path),
        "js": lambda code: in_node(code, tmp_path),
        "c": lambda code: in_c(code, tmp_path),
        "json": json.loads,
        "text": str,
    }
    for mark, language, code in BLOCK.findall(text):
        assert mark in ("", "slow", "the tests themselves", "until it is stopped", *ELSEWHERE)
        if mark == "until it is stopped":
            server = subprocess.Popen(code.split(), stdout=subprocess.PIPE)
            request.addfinalizer(server.communicate), request.addfinalizer(server.kill)
            assert server.stdout.readline()
        if mark == wanted:
            languages[language](code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_its_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings], (
            path,
            anchor,
        )
