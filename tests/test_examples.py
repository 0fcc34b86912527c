"""Each example runs, and what it computes equals PyTorch. Those with real weights download them."""

import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import rushlight
import skimage.data
import torch
from checks import Function, assert_matches, steps_of
from zoo.models import MODELS

from tools.list_operators import document

ROOT = Path(__file__).parents[1]


def run(name):
    return SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / f"{name}.py")))


def test_classify_image(capsys, tmp_path):
    example = run("classify_image")
    assert "cat" in capsys.readouterr().out
    assert_matches(example.logits, example.model(example.image))

    rushlight.compile(example.model, (example.image,)).save(tmp_path / "model.pte")
    np.save(tmp_path / "image.npy", example.image)
    for threads in "12":
        line = f"rushlight run model.pte image.npy -o out.npy --threads {threads}"
        subprocess.run(line.split(), cwd=tmp_path, check=True)
        assert np.load(tmp_path / "out.npy").tobytes() == example.logits.numpy().tobytes()


@pytest.mark.sweep
def test_detect_objects(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = run("detect_objects")
    assert "cup" in capsys.readouterr().out and (tmp_path / "objects.png").exists()
    corner = example.pixels[..., :333, :290]
    with torch.no_grad():
        assert_matches(example.net(corner), example.model(corner))


@pytest.mark.sweep
def test_searching_a_folder(tmp_path, capsys, monkeypatch):
    (tmp_path / "birds.txt").write_text("Owls hunt at night.")
    (tmp_path / "food.MD").write_bytes(b"# Food\r\n\r\nKnead the dough, and put it in a hot oven.")
    monkeypatch.setattr(sys, "argv", ["search_folder", str(tmp_path), "How do I bake bread?"])
    run("search_folder")
    assert re.match(r"food.MD .*\nKnead", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        pytest.param("rank_passages", r".* About 3\.7", marks=pytest.mark.sweep),
        pytest.param("find_names", "PER Marie Curie\nLOC Warsaw\n... Sorbonne", marks=pytest.mark.sweep),
        pytest.param("translate", "Das Haus ist schön", marks=pytest.mark.sweep),
        pytest.param("label_image", ".* cat", marks=pytest.mark.sweep),
        pytest.param("ask_about_image", ".* cat", marks=pytest.mark.sweep),
    ],
)
def test_tasks(name, start, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, str(Path(skimage.data.__file__).with_name("chelsea.png"))])
    run(name)
    assert re.match(start, capsys.readouterr().out)


@pytest.mark.sweep
def test_chat():
    example = run("chat")
    assert example.megabytes <= 112
    assert "Paris" in example.chat.turns[0][1] and "Seine" in example.chat.turns[1][1]
    assert example.reply.end == "stop_token"


@pytest.mark.sweep
def test_transcribe_speech(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path), monkeypatch.setattr(sys, "argv", ["", "talk.wav"])
    sentence = "Hello, this is a test of speech recognition."
    subprocess.run(["espeak-ng", "-w", "talk.wav", "-v", "en-us", "-s", "140", sentence], check=True)
    run("transcribe_speech")
    from_cpp = subprocess.check_output(
        [ROOT / "build/develop/bin/transcribe_from_cpp", "speech.pte", "talk.wav"], text=True
    )
    assert all(
        "speech recognition" in each
        for each in (capsys.readouterr().out, Path("subtitles.srt").read_text(), from_cpp)
    )


