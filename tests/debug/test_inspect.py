import json
import os
import pty
import subprocess

import numpy as np
import pytest
import rushlight
import torch
from checks import compiled
from their_files import lowered
from torch import nn


def mlp():
    return nn.Sequential(nn.Linear(64, 512), nn.ReLU(), nn.Linear(512, 16)).eval()


def test_where_the_bytes_go():
    x = torch.randn(32, 64)
    program = compiled(mlp(), x, checks=[(x,)])
    report = rushlight.inspect(program)
    assert sum(report["bytes"].values()) == len(bytes(program))
    assert report["bytes"]["weights"] == pytest.approx(4 * (65 * 512 + 513 * 16), rel=0.01)
    assert report["bytes"]["samples for checks"] == pytest.approx(4 * 32 * (64 + 16), rel=0.05)
    assert [(each["module"], each["bytes"]) for each in report["largest_weights"][:2]] == [
        ("0", 4 * 64 * 512),
        ("2", 4 * 512 * 16),
    ]
    assert dict(rushlight.inspect(bytes(program))) == dict(report)


def test_payloads_are_extracted_under_plain_names(tmp_path):
    method = rushlight.Method(mlp(), (torch.randn(1, 64),))
    program = rushlight.compile({"../up": method}, target="tosa:TOSA-1.0+FP")
    report = rushlight.inspect(program, extract=tmp_path / "out")
    (written,) = (tmp_path / "out").iterdir()
    assert report["extracted"] == [str(written)] and written.suffix == ".tosa"
    assert written.read_bytes() == program.partitions[0].payload
    assert report["bytes"]["payloads"] == written.stat().st_size


def test_executorchs_file(tmp_path):
    content = lowered(torch.export.export(mlp(), (torch.randn(1, 64),)), xnnpack=True).buffer
    report = rushlight.inspect(content, extract=tmp_path, graph=tmp_path / "graph.dot")
    (method,) = report["methods"]
    assert (report["format"], method["calls"]) == ("executorch", {"XnnpackBackend": 1})
    assert method["inputs"] == [{"name": "0", "type": "float32[1, 64]"}]
    assert report["bytes"]["weights"] == 4 * (65 * 512 + 513 * 16)
    assert (tmp_path / "forward-0-XnnpackBackend.bin").read_bytes()[4:8] == b"XH00"
    assert (tmp_path / "graph.dot").read_text().count("xnnpack.linear") == 2
    assert report["compiled"]["methods"][0]["outputs"][0]["shape"] == [1, 16]


def test_an_exported_program_even_if_we_cannot_compile_it(tmp_path, command):
    class Exotic(nn.Module):
        def forward(self, x):
            return torch.linalg.eigvals(x)

    rows = ({0: torch.export.Dim("rows", max=9)},)
    torch.export.save(
        torch.export.export(mlp(), (torch.randn(2, 64),), dynamic_shapes=rows), tmp_path / "a.pt2"
    )
    torch.export.save(torch.export.export(Exotic(), (torch.randn(2, 2),)), tmp_path / "b.pt2")
    report = json.loads(command("inspect a.pt2 --json"))
    assert report["methods"][0]["calls"] == {"aten.linear.default": 2, "aten.relu.default": 1}
    assert report["compiled"]["methods"][0]["sizes"][0]["high"] == 9
    text = command("inspect b.pt2")
    assert "1 aten.linalg_eigvals.default" in text and "Rushlight cannot compile it" in text


def test_inputs_as_numpy_writes_them(tmp_path, command):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    compiled(lambda x: (x + 1).sort()[0].exp(), torch.tensor(x)).save(tmp_path / "model.pte")
    np.save(tmp_path / "big.npy", np.asfortranarray(x.astype(">f4")))
    np.save(tmp_path / "double.npy", x.astype(np.float64))
    command("run model.pte big.npy --intermediates -o out.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["values/add"], x + 1)
    assert "astype(" in command("run model.pte double.npy", 1)


@pytest.mark.parametrize("name", ["", "compile", "run", "bench", "inspect", "profile", "compare", "generate"])
def test_help_has_examples_whose_options_exist(name, command):
    described, examples = command(f"{name} --help").split("Examples:")
    assert f"rushlight {name}" in examples
    assert not name or all(word in described for word in examples.split() if word.startswith("--"))


@pytest.mark.parametrize("refusal", ["", "1"])
def test_a_terminal_gets_progress_and_colour(refusal, tmp_path):
    torch.export.save(torch.export.export(mlp(), (torch.randn(1, 64),)), tmp_path / "model.pt2")
    ours, theirs = pty.openpty()
    line = ["rushlight", "compile", tmp_path / "model.pt2", "-o", tmp_path / "absent" / "model.pte"]
    subprocess.run(line, stderr=theirs, env=os.environ | {"NO_COLOR": refusal})
    shown = os.read(ours, 9999)
    os.close(ours), os.close(theirs)
    assert b"importing" in shown and (b"[1;31m" in shown) == (not refusal)
