"""The whole command, as `make ports` builds it for Windows, under Wine."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import rushlight
import torch
import torchvision
from checks import assert_matches, decibels
from ports import BUILD, ROOT, wine
from torch import nn

from bench.weights import image_model, images

pytestmark = pytest.mark.sweep
COMMAND = BUILD / "windows/bin/rushlight.exe"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "模型 🎈").mkdir()
    shutil.copy(ROOT / "tests/compatibility/version_1/hybrid.pte", tmp_path / "模型 🎈/чат.pte")
    return tmp_path / "模型 🎈"


def command(folder, *words, status=0, **options):
    result = subprocess.run(
        [*wine(), COMMAND, *words], cwd=folder, capture_output=True, timeout=120, **options
    )
    assert result.returncode == status, result.stderr
    return (result.stderr if status else result.stdout).decode()


def encoder():
    return nn.TransformerEncoderLayer(64, 2, 4096, batch_first=True).eval(), (torch.randn(1, 19, 64),)


@pytest.mark.parametrize("make", [lambda: image_model(torchvision.models.squeezenet1_1(), 64), encoder])
def test_it_compiles_runs_and_explains(make, folder):
    module, (x,) = make()
    torch.export.save(torch.export.export(module, (x,)), folder / "δ.pt2")
    np.save(folder / "χ.npy", x)
    for _ in range(2):
        command(folder, "compile", "δ.pt2", "-o", "ü.pte", "--save-data", "ü.ptd")
    command(folder, "run", "ü.pte", "χ.npy", "--data", "ü.ptd", "-o", "ψ.npy")
    assert_matches(torch.from_numpy(np.load(folder / "ψ.npy")), module(x).detach())
    assert_matches(rushlight.load(folder / "ü.pte", data=folder / "ü.ptd")(x), module(x).detach())
    assert json.loads(command(folder, "inspect", "ü.pte", "--data", "ü.ptd", "--json"))["methods"]
    command(folder, "profile", "δ.pt2", "χ.npy", "--seconds", "0.1", "--html", "报告.html")
    command(folder, "compare", "ü.pte", "δ.pt2", "χ.npy", "--data", "ü.ptd")
    assert "also an input" in command(folder, "compile", "δ.pt2", "-o", "..\\模型 🎈\\Δ.PT2", status=1)
    assert {path.name for path in folder.iterdir()} == {
        "чат.pte",
        "δ.pt2",
        "χ.npy",
        "ü.pte",
        "ü.ptd",
        "ψ.npy",
        "报告.html",
    }


def test_it_quantizes(folder):
    module, (x,) = image_model(nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Conv2d(16, 8, 3)), 20)
    torch.export.save(torch.export.export(module, (x,)), folder / "a.pt2")
    np.save(folder / "samples.npy", torch.cat([images(20) for _ in range(4)])), np.save(folder / "x.npy", x)
    command(folder, "compile", "a.pt2", "--quantize", "int8", "--calibration", "samples.npy")
    command(folder, "run", "a.pte", "x.npy", "-o", "y.npy")
    np.testing.assert_array_equal(np.load(folder / "y.npy"), rushlight.load(folder / "a.pte")(x))
    assert decibels(np.load(folder / "y.npy"), module(x).detach()) > 25


def test_chats_take_turns_on_one_file(folder):
    options = ["--max-tokens", "5", "--temperature", "0"]
    wanted = rushlight.llm.load(folder / "чат.pte").generate('é "🎈" \\', max_tokens=5, temperature=0)
    assert command(folder, "generate", "чат.pte", 'é "🎈" \\', *options) == f"{wanted}\n"
    with ThreadPoolExecutor() as pool:
        list(
            pool.map(
                lambda text: command(folder, "generate", "чат.pte", text, "--chat", "ç.chat", *options), "abc"
            )
        )
    command(folder, "generate", "чат.pte", "--chat", "ç.chat", *options, input="dé\r\n".encode())
    chat = rushlight.llm.load(folder / "чат.pte").chat()
    chat.restore(folder / "ç.chat")
    assert sorted(message for message, _ in chat.turns) == ["a", "b", "c", "dé"]


def test_it_serves(folder):
    line = [*wine(), COMMAND, "serve", "чат.pte", "--port", "0"]
    with subprocess.Popen(line, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
        try:
            client = openai.OpenAI(base_url=server.stdout.readline().split()[-1], api_key="none")
            chunks = client.completions.create(
                model="чат", prompt="a", max_tokens=5, temperature=0, stream=True
            )
            got = "".join(chunk.choices[0].text for chunk in chunks if chunk.choices)
        finally:
            server.kill()
    assert got == str(rushlight.llm.load(folder / "чат.pte").complete("a", max_tokens=5, temperature=0))


def test_a_child_gets_its_arguments_as_they_are(folder):
    (folder / "echo.c").write_text(r"""#include <stdio.h>
    int wmain(int count, wchar_t** words) {
      for (int i = 3; i < count; ++i) {
        for (wchar_t* letter = words[i]; *letter; ++letter) printf("%04x", *letter);
        puts("");
      }
      return 0;
    }""")
    subprocess.run(
        [BUILD / "windows/zig/cc", "-O2", "-municode", "echo.c", "-o", "python.exe"], cwd=folder, check=True
    )
    words = ["some/model", "-o", 'a "b" \\"c\\\\ & %PATH% 模\\']
    line = [*wine(), shutil.copy(COMMAND, folder), "compile", *words]
    got = subprocess.check_output(line, text=True).split()
    assert [bytes.fromhex(word).decode("utf-16-be") for word in got] == words
