"""`--device`, against an sshd of our own on loopback, and against a stand-in for adb."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import rushlight
import torch

BUILD = Path(__file__).parents[2] / "build"

# It is a Cortex-A76 called "board", whose /data/local/tmp is TMPDIR.
ADB = """#!/bin/sh
[ "$1 $2" = "-s board" ] || { echo "adb: device '$2' not found" >&2; exit 1; }
case $3 in
  push | pull) cp "$4" "$5" ;;
  shell) sh -c "uname() { echo aarch64; }
                $(printf %s "$4" | sed 's,\\./runner,qemu-aarch64 -cpu cortex-a76 &,')" ;;
esac
"""
# It prints before and after each command, as some start-up files do.
LOGIN = """printf 'Welcome'; sh -c "$SSH_ORIGINAL_COMMAND"; code=$?; echo Goodbye; exit $code"""


def script(path, text):
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    (folder / "there").mkdir()
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"PidFile none\nStrictModes no\nPasswordAuthentication no\nSetEnv TMPDIR={folder}/there\n"
        f"ForceCommand {LOGIN}\n"
    )
    (folder / "known").write_text("board " + (folder / "host.pub").read_text())
    (folder / "ssh_config").write_text(
        f"HostName 127.0.0.1\nPort {port}\nUser {getpass.getuser()}\nIdentityFile {folder}/user\n"
        f"BatchMode yes\nHostKeyAlias board\nUserKnownHostsFile {folder}/known\n"
    )
    script(folder / "ssh", f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/ssh_config "$@"\n')
    script(folder / "adb", ADB.replace("case", f"export TMPDIR={folder}/there\ncase", 1))
    if os.getuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    with subprocess.Popen(["/usr/sbin/sshd", "-D", "-f", folder / "sshd_config"]) as server:
        for _ in range(100):
            if subprocess.run([folder / "ssh", "board", "true"], capture_output=True).returncode == 0:
                break
            time.sleep(0.1)
        yield folder
        server.terminate()


def command(tools, *words, runners=True):
    folders = [tools, *([BUILD / "aarch64/bin", BUILD / "develop/bin"] if runners else [])]
    environment = os.environ | {"RUSHLIGHT_TOOLS": ":".join(map(str, folders))}
    result = subprocess.run(
        [BUILD / "develop/bin/rushlight", *words], env=environment, capture_output=True, text=True
    )
    assert not list((tools / "there").iterdir())
    return result


@pytest.mark.parametrize("device", ["ssh:board", "adb:board"])
def test_run_and_bench(device, tools, linear, tmp_path):
    model, x, expected = linear
    result = command(tools, "run", model, x, "--device", device, "-o", tmp_path / "y.npy")
    assert result.returncode == 0, result.stderr
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-6)
    figures = json.loads(
        command(tools, "bench", model, "--device", device, "--seconds", "0.01", "--json").stdout
    )
    assert figures["runs"] > 0
    assert (figures["isa"] == "dotprod") == device.startswith("adb")


def test_profile_and_check(tools, tmp_path):
    module, x, path = torch.nn.Sequential(torch.nn.Linear(3, 2)).eval(), torch.randn(1, 3), tmp_path / "a.pte"
    rushlight.compile(module, (x,), checks=rushlight.Checks([(x,)], [module(x)])).save(path)
    assert "pass" in command(tools, "run", path, "--check", "--device", "adb:board").stdout
    report = command(tools, "profile", path, "--device", "ssh:board", "--seconds", "0", "--json").stdout
    assert json.loads(report)["modules"][0]["name"] == "0"


def test_tune(tools, tmp_path):
    module, x = torch.nn.Linear(64, 32).eval(), torch.randn(8, 64)
    torch.export.save(torch.export.export(module, (x[:1],)), tmp_path / "model.pt2")
    np.save(tmp_path / "x.npy", x)
    line = ["tune", tmp_path / "model.pt2", tmp_path / "x.npy", "--formats=int8", "--seconds=0", "--json"]
    assert all(
        each["ms"] > 0 for each in json.loads(command(tools, *line, "--device=adb:board").stdout)["tried"]
    )
    assert "device 'other' not found" in command(tools, *line, "--device=adb:other").stderr


def test_names_stay_text_and_weights_may_be_apart(tools, tmp_path):
    name, module, x = "it's $(exit 1); *", torch.nn.Linear(3, 2).eval(), torch.randn(1, 3)
    rushlight.compile({name: rushlight.Method(module, (x,))}).save(
        tmp_path / "a b.pte", data=tmp_path / "w.ptd"
    )
    np.save(tmp_path / "x.npy", x)
    files = tmp_path / "a b.pte", tmp_path / "x.npy", "--data", tmp_path / "w.ptd", "-o", tmp_path / "y.npy"
    assert command(tools, "run", *files, "--device", "ssh:board").returncode == 0
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), module(x).detach(), atol=1e-6)


def test_failures_name_their_cause(tools, linear, tmp_path):
    model, x, _ = linear
    np.save(tmp_path / "short.npy", np.zeros((2, 3), "float32"))
    for words, runners, message in [
        ([x, "--device", "usb:board"], True, "name one as ssh:HOST or adb:SERIAL"),
        ([x, "--device", "ssh:-V"], True, "name one as ssh:HOST or adb:SERIAL"),
        ([x, "--device", "adb:other"], True, "on adb:other: adb: device 'other' not found"),
        ([x, "--device", "adb:board"], False, "there is no rushlight-runner-aarch64 on the PATH"),
        (
            [tmp_path / "short.npy", "--device", "adb:board"],
            True,
            "has shape [2, 3], but the model wants [2, 12]",
        ),
    ]:
        result = command(tools, "run", model, *words, runners=runners)
        assert result.returncode == 1
        assert message in result.stderr
