"""Files that are damaged before they are loaded, or changed afterwards."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
import zipfile

import numpy as np
import pytest
import rushlight
import torch
from checks import assert_matches, compiled
from torch import nn, randn

SMALL, LARGE = 16, 1024


def layer(width):
    return nn.Linear(width, width).eval()


def flipped(content, position):
    copy = bytearray(content)
    copy[position] ^= 1 << position % 8
    return copy


def overwrite(path, position, content):
    with open(path, "r+b") as file:
        file.seek(position, os.SEEK_END if position < 0 else os.SEEK_SET)
        file.write(content)


def test_no_flipped_bit_changes_a_result():
    modules = {name: nn.Sequential(layer(3), nn.LeakyReLU(0.2)).eval() for name in ("get_a", "get_c")}
    x = randn(2, 3).numpy()
    program = rushlight.compile(
        {name: rushlight.Method(each, (torch.tensor(x),)) for name, each in modules.items()}
    )
    content, refused = bytes(program), 0
    wanted = {name: rushlight.load(program).method(name)(x) for name in modules}
    for position in range(len(content)):
        try:
            net = rushlight.load(flipped(content, position), threads=1)
            assert all((net.method(name)(x) == wanted[name]).all() for name in modules), position
        except rushlight.Error:
            refused += 1
    assert refused > len(content) / 2


def test_damage_anywhere_in_many_weights_is_refused():
    """So many are verified in blocks, by several threads."""
    content, block = bytes(compiled(layer(1601), randn(1, 1601))), 1 << 20
    rushlight.load(content)
    start = int.from_bytes(content[24:32], "little")
    first, second = (content[start + i * block :][:block] for i in range(2))
    swapped = content[:start] + second + first + content[start + 2 * block :]
    places = [start, *range(start + block - 1, len(content), 9 * block // 8), len(content) - 1]
    for damaged in (swapped, *(flipped(content, place) for place in places)):
        with pytest.raises(rushlight.FormatError, match="weights are damaged"):
            rushlight.load(damaged)


def test_damage_to_either_of_two_files_is_refused(tmp_path):
    model, data = tmp_path / "model.pte", tmp_path / "weights.ptd"
    compiled(nn.Sequential(layer(SMALL), nn.Tanh()), randn(1, SMALL)).save(model, data=data)
    with pytest.raises(rushlight.FormatError, match="plan is damaged"):
        rushlight.load(model.read_bytes().replace(b"tanh", b"sinh"), data=data)
    overwrite(data, -100, bytes(8))
    with pytest.raises(rushlight.FormatError, match=r"weights\.ptd: its weights are damaged"):
        rushlight.load(model, data=data)


def test_damaged_weights_of_an_exported_program_are_refused(tmp_path):
    module, path = layer(SMALL), tmp_path / "model.pt2"
    torch.export.save(torch.export.export(module, (randn(1, SMALL),)), path)
    overwrite(path, path.read_bytes().index(module.weight.detach().numpy().tobytes()), bytes(8))
    assert "weight" in zipfile.ZipFile(path).testzip()
    with pytest.raises(rushlight.FormatError, match="does not match its checksum"):
        rushlight.compile(path)


@pytest.fixture(scope="module")
def programs():
    """By width, a module's input, its result, its program, and another program of the same length."""

    def made(width):
        module, x = layer(width), randn(2, width)
        return x, module(x), compiled(module, x), compiled(layer(width), x)

    return {width: made(width) for width in (SMALL, LARGE)}


def copy_over(path, other):
    shutil.copyfile(other, path)


def empty(path, other):
    os.truncate(path, 0)


def patch(path, other):
    overwrite(path, -8192 if path.stat().st_size > 8192 else -512, bytes(256))