def test_custom_operator(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = run("custom_operator")
    expected = example.snake(example.x) + 1
    assert_matches(example.decomposed(example.x), expected)
    printed = subprocess.check_output([ROOT / "build" / "develop" / "bin" / "native_kernel", "snake.pte"])
    assert_matches(torch.tensor([float(line) for line in printed.split()]), expected)


@pytest.mark.sweep
def test_train_quantized():
    percent = run("train_quantized").accuracies
    assert percent["float"] > 85
    assert percent["int8"] >= percent["float"] - 0.5
    lost = percent["float"] - percent["a8w4"]
    assert lost > 0
    assert percent["a8w4, trained"] > percent["a8w4"] + lost / 2


def test_standalone_tosa(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = run("standalone_tosa")
    assert steps_of(example.program) == {}
    assert example.status == example.tosa_reference_model.GraphStatus.TOSA_VALID
    assert (tmp_path / "three_heads.tosa").read_bytes() == example.partition.payload
    assert [output.shape for output in example.outputs] == [(1, channels, 28, 28) for channels in (1, 2, 3)]
    for got, want in zip(example.outputs, example.model(example.images[0]), strict=True):
        assert_matches(got, want, 0.05)


def test_own_backend(tmp_path):
    module, x = Function(lambda x: (x * x + x).sin() * x + x.cos() * x), torch.arange(6.0)
    torch.export.save(torch.export.export(module, (x,)), tmp_path / "model.pt2")
    program = ROOT / "build" / "develop" / "bin" / "own_backend"
    result = subprocess.run([program, tmp_path / "model.pt2"], capture_output=True, text=True, check=True)
    assert_matches(torch.tensor([float(line) for line in result.stdout.split()]), module(x))
    assert result.stderr.count("on my device") == 2
    assert result.stderr.count("because the device only adds and multiplies") == 2


def in_executorch_app(program, folder, *methods, data=None):
    program.save(folder / "model.pte", data=data)
    app = ROOT / "build" / "develop" / "bin" / "executorch_app"
    printed = subprocess.check_output(
        [app, folder / "model.pte", *([data] if data else []), *methods], text=True
    )
    return [torch.tensor([float(word) for word in line.split()]) for line in printed.splitlines()]


def test_executorch_app_runs_mobilenet(tmp_path):
    module, (image,) = MODELS["mobilenet_v2"]()
    image = torch.arange(float(image.numel())).sin().reshape(image.shape)
    printed = in_executorch_app(rushlight.compile(module, (image,)), tmp_path, "forward")
    assert_matches(printed, [module(image)[0]])


@pytest.mark.parametrize("is_apart", [False, True])
def test_executorch_app_shares_state_between_methods(tmp_path, is_apart):
    x, total = torch.arange(4.0).sin(), torch.randn(4)
    add = Function(lambda m, x: m.total.add_(x) + 0, total=total)
    scale = Function(lambda m, x: m.total * x, total=total)
    program = rushlight.compile({"add": rushlight.Method(add, (x,)), "scale": rushlight.Method(scale, (x,))})
    data = tmp_path / "weights.ptd" if is_apart else None
    printed = in_executorch_app(program, tmp_path, "add", "scale", "add", "scale", data=data)
    assert_matches(printed, [add(x), scale(x), add(x), scale(x)])


def test_executorch_app_cannot_feed_back_a_result_that_grows(tmp_path):
    module, x = Function(lambda x: torch.cat([x, x]) + 1), torch.ones(64)
    shapes = (({0: torch.export.Dim("length", max=1000)},),)
    rushlight.compile(module, (x,), dynamic_shapes=shapes).save(tmp_path / "model.pte")
    app = ROOT / "build" / "develop" / "bin" / "feeding_app"
    fed_back, copied = subprocess.check_output([app, tmp_path / "model.pte"], text=True).split()
    assert fed_back == "refused" and float(copied) == module(module(x))[0]


def test_user_pass():
    example = run("user_pass")
    hidden = example.model[0](example.x)
    assert_matches(example.net(example.x), example.model[2:](hidden * (1.702 * hidden).sigmoid()), 1e-5)


def test_the_list_of_operators_is_current():
    assert (ROOT / "docs" / "operators.md").read_text() == document(), "run `make operators`"


def test_custom_shaders(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("custom_shaders")
    errors = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(errors) == 4 and max(errors) <= 1e-6
