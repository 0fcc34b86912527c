"""The library for Java and Kotlin, on this machine's JVM."""

import os
import subprocess
from pathlib import Path

import pytest
import rushlight
from bindings.files import CHAT, check_faults

HERE = Path(__file__).parent
BUILD = HERE.parents[1] / "build/develop/bindings/jvm"


@pytest.fixture(scope="module")
def folder(files):
    options = ["-Xlint:all", "-Werror", "-encoding", "UTF-8", "-cp", BUILD / "rushlight.jar"]
    subprocess.run(["javac", *options, "-d", files.folder, HERE / "Driver.java"], check=True)
    return files.folder


def driven(task, folder, *options, data=None):
    line = [
        "java",
        "-Xcheck:jni",
        "-XX:+AllowUserSignalHandlers",
        "--add-opens=java.base/java.io=ALL-UNNAMED",
        f"-Djava.library.path={BUILD}",
    ]
    line += [*options, "-cp", f"{BUILD}/rushlight.jar:{folder}", "Driver", task, data or folder]
    printed = subprocess.check_output(line, env=os.environ | {"LC_ALL": "C.UTF-8"}, timeout=120).decode()
    return printed.removesuffix("\n").split("\n")


def test_the_files_give_their_results(files, folder):
    files.check_results(driven("results", folder))


def test_files_for_a_gpu(files_for_gpu, folder):
    files_for_gpu.check_results(driven("results", folder, data=files_for_gpu.folder))


def test_replies_are_those_of_python(files, folder):
    model = rushlight.llm.load(folder / CHAT)
    tokens = model.encode("a🎈\0")
    first, *lines, last = driven("replies", folder)
    assert first == f"{tokens} true {model.context}"
    whole, ends, replies = zip(*(line.split(" ", 2) for line in lines), strict=True)
    assert set(whole) == {"true"} and all(
        end.lower() in each for end, each in zip(ends, replies, strict=True)
    )
    files.check_replies([*replies, last])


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
    check_faults(driven("faults", folder), wanted)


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
