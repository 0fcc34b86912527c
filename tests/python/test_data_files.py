"""Weights that are saved apart, in a .ptd file."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rushlight
import torch
from checks import Function, assert_matches
from torch import nn, randn


def test_programs_share_one_file(tmp_path):
    body, x, data = nn.Linear(256, 256), randn(2, 256), tmp_path / "weights.ptd"
    counting = Function(lambda m, x: m.total.add_(m.body(x)) + 0, body=body, total=randn(2, 256))
    modules = {
        "a": nn.Sequential(body, nn.Linear(256, 4)),
        "b": nn.Sequential(nn.Tanh(), body),
        "c": counting,
    }
    for name, module in modules.items():
        rushlight.compile(module, (x,)).save(tmp_path / name, data=data)
    assert data.stat().st_size < 1.2 * body.weight.nbytes
    for name, module in modules.items():
        assert (tmp_path / name).stat().st_size < 5000
        with torch.no_grad():
            assert_matches(rushlight.load((tmp_path / name).read_bytes(), data=data)(x), module(x))


def test_the_command(tmp_path):
    module, x = nn.Linear(3, 5), randn(2, 3)
    torch.export.save(torch.export.export(module, (x,)), tmp_path / "m.pt2")
    np.save(tmp_path / "x.npy", x)
    for line in (
        "compile m.pt2 --save-data w.ptd",
        "inspect m.pte --data w.ptd",
        "run m.pte x.npy -o y.npy --data w.ptd",
    ):
        subprocess.run(["rushlight", *line.split()], cwd=tmp_path, check=True)
    assert_matches(np.load(tmp_path / "y.npy"), module(x))


def test_other_weights_are_refused_and_nothing_is_lost(tmp_path):
    for name in "ab":
        program = rushlight.compile(nn.Linear(3, 5), (randn(2, 3),))
        program.save(tmp_path / name, data=tmp_path / f"{name}.ptd")
    with pytest.raises(rushlight.InputError, match=r"\.ptd file; name that"):
        rushlight.load(tmp_path / "a")
    with pytest.raises(rushlight.InputError, match="other than those given"):
        rushlight.load(tmp_path / "a", data=tmp_path / "b.ptd")
    (tmp_path / "cut.ptd").write_bytes((tmp_path / "a.ptd").read_bytes()[:-1])
    with pytest.raises(rushlight.FormatError, match=r"cut\.ptd.*truncated"):
        rushlight.load(tmp_path / "a", data=tmp_path / "cut.ptd")
    before = (tmp_path / "a").read_bytes()
    with pytest.raises(rushlight.FormatError, match=r"no \.ptd file"):
        program.save(tmp_path / "b", data=tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == before


def test_saves_at_once_take_turns(tmp_path):
    modules, x, data = [nn.Linear(512, 512) for _ in range(6)], randn(2, 512), tmp_path / "weights.ptd"
    torch.export.save(torch.export.export(modules[0], (x,)), tmp_path / "m.pt2")
    with pytest.raises(rushlight.InputError, match="--save-data"):
        rushlight.compile(tmp_path / "m.pt2", data=data)
    programs = [rushlight.compile(module, (x,)) for module in modules]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda i: programs[i].save(tmp_path / str(i), data=data), range(6)))
    for i, module in enumerate(modules):
        assert_matches(rushlight.load(tmp_path / str(i), data=data)(x), module(x))
