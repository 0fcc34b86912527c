"""The library for Java and Kotlin, on this machine's JVM."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import rushlight
import torch
from checks import Function, compiled, decibels
from their_files import flat
from tiny_models import bigram_program, byte_level, tokens_of

HERE = Path(__file__).parent
BUILD = HERE.parents[1] / "build/develop/bindings/jvm"
RELEASED = HERE.parent / "compatibility/version_1"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, x = tmp_path_factory.mktemp("jvm"), torch.ones(1)
    options = ["-Xlint:all", "-Werror", "-encoding", "UTF-8", "-cp", BUILD / "rushlight.jar", "-d", folder]
    subprocess.run(["javac", *options, HERE / "Driver.java"], check=True)
    compiled(Function(lambda m, x: m.total.add_(x) + 0, total=torch.zeros(1)), x).save(folder / "counter.pte")
    loop = Function(lambda x: torch.while_loop(lambda x: x.sum() > 0, lambda x: (x + 1,), (x,))[0])
    rushlight.compile(loop, (-x,), verify=False).save(folder / "loop.pte")
    bigram_program(folder, byte_level(), context=2**30).save(folder / "endless.pte")
    shutil.copy(RELEASED / "hybrid.pte", folder / "chät.pte")
    (folder / "cut.pte").write_bytes((RELEASED / "cnn.pte").read_bytes()[:999])
    return folder


def driven(task, folder, *options):
    line = [
        "java",
        "-Xcheck:jni",
        "--add-opens=java.base/java.io=ALL-UNNAMED",
        f"-Djava.library.path={BUILD}",
    ]
    line += [*options, "-cp", f"{BUILD}/rushlight.jar:{folder}", "Driver", task, folder]
    printed = subprocess.check_output(line, env=os.environ | {"LC_ALL": "C.UTF-8"}, timeout=120).decode()
    return printed.removesuffix("\n").split("\n")


def test_the_released_files_give_their_results(folder):
    cases, wanted = [], []
    for path in sorted(RELEASED.glob("*.pte")):
        data = list(RELEASED.glob(f"{path.stem}.ptd"))
        if rushlight.inspect(path, data=data)["methods"][0]["partitions"]:
            continue
        for each in (path, *data):
            shutil.copy(each, folder)
        arrays = np.load(path.with_suffix(".npz"))
        inputs, outputs = (
            [arrays[name] for name in arrays if name.startswith(kind)] for kind in ("in", "out")
        )
        for number, x in enumerate(inputs):
            x.tofile(folder / f"{path.stem}{number}")
        cases.append(";".join([path.stem, *(" ".join(map(str, x.shape)) for x in inputs)]))
        wanted += zip(
            outputs, flat(rushlight.load(path, data=data)(*inputs)), arrays["least_db"], strict=True
        )
    (folder / "cases.txt").write_text("\n".join(cases))
    for line, (eager, own, least) in zip(driven("results", folder), wanted, strict=True):
        dtype, shape, content = line.split(";")
        got = np.frombuffer(bytes.fromhex(content), dtype.lower()).reshape(json.loads(shape))
        np.testing.assert_array_equal(got, own, strict=True)
        assert decibels(got.copy(), eager) >= least


def test_replies_are_those_of_python(folder):
    model, settings = rushlight.llm.load(folder / "chät.pte"), {"max_tokens": 9, "temperature": 1, "seed": 3}
    tokens, chat = model.encode("a🎈\0"), model.chat("Größe 🎈")
    starts = [model.generate, model.generate, model.complete, model.complete, chat.send]
    first, *lines, last = driven("replies", folder)
    assert first == f"{tokens} true {model.context}"
    for line, start, prompt in zip(lines, starts, ["🎈", "🎈", "🎈", tokens, "🎈"], strict=True):
        reply, (is_whole, end, got) = start(prompt, **settings), line.split(" ", 2)
        assert (json.loads(got)["tokens"], json.loads(got)["message"]) == (tokens_of(reply), reply.message)
        assert (is_whole, end) == ("true", reply.end.upper())
    assert json.loads(last) == {"system": chat.system, "turns": [list(chat.turns[0])], "dropped": 0}


def test_a_fault_is_an_exception_with_our_message(folder):
    wanted = [
        ("FORMAT", "cannot load"),
        ("FAILURE", "No such file"),
        ("INPUT", "int64"),
        ("INPUT", "2"),
        ("INPUT", "got 2 inputs"),
        ("INPUT", "no method 'backward'"),
        ("INPUT", "takes 12 bytes, and the buffer has 4"),
        ("INPUT", "no buffer can have"),
        ("INPUT", "must be direct"),
        ("INPUT", "no setting 'stops'"),
        ("INPUT", "the character 0"),
        ("INPUT", "half a surrogate pair"),
        ("INPUT", "is NULL"),
        ("2.0 1.0", ""),
        ("it is closed", ""),
    ]
    for line, (start, part) in zip(driven("faults", folder), wanted, strict=True):
        assert line.startswith(start) and part in line


def test_closing_ends_work_in_progress(folder):
    run, *replies = driven("closing", folder)
    assert "cancelled" in run or "closed" in run
    assert replies[0::2] == ["no failure", "CANCELLED"] and replies[1] in ("it is closed", "no failure")


def test_ten_thousand_loads_leak_nothing(folder):
    """The JVM's heap is fixed, and the rest wavers by half a megabyte. 100 bytes for each load would show."""
    before, after = map(
        int, driven("leaks", folder, "-Xint", "-Xms32m", "-Xmx32m", "-XX:+AlwaysPreTouch", "-XX:+UseSerialGC")
    )
    assert (after - before) * os.sysconf("SC_PAGESIZE") < 1_000_000
