import json
import subprocess

import numpy as np
import pytest
import torch
from checks import assert_matches


class Model(torch.nn.Module):
    def forward(self, x, steps):
        return x.T * steps, x.sum() > 0


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("command")
    x, steps = torch.randn(3, 4), torch.tensor([1, -2, 3])
    torch.export.save(torch.export.export(Model(), (x, steps)), folder / "model.pt2")
    np.save(folder / "x.npy", np.asfortranarray(x))
    np.save(folder / "steps.npy", steps)
    np.savez_compressed(folder / "both.npz", steps=steps, x=x)
    (folder / "cut.npy").write_bytes((folder / "x.npy").read_bytes()[:-4])
    assert command(folder, "compile model.pt2").returncode == 0
    return folder


def command(folder, line):
    return subprocess.run(["rushlight", *line.split()], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("inputs", ["x.npy steps.npy", "both.npz"])
def test_run(folder, inputs):
    assert "output0: float32[4, 3]" in command(folder, f"run model.pte {inputs} -o out.npz").stdout
    with np.load(folder / "out.npz") as outputs, np.load(folder / "both.npz") as given:
        assert_matches(
            tuple(outputs.values()), Model()(torch.tensor(given["x"]), torch.tensor(given["steps"]))
        )


def test_inspect(folder):
    assert "input   steps: int64[3]" in command(folder, "inspect model.pte").stdout
    report = json.loads(command(folder, "inspect model.pte --json").stdout)
    assert report["file_bytes"] == (folder / "model.pte").stat().st_size
    assert report["methods"][0]["inputs"][0] == {
        "name": "x",
        "dtype": "float32",
        "shape": [3, 4],
        "shape_text": "[3, 4]",
        "mutated": False,
        "scale": None,
        "zero_point": None,
    }


def test_bench(folder):
    report = json.loads(command(folder, "bench model.pte --seconds 0.01 --threads 2 --json").stdout)
    assert report["threads"] == 2
    assert 0 < report["fastest_ms"] <= report["median_ms"] <= report["p90_ms"]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "subcommand"),
        ("run", 2, "model is required"),
        ("complie model.pt2", 2, "no command 'complie'. Did you mean 'compile'?"),
        ("run model.pte --thread=2", 2, "no option '--thread'. Did you mean '--threads'?"),
        ("compile model.pt2 --quantise int8", 2, "Did you mean '--quantize'?"),
        ("compile model.pt2 --quantize da8w3", 1, "Did you mean 'da8w4'?"),
        ("compile model.pt2 --target vulcan", 1, "Did you mean 'vulkan'?"),
        ("compile model.pt2 --target ethos-u55-182", 1, "Did you mean 'ethos-u55-128'?"),
        ("compile model.pt2 --target vulkan,only_shader=true", 1, "Did you mean 'only_shaders'?"),
        ("compile model.pt2 --precision fp61", 1, "Did you mean 'fp16'?"),
        ("run model.pte both.npz --method Foward", 1, "Did you mean 'forward'?"),
        ("run model.pte --threads many", 2, "--threads"),
        ("run model.pte x.npy", 1, "got 1 inputs, but the model wants 2 (x: float32[3, 4], steps: int64[3])"),
        ("run model.pte steps.npy x.npy", 1, "input 'x' is int64, but the model wants float32"),
        ("run model.pte cut.npy steps.npy", 1, "cannot read cut.npy: it is truncated"),
        ("run model.pte model.pt2", 1, "it is an exported program"),
        ("run model.pte both.npz --method other", 1, "no method 'other'; choose from 'forward'"),
        ("run model.pte both.npz -o out.npy", 1, "there are 2 outputs"),
        ("run model.pte both.npz -o both.npz", 1, "both.npz is also an input"),
        ("inspect absent.pte", 1, "absent.pte: No such file"),
        ("compile x.npy", 1, "it is a NumPy array"),
        ("compile model.pt2 -o model.pt2", 1, "model.pt2 is also an input"),
    ],
)
def test_failures(folder, line, status, message):
    result = command(folder, line)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr
