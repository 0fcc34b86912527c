"""Any module's cache is found by its form, and ExecuTorch's files have theirs."""

import subprocess
from pathlib import Path

import pytest
import rushlight
import torch
from checks import Function, assert_matches, check, compiled, steps_of
from their_files import lowered, their_method
from torch import randn, tensor
from torch.export import Dim
from torch.nn.functional import scaled_dot_product_attention

LENGTH = 40
MASKS = {
    "causal": lambda key, query: key <= query,
    "strict window": lambda key, query: (key < query) & (query - 5 <= key),
    "ahead": lambda key, query: key + 2 > query,
    "every other": lambda key, query: (key <= query) & (key % 2 == 0),
}


def attending(mask, start=torch.zeros, shows_cache=False):
    """Its caches are [batch, positions, heads, depth]."""

    def step(m, query, key, value, positions):
        m.keys.index_copy_(1, positions, key)
        m.values.index_copy_(1, positions, value)
        seen = MASKS[mask](torch.arange(LENGTH), positions[:, None])
        parts = (x.transpose(1, 2) for x in (query, m.keys, m.values))
        result = scaled_dot_product_attention(*parts, seen, enable_gqa=True)
        return result + m.values.sum() if shows_cache else result

    return Function(step, keys=start(2, LENGTH, 2, 10), values=start(2, LENGTH, 2, 7))


def call(*positions):
    count = len(positions)
    return randn(2, count, 6, 10), randn(2, count, 2, 10), randn(2, count, 2, 7), tensor(positions)


@pytest.mark.parametrize(
    ("module", "is_cache"),
    [
        (lambda: attending("causal"), True),
        (lambda: attending("strict window"), True),
        (lambda: attending("ahead"), True),
        (lambda: attending("every other"), False),
        (lambda: attending("causal", start=torch.ones), False),
        (lambda: attending("causal", shows_cache=True), False),
    ],
)
def test_only_what_is_a_cache_becomes_one(module, is_cache):
    first, shapes = call(0, 1, 2), [{1: Dim.DYNAMIC}] * 3 + [{0: Dim.DYNAMIC}]
    assert ("cached_attention" in steps_of(compiled(module(), *first, shapes=shapes))) == is_cache
    net = check(module(), *first, shapes=shapes, then=[call(3), call(*range(4, 30)), call(39, 7), call(0)])
    with pytest.raises(rushlight.InputError, match="40"):
        net(*call(LENGTH))


def with_rope():
    def step(m, query, key, value, positions, angles):
        rotated = torch.cat((-key[..., 5:], key[..., :5]), -1)
        return m.attend(query, key * angles.cos() + rotated * angles.sin(), value, positions)

    return Function(step, attend=attending("causal")), (*call(0, 1, 2), randn(3, 1, 10))


def whole_primitives(folder):
    (dump,) = folder.glob("*-partitioned.txt")
    return [f"= {name}(" in dump.read_text() for name in ("rope", "kv_write", "kv_attention")]


@pytest.mark.parametrize(("target", "is_whole"), [("cpu", True), ("tosa:TOSA-1.0+FP", False)])
def test_rope_and_the_cache_are_recognised_before_partitioning_if_the_target_has_them(
    target, is_whole, tmp_path
):
    module, arguments = with_rope()
    check(module, *arguments, target=target, dump=tmp_path)
    assert whole_primitives(tmp_path) == [is_whole] * 3


@pytest.mark.parametrize("held", [[], ["aten.sin"]])
def test_an_accelerator_that_has_them_may_leave_them_to_the_cpu(held, tmp_path):
    module, arguments = with_rope()
    torch.export.save(torch.export.export(module, arguments), tmp_path / "model.pt2")
    tool = Path(__file__).parents[2] / "build/develop/bin/declining_backend"
    shown = subprocess.check_output(
        [tool, "model.pt2", "model.pte", "stages", *held], cwd=tmp_path, text=True
    )
    assert whole_primitives(tmp_path / "stages") == [not held] * 3
    assert ("= rope(" in shown) == (not held)
    program = tmp_path / "model.pte"
    assert {"rotary", "cached_attention"} <= set(rushlight.inspect(program)["methods"][0]["steps"])
    assert_matches(rushlight.load(program)(*arguments), with_rope()[0](*arguments))


