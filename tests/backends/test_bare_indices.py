"""A bare graph cannot check its indices, so its JSON has their limits, which a ready payload keeps."""

import json

import pytest
import rushlight
import torch
from checks import Function, assert_matches, compiled
from torch import nn


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_an_index_out_of_range_is_refused(dtype, tmp_path):
    model = Function(
        lambda m, a, b: m.words(a) + m.places(b), words=nn.Embedding(10, 4), places=nn.Embedding(6, 4)
    )
    a, b = torch.tensor([[0, 9, 3], [5, 0, 1]], dtype=dtype)
    compiled(model, a.clone(), b.clone(), target="vgf").save(tmp_path / "model.vgf")
    described = json.loads((tmp_path / "model.vgf.json").read_text())
    assert [described["index_limits"][port["name"]] for port in described["inputs"]] == [10, 6]
    net = rushlight.load(rushlight.compile(tmp_path / "model.vgf"))
    assert_matches(net(a.int(), b.int()), model(a, b))
    for wrong in ((a + 1, b), (a, b + 1), (a - 1, b)):
        with pytest.raises(rushlight.InputError, match="out of range"):
            net(*(each.int() for each in wrong))
