"""Language models that are written by hand, in forms that transformers does not give."""

import pytest
import rushlight
import torch
from checks import Function, assert_matches, decibels, steps_of
from rushlight.llm._compile import compile_exported
from rushlight.llm._language import Language
from tiny_models import byte_level
from torch import nn, randn, tensor

WORDS, CONTEXT = 400, 20
TOKENS, START = tensor([[7, 301, 42, 42, 158]]), tensor([0])


def compiled_language(folder, model, quantization=None, is_recurrent=False):
    shapes = (({1: torch.export.Dim("count", min=1, max=16)}, None),)
    torch.export.save(
        torch.export.export(model, (TOKENS, START), dynamic_shapes=shapes), folder / "model.pt2"
    )
    language = Language(byte_level(WORDS).to_str(), [], [], CONTEXT, 16, is_recurrent=is_recurrent)
    return compile_exported(str(folder / "model.pt2"), language, quantization=quantization)


def recurrent(step):
    states = {"hidden": torch.zeros(1, 8), "cell": torch.zeros(1, 8)}
    return Function(step, table=nn.Embedding(WORDS, 8), head=nn.Linear(8, WORDS), **states)


def test_logits_may_come_from_the_last_row_of_the_state(tmp_path):
    def step(m, tokens, _):
        hidden = (m.hidden.expand(tokens.shape[1], 8) + m.table(tokens[0])).tanh()
        m.hidden.copy_(hidden[-1:])
        return m.head(hidden[-1:])

    model = recurrent(step)
    net = rushlight.load(compiled_language(tmp_path, model, is_recurrent=True))
    with torch.no_grad():
        wanted = [model(token, START) for token in TOKENS.split(1, 1)]
    assert_matches(net(TOKENS, START), wanted[-1])


def read_twice(m, tokens, _):
    hidden = (m.hidden.expand(tokens.shape[1], 8) + m.table(tokens[0]) * m.hidden.cos()).tanh()
    m.hidden.copy_(hidden[-1:])
    return m.head(hidden)[-1:]


def coupled(m, tokens, _):
    hidden, cell = (state.expand(tokens.shape[1], 8) for state in (m.hidden, m.cell))
    cell = cell * hidden.sigmoid() + m.table(tokens[0])
    hidden = cell.tanh()
    m.hidden.copy_(hidden[-1:])
    m.cell.copy_(cell[-1:])
    return m.head(hidden)[-1:]


@pytest.mark.parametrize("step", [read_twice, coupled])
def test_state_that_one_loop_cannot_carry_is_refused(step, tmp_path):
    with pytest.raises(rushlight.UnsupportedError, match="is not updated for each token by itself"):
        compiled_language(tmp_path, recurrent(step), is_recurrent=True)


def test_experts_may_be_stored_in_any_order(tmp_path):
    def step(m, tokens, _):
        chosen = m.experts.permute(1, 0, 2)[tokens[0] % 4]
        return (chosen @ m.table(tokens[0])[:, :, None])[-1:, :, 0]

    model = Function(step, table=nn.Embedding(WORDS, 64), experts=randn(512, 4, 64))
    program = compiled_language(tmp_path, model, rushlight.Quantization("da8w6"))
    assert "expert_block_matmul" in steps_of(program)
    assert decibels(rushlight.load(program)(TOKENS, START), model(TOKENS, START)) > 25


def test_a_bias_that_only_some_heads_share(tmp_path):
    def step(m, tokens, start):
        count = tokens.shape[1]
        positions = start + torch.arange(count)
        x = m.table(tokens[0]).view(count, 2, 2, 8).permute(1, 2, 0, 3)
        m.keys.index_copy_(2, positions, x[:, :1])
        m.values.index_copy_(2, positions, x[:, 1:])
        scores = torch.where(torch.arange(CONTEXT) <= positions[:, None], x @ m.keys.mT + m.bias, -torch.inf)
        return m.head((scores.softmax(-1) @ m.values).permute(2, 0, 1, 3).reshape(count, 32))[-1:]

    caches = {name: torch.zeros(2, 1, CONTEXT, 8) for name in ("keys", "values")}
    layers = {"table": nn.Embedding(WORDS, 32), "head": nn.Linear(32, WORDS)}
    model = Function(step, bias=randn(2, 1, CONTEXT), **layers, **caches)
    assert_matches(rushlight.load(compiled_language(tmp_path, model))(TOKENS, START), model(TOKENS, START))
