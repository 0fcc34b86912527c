"""`tune` measures honestly, and keeps a file that is accurate enough. No test says which is fastest."""

import json

import numpy as np
import rushlight
import torch
from checks import Function, decibels
from torch import nn


def mlp():
    return nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 10)).eval()


def samples_of(count, rows=8):
    return [(torch.randn(rows, 256),) for _ in range(count)]


def tried(tuning):
    return {each["format"]: each for each in tuning["tried"]}


def test_it_keeps_the_fastest_of_those_that_will_do():
    model, samples = mlp(), samples_of(8)
    tuning = rushlight.tune(model, iter(samples), least_cosine=0.999, seconds=0.03, threads=1)
    formats, (x,) = tried(tuning), samples_of(1, 8)[0]
    assert len(formats) == 9 and formats["fp32"]["cosine"] == 1 and tuning["samples"] == 8
    assert formats["bf16"]["bytes"] < 0.6 * formats["fp32"]["bytes"] and formats["int8"]["objection"] is None
    chosen = formats[tuning["chosen"]]
    assert chosen["bytes"] == len(bytes(tuning.program)) and chosen["cosine"] >= 0.999
    assert chosen["ms"] <= 1.05 * min(each["ms"] for each in formats.values() if not each["objection"])
    assert decibels(rushlight.load(tuning.program)(x), model(x)) > 25
    assert f"{tuning['chosen']} is the fastest" in str(tuning)


def test_samples_that_calibration_has_not_seen_count():
    """The last is far beyond the others' range, which only a fixed scale minds."""
    samples = [*samples_of(3), (30 * torch.randn(8, 256),)]
    formats = tried(rushlight.tune(mlp(), samples, formats="INT8,da8w8", seconds=0))
    assert list(formats) == ["fp32", "da8w8", "int8"]
    assert formats["int8"]["cosine"] < 0.9 and "under 0.995" in formats["int8"]["objection"]
    assert formats["da8w8"]["objection"] is None


def test_a_metric_takes_the_place_of_the_cosine():
    model, samples = mlp(), samples_of(4)
    wanted = torch.cat([model(x) for (x,) in samples]).detach().numpy()

    def nearness(results):
        return -np.abs(np.concatenate(results) - wanted).max()

    tuning = rushlight.tune(model, samples, metric=nearness, most_drop=1e-5, formats=["da8w4"], seconds=0)
    assert tuning["chosen"] == "fp32" and "its nearness is under" in tried(tuning)["da8w4"]["objection"]


def test_a_format_that_is_refused_is_listed_and_integers_are_judged_by_the_floats_before_them():
    model = Function(lambda m, x: m.layers(x).argmax(1), layers=mlp())
    blank = [(torch.zeros(8, 256),)] * 2
    assert "variation" in tried(rushlight.tune(model, blank, formats="int8", seconds=0))["int8"]["objection"]
    assert (
        0.995 < tried(rushlight.tune(model, samples_of(4), formats="int8", seconds=0))["int8"]["cosine"] < 1
    )


def test_the_command(tmp_path, command):
    model, x = mlp(), torch.randn(64, 256)
    torch.export.save(torch.export.export(model, (x[:8],)), tmp_path / "model.pt2")
    np.save(tmp_path / "x.npy", x), np.save(tmp_path / "labels.npy", model(x).argmax(1))
    line = "tune model.pt2 x.npy --seconds 0 --formats"
    report = json.loads(command(f"{line} bf16,da8w4 --labels labels.npy --most-drop 0.05 --json"))
    assert tried(report)["fp32"]["metrics"] == {"top-1": 1, "top-5": 1}
    got = rushlight.load(tmp_path / "model.pte")
    assert sum((got(rows).argmax(1) == model(rows).argmax(1)).sum() for rows in x.split(8)) >= 61
    assert "wrote other.pte" in command(f"{line} int8 -o other.pte")
    assert "Did you mean 'int8'?" in command(f"{line} itn8", 1)
    assert "also an input" in command(f"{line} int8 -o x.npy", 1)
    assert "must be from 0" in command(f"{line} int8 --least-cosine 99", 1)
