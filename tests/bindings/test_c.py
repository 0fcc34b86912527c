"""The C library, on this machine and under Wine."""

import subprocess
from pathlib import Path

import pytest
from bindings.files import check_faults
from ports import BUILD, wine


@pytest.fixture(params=["linux", "windows"])
def driver(request):
    if request.param == "linux":
        return [BUILD / "develop/bin/c_driver"]
    return [*wine(), BUILD / "windows/bin/c_driver.exe"]


def driven(driver, task, files):
    printed = subprocess.check_output([*driver, task], cwd=files.folder, timeout=120).decode()
    return printed.replace("\r\n", "\n").removesuffix("\n").split("\n")


def test_the_files_give_their_results(driver, files):
    files.check_results(driven(driver, "results", files))


def test_files_for_a_gpu(files_for_gpu):
    files_for_gpu.check_results(driven([BUILD / "develop/bin/c_driver"], "results", files_for_gpu))


def test_replies_are_those_of_python(driver, files):
    files.check_replies(driven(driver, "replies", files))
    assert (files.folder / "Ελληνικά").exists() and not list(files.folder.glob(".*"))
    (files.folder / "Ελληνικά").unlink()


def test_a_fault_has_our_message(driver, files):
    wanted = [
        ("FORMAT", "cannot load cut.pte"),
        ("FAILURE", "不在.pte: No such file"),
        ("FAILURE", "Is a directory"),
        ("FAILURE", "descriptor 99: Bad file descriptor"),
        ("INPUT", "int64"),
        ("INPUT", "2"),
    ]
    check_faults(driven(driver, "faults", files), wanted)


@pytest.mark.parametrize("loads", [2000, pytest.param(10_000, marks=pytest.mark.sweep)])
def test_loads_leak_nothing(driver, files, loads):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([*driver, "leaks"], cwd=files.folder, **pipes) as process:

        def held_after(count):
            print(count, file=process.stdin)
            assert process.stdout.readline() == "done\n"
            facts = Path(f"/proc/{process.pid}")
            return int((facts / "statm").read_text().split()[1]), len(list((facts / "fd").iterdir()))

        (pages, descriptors), after = held_after(500), held_after(loads)
    assert pages > 500 and after[0] <= pages + 32 and after[1] == descriptors