@pytest.mark.parametrize("part", [1, 2])
def test_a_float16_cache_refuses_what_it_cannot_hold(part):
    module, arguments = attending("causal"), call(0, 1)
    narrow = rushlight.Quantization("float", cache="float16")
    net = rushlight.load(rushlight.compile(module, arguments, quantize=narrow))
    arguments[part][1, 1, 1, 6] = -65504
    assert_matches(net(*arguments), module(*arguments), 1e-2)
    arguments[part][1, 1, 1, 6] = -65520
    with pytest.raises(rushlight.Error, match="at position 1 is beyond the 65504 that a float16 cache holds"):
        net(*arguments)


def test_methods_share_a_cache():
    module = attending("causal")
    calls = {"prefill": call(0, 1, 2, 3), "decode": call(4)}
    program = rushlight.compile({name: rushlight.Method(module, args) for name, args in calls.items()})
    assert program.report.count("1 cached_attention") == 2
    net = rushlight.load(program)
    for name, args in calls.items():
        assert_matches(net.method(name)(*args), module(*args))


def assert_equals_executorch(module, calls, shapes=None, tolerance=1e-4):
    content = lowered(torch.export.export(module, calls[0], dynamic_shapes=shapes)).buffer
    theirs, ours = their_method(content), rushlight.load(content)
    for args in calls:
        assert_matches(ours(*args), theirs(*args)[0], tolerance)
    return content


@pytest.fixture
def llama():
    from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401

    return torch.ops.llama


def test_a_llama_of_executorchs(llama, tmp_path):
    from executorch.examples.models.llama.llama_transformer import construct_transformer
    from executorch.examples.models.llama.model_args import ModelArgs
    from executorch.examples.models.llama.source_transformation import custom_kv_cache, sdpa

    sizes = {"dim": 32, "n_layers": 2, "n_heads": 4, "n_kv_heads": 2, "vocab_size": 50, "multiple_of": 32}
    lengths = {"max_seq_len": LENGTH, "max_context_len": LENGTH, "max_batch_size": 1}
    model = construct_transformer(
        ModelArgs(**sizes, **lengths, use_kv_cache=True, enable_dynamic_shape=True)
    ).eval()
    model = sdpa.replace_sdpa_with_custom_op(custom_kv_cache.replace_kv_cache_with_custom_kv_cache(model))
    module = Function(lambda m, tokens, start: m.model(tokens, {"input_pos": start}), model=model)
    calls = [
        (torch.randint(50, (1, count)), tensor([start]))
        for start, count in [(0, 5), (5, 1), (6, 20), (26, 1)]
    ]
    content = assert_equals_executorch(module, calls, (({1: Dim("count", max=LENGTH - 1)}, None),))
    (tmp_path / "theirs.pte").write_bytes(content)
    assert steps_of(rushlight.compile(tmp_path / "theirs.pte"))["cached_attention"] == 2


@pytest.mark.parametrize("form", ["together", "masked", "quantized"])
def test_the_other_llama_operators(llama, form):
    def in_bytes(x):
        return (
            (x * 30).clamp(-99, 99).to(torch.int8),
            torch.full((*x.shape[:3], 1), 3, dtype=torch.int8),
            x[..., :1].abs() / 30,
        )

    def step(m, query, key, value, position):
        start = position[0].item()
        torch._check(start >= 0)
        torch._check(start < LENGTH - 3)
        if form == "together":
            query = llama.fast_hadamard_transform(query)
            return llama.sdpa_with_kv_cache(query, key, value, m.keys, m.values, start, 3, None, 0.0, True)
        llama.update_cache_with_indices(key, m.keys, 0, (position + tensor([2, 0, 1]))[None])
        llama.update_cache(value, m.values, start)
        if form == "masked":
            mask = torch.where(torch.arange(LENGTH) < position + 3, m.bias, -torch.inf)
            return llama.custom_sdpa(query, m.keys, m.values, 0, mask, 0.0, False, 0.3)
        parts = [in_bytes(x) for x in (query, m.keys, m.values)]
        rest = [each for part in parts for each in part[1:]]
        return llama.custom_quantized_sdpa(*(part[0] for part in parts), start, None, 0.0, True, None, *rest)

    module = Function(
        step, keys=torch.zeros(1, LENGTH, 2, 16), values=torch.zeros(1, LENGTH, 2, 16), bias=randn(3, LENGTH)
    )
    calls = [
        (randn(1, 3, 4, 16), randn(1, 3, 2, 16), randn(1, 3, 2, 16), tensor([start])) for start in (0, 3, 6)
    ]
    assert_equals_executorch(module, calls)
