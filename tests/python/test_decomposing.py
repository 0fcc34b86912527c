"""Operators that the compiler lacks are decomposed before any weight is saved."""

import pytest
import rushlight
import torch
from checks import Function, check, compiled
from rushlight import _graphs


def needs_decomposing(x):
    inner = torch.cond(x.sum() > 0, lambda x: torch.vander(x[0]).sum() + x, torch.cos, (x,))
    return torch.linalg.vecdot(inner, x) + torch.nn.functional.soft_margin_loss(x, x.sign())


@pytest.fixture
def saved(monkeypatch):
    programs, save = [], torch.export.save
    monkeypatch.setattr(
        torch.export,
        "save",
        lambda each, *args, **options: (programs.append(each), save(each, *args, **options)),
    )
    return programs


def test_python_and_the_compiler_miss_the_same_operators(tmp_path):
    program = torch.export.export(Function(needs_decomposing).eval(), (torch.rand(3, 4),))
    torch.export.save(program, tmp_path / "model.pt2")
    with pytest.raises(rushlight.UnsupportedError) as refusal:
        rushlight.compile(tmp_path / "model.pt2")
    assert len(refusal.value.operators) > 1
    assert _graphs.missing_operators(program, []) == set(refusal.value.operators)


def test_the_weights_are_saved_once(saved):
    check(needs_decomposing, torch.rand(3, 4))
    assert len(saved) == 1


def test_what_has_no_decomposition_is_refused_with_its_place(saved):
    with pytest.raises(rushlight.UnsupportedError, match=r"aten.linalg_eig.* at checks.py"):
        compiled(torch.linalg.eigvals, torch.rand(3, 3))
    assert len(saved) == 1