def copy_and_keep_the_times(path, other):
    before = path.stat()
    overwrite(path, 0, other.read_bytes())
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("change", [copy_over, empty, patch, copy_and_keep_the_times])
@pytest.mark.parametrize("is_apart", [False, True])
@pytest.mark.parametrize("width", [SMALL, LARGE])
def test_a_changed_file_leaves_calls_right_or_refused(programs, width, is_apart, change, tmp_path):
    x, wanted, *both = programs[width]
    for name, program in zip("ab", both, strict=True):
        program.save(tmp_path / f"{name}.pte", data=tmp_path / f"{name}.ptd" if is_apart else None)
    net = rushlight.load(tmp_path / "a.pte", data=tmp_path / "a.ptd" if is_apart else None)
    assert_matches(net(x), wanted)
    change(*(tmp_path / f"{name}.{'ptd' if is_apart else 'pte'}" for name in "ab"))
    if width == SMALL:
        return assert_matches(net(x), wanted)
    for use in (
        lambda: net(x),
        lambda: net(x),
        net.reset,
        lambda: net._program.save(tmp_path / "c", data=tmp_path / "d"),
    ):
        with pytest.raises(rushlight.Error, match=r"a\.pt. was overwritten"):
            use()
    if not is_apart:
        for use in (lambda: bytes(net._program), lambda: net._program.save(tmp_path / "c")):
            with pytest.raises(rushlight.Error, match="was overwritten"):
                use()
    assert {path.name[0] for path in tmp_path.iterdir()} == {"a", "b"}


def test_what_leaves_the_content_alone_stops_no_call(programs, tmp_path):
    x, wanted, program, other = programs[LARGE]
    program.save(path := tmp_path / "model.pte")
    net = rushlight.load(path)
    with open("/proc/self/maps") as maps:
        assert str(path) in maps.read()
    for change in [
        path.touch,
        lambda: (path.touch(), path.read_bytes()),
        lambda: os.utime(path, (1, 2)),
        lambda: path.chmod(0o400),
        lambda: os.link(path, tmp_path / "link"),
        lambda: other.save(path),
        (tmp_path / "link").unlink,
    ]:
        change()
        assert_matches(net(x), wanted)


def test_a_file_without_a_checksum_is_watched_by_its_times(tmp_path):
    module, x, path = layer(LARGE), randn(1, LARGE), tmp_path / "model.pte"
    compiled(module, x, checksum=False).save(path)
    net = rushlight.load(path)
    path.chmod(0o600)
    assert_matches(net(x), module(x))
    patch(path, None)
    with pytest.raises(rushlight.Error, match="was overwritten"):
        net(x)


def in_python(folder, code):
    line = [sys.executable, "-c", "import os, numpy as np, rushlight\n" + textwrap.dedent(code)]
    return subprocess.run(line, cwd=folder, capture_output=True, text=True, timeout=120)


def test_a_change_during_a_call_fails_that_call(tmp_path):
    """A signal's handler runs between two steps. The second change is undone before the call ends."""

    class Looping(nn.Linear):
        def forward(self, x, rounds):
            def body(i, y):
                return i + 1, nn.functional.linear(y, self.weight, self.bias).tanh()

            return torch.while_loop(lambda i, y: i < rounds, body, (torch.tensor(0), x))[1]

    compiled(Looping(LARGE, LARGE), randn(1, LARGE), torch.tensor(1)).save(tmp_path / "whole.pte")
    result = in_python(
        tmp_path,
        """
        import shutil, signal
        def empty():
            os.truncate("model.pte", 0)
        def patch():
            os.pwrite(os.open("model.pte", os.O_WRONLY), bytes(1 << 20), 0)
        def restore():
            os.pwrite(os.open("model.pte", os.O_WRONLY), open("whole.pte", "rb").read(), 0)
        for changes in ([empty], [patch, restore]):
            net = rushlight.load(shutil.copyfile("whole.pte", "model.pte"), threads=2, loop_budget=2**60)
            def go_on(*_):
                changes.pop(0)() if changes else net.cancel()
            signal.signal(signal.SIGALRM, go_on)
            signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
            try:
                net(np.ones((1, 1024), "float32"), np.array(2**50))
            except rushlight.Error as error:
                signal.setitimer(signal.ITIMER_REAL, 0)
                print("was overwritten" in str(error))
        """,
    )
    assert result.stdout == "True\nTrue\n", result


@pytest.mark.parametrize("has_handler", [False, True])
def test_the_bus_errors_of_others_stay_theirs(programs, has_handler, tmp_path):
    programs[LARGE][2].save(tmp_path / "model.pte")
    np.save(tmp_path / "theirs.npy", np.ones(9999))
    result = in_python(
        tmp_path,
        f"""
        import faulthandler, resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        faulthandler.enable() if {has_handler} else faulthandler.disable()
        net, theirs = rushlight.load("model.pte"), np.load("theirs.npy", mmap_mode="r")
        os.truncate("theirs.npy", 0)
        print(theirs.sum())
        """,
    )
    assert result.returncode == -signal.SIGBUS and ("Bus error" in result.stderr) == has_handler
