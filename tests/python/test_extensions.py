import numpy as np
import pytest
import rushlight
import torch
from checks import Function, assert_matches, check, compiled
from rushlight.experimental import Rewrite, unary
from torch import randn


@torch.library.custom_op("test::scale", mutates_args=())
def scale(x: torch.Tensor, factor: float = 3.0) -> torch.Tensor:
    return torch.from_numpy(x.numpy() * np.float32(factor))


@torch.library.custom_op("test::accumulate", mutates_args=["total"])
def accumulate(total: torch.Tensor, x: torch.Tensor) -> None:
    total.add_(x)


scale.register_fake(lambda x, factor=3.0: torch.empty_like(x))


def scaling(x):
    return torch.cond(x.sum() > 0, lambda x: scale(x, 0.5), lambda x: x.cos(), (scale(x),))


def accumulating(x):
    total = x.sin()
    accumulate(total[1:], x[1:])
    return total


@pytest.mark.parametrize("key", [scale, torch.ops.test.scale, torch.ops.test.scale.default, "test::scale"])
def test_a_decomposition_reaches_nested_graphs(key):
    check(
        scaling, torch.rand(4), then=[(-torch.rand(4),)], custom_ops={key: lambda x, factor=3.0: x * factor}
    )


def test_a_decomposition_may_write_to_its_argument():
    def add(total, x):
        total.add_(x)

    check(accumulating, randn(4), custom_ops={accumulate: add})


def test_an_aten_operator_can_be_overridden():
    x = randn(4)
    program = compiled(torch.special.airy_ai, x, custom_ops={torch.ops.aten.special_airy_ai: lambda x: x * 2})
    assert_matches(rushlight.load(program)(x), x * 2)


def test_a_custom_operator_without_a_replacement_is_refused():
    with pytest.raises(rushlight.UnsupportedError, match=r"(?s)test.scale.default.*custom_ops"):
        compiled(scaling, randn(4))


def test_a_native_kernel_gets_its_defaults_and_must_be_registered(tmp_path):
    program = compiled(scaling, randn(4), custom_ops={scale: "fast_scale"}, dump=tmp_path)
    graph = (tmp_path / "forward.5-fused.txt").read_text()
    assert '"fast_scale", factor=3)' in graph and '"fast_scale", factor=0.5)' in graph
    with pytest.raises(
        rushlight.UnsupportedError, match=r"no kernel 'custom:fast_scale'.*register it from C\+\+"
    ):
        rushlight.load(program)


def test_a_native_kernel_may_not_write_to_its_argument():
    with pytest.raises(rushlight.UnsupportedError, match="writes to an argument"):
        compiled(accumulating, randn(4), custom_ops={accumulate: "accumulate"})


def test_a_pass_reaches_nested_graphs():
    def sine_for_cosine(node):
        if node.attributes["kind"] == "cos" and node.origin["op"] == "aten.cos.default":
            return 2 * unary("sin", node.inputs[0]) + np.arange(4, dtype="f")

    def branching(x):
        return torch.cond(x.sum() > 0, lambda x: x.cos(), lambda x: x.exp(), (x,))

    x = torch.rand(4)
    program = compiled(branching, x, passes=[Rewrite("imported", "unary", sine_for_cosine)])
    assert_matches(rushlight.load(program)(x), 2 * x.sin() + torch.arange(4))


@pytest.mark.parametrize(
    ("rewrite", "message"),
    [
        (Rewrite("early", "unary", lambda node: None), "no stage 'early'; choose from imported"),
        (Rewrite("fused", "unary", lambda node: 1.0), r"replaced a unary of float32\[4\] by float64\[\]"),
        (Rewrite("fused", "unary", lambda node: unary("cos", node.inputs[0])), "never stops matching"),
    ],
)
def test_a_faulty_pass_is_explained(rewrite, message):
    with pytest.raises(rushlight.Error, match=message):
        compiled(torch.cos, randn(4), passes=[rewrite])


def test_a_node_cannot_be_used_after_its_call():
    kept = []
    compiled(torch.cos, randn(4), passes=[Rewrite("imported", "unary", kept.append)])
    with pytest.raises(rushlight.Error, match="only in the call"):
        _ = kept[0].inputs


@pytest.mark.parametrize("replacement", ["own_kernel", lambda x, factor=3.0: x * factor])
def test_an_input_that_is_named_like_a_builtin(replacement):
    program = compiled(torch.nn.Sequential(Function(scaling)), randn(4), custom_ops={scale: replacement})
    assert "input: float32[4]" in program.report
