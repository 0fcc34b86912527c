"""Each binding does the same with the same tasks as Python does."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import rushlight
from ports import BUILD, NODE, install_package, wine
from tiny_models import tokens_of
from tiny_tasks import FROZEN, babble

HERE = Path(__file__).parent
TEXTS = ["Größe 🎈 of the list", "A name is bound."]
PIXELS = np.random.default_rng(0).integers(0, 256, (30, 40, 4), np.uint8)


def command_for(binding, folder):
    if binding == "java":
        build = BUILD / "develop/bindings/jvm"
        options = ["-Xcheck:jni", "-XX:+AllowUserSignalHandlers", f"-Djava.library.path={build}"]
        return ["java", *options, "-cp", build / "rushlight.jar", HERE / "TaskDriver.java"]
    if binding == "javascript":
        install_package(folder)
        return [NODE, shutil.copy(HERE / "task_driver.js", folder)]
    return (
        [BUILD / "develop/bin/c_task_driver"]
        if binding == "c"
        else [*wine(), BUILD / "windows/bin/c_task_driver.exe"]
    )


@pytest.mark.parametrize("binding", ["c", "windows", "java", "javascript"])
def test_results_are_those_of_python(binding, tmp_path):
    def load(name):
        return rushlight.tasks.load(tmp_path / f"{name}.pte")

    shutil.copytree(FROZEN, tmp_path, dirs_exist_ok=True)
    PIXELS.tofile(tmp_path / "pixels"), babble(2).tofile(tmp_path / "samples")
    settings = os.environ | {"LC_ALL": "C.UTF-8"}
    printed = subprocess.check_output(command_for(binding, tmp_path), cwd=tmp_path, env=settings, timeout=120)
    rows, scores, (entities,), labels, segment, reply, refusal = map(json.loads, printed.splitlines())

    np.testing.assert_allclose(
        np.ravel(rows), load("embedder").embed(TEXTS, prompt="query").ravel(), atol=1e-5
    )
    ranked = sorted(load("embedder").rank("name", TEXTS), key=lambda each: each.position)
    assert scores == pytest.approx([each.score for each in ranked], abs=1e-5)
    wanted = [(each.label, each.text) for each in load("token_classifier").classify(TEXTS[0])]
    assert wanted and [(each["label"], each["text"]) for each in entities] == wanted
    assert {each["label"]: each["score"] for each in labels} == pytest.approx(
        dict(load("image_classifier").classify(PIXELS)), abs=1e-5
    )
    assert segment == pytest.approx([*load("ctc").transcribe(babble(2)).segments[0], 1], abs=1e-5)
    assert reply["tokens"] == tokens_of(load("vision_language").generate("What?", PIXELS, max_tokens=6))
    assert refusal == [True, "this model cannot embed; it can generate"]


def test_the_library_without_tasks_needs_no_codecs():
    def needs(name):
        return subprocess.check_output(["ldd", BUILD / "develop/src" / name], text=True)

    assert "sndfile" in needs("librushlight-tasks.so") and "sndfile" not in needs("librushlight.so")
