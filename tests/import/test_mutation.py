import copy

import pytest
import rushlight
import torch
from checks import Function, assert_matches, check, compiled
from torch import nn, randn


def test_writes_through_views_reach_every_alias():
    def writes(x):
        y = x * 2
        row, columns, before = y[1], y.T[1:], y.clone()
        y[0] = 7
        y[:, 1::2] += row[0].clone()
        y.diagonal().neg_()
        torch.einsum("ij->ji", y)[0].add_(9)
        y.view(-1)[3:9].mul_(3)
        y.chunk(2, 1)[1].sub_(1)
        y.unfold(1, 2, 2)[2].zero_()
        y.as_strided((2, 2), (4, 2), 1).add_(5)
        y.view(torch.int32)[3].bitwise_and_(-(2**12))
        return y, row, columns, before

    check(writes, randn(4, 4))


def test_reshape_and_to_alias_only_where_pytorch_does():
    def writes(x):
        y = x + 1
        y.t().reshape(-1).add_(1)
        y.reshape(-1).add_(10)
        y.t().contiguous().add_(100)
        y.contiguous().mul_(2)
        y.to(torch.float32).sub_(3)
        y.to(torch.float32, copy=True).zero_()
        y.double().zero_()
        return y

    check(writes, randn(3, 4))


def test_in_place_keeps_the_destinations_type():
    check(
        lambda x, y: (x.clone().add_(y), torch.mul(y, y, out=x.clone())),
        randn(3).half(),
        randn(3),
        tolerance=1e-3,
    )


@pytest.mark.parametrize("strided", [False, True])
def test_a_mutated_input_is_written_back(strided):
    def writes(x, y):
        old = y.clone()
        y[1:].add_(2)
        return x * y, y, old

    net = check(writes, randn(3), randn(3))
    x, whole = randn(3), randn(6)
    expected = whole.clone()
    part = slice(None, None, 2) if strided else slice(3)
    assert_matches(net(x, whole[part]), writes(x, expected[part]))
    assert_matches(whole, expected)
    with pytest.raises(rushlight.InputError, match="shares memory"):
        net(x, x)


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.rand(6, 4) + 1)
        self.register_buffer("calls", torch.tensor(3), persistent=False)
        self.register_buffer("last", torch.zeros(4))
        self.register_buffer("before_last", torch.ones(4))
        self.project = nn.Linear(4, 300)

    def forward(self, position, row):
        self.cache.index_copy_(0, position, row[None])
        self.calls += 1
        oldest = self.before_last.clone()
        self.before_last.copy_(self.last)
        self.last.copy_(row + oldest)
        return self.project(self.cache.sum(0)) * self.calls, oldest


@pytest.mark.parametrize("decomposed", [False, True])
def test_state_starts_as_exported_persists_and_resets(decomposed):
    module, calls = Memory().eval(), [(torch.tensor([position]), randn(4)) for position in (2, 0, 5, 2)]
    exported = torch.export.export(module, calls[0])
    program = rushlight.compile(exported.run_decompositions() if decomposed else exported)
    net, other = rushlight.load(program), rushlight.load(program)
    for loaded in (net, other, net):
        eager = copy.deepcopy(module)
        for args in calls:
            assert_matches(loaded(*args), eager(*args))
        net.reset()


def test_methods_share_state_and_weights():
    memory, args = Memory(), (torch.tensor([1]), randn(4))
    write = Function(lambda m, *args: m.memory(*args), memory=memory)
    peek = Function(lambda m: m.memory.project(m.memory.cache), memory=memory)
    both = rushlight.compile({"write": rushlight.Method(write, args), "peek": rushlight.Method(peek)})
    assert len(bytes(both)) < len(bytes(rushlight.compile(write, args))) + memory.project.weight.nbytes

    net = rushlight.load(both)
    assert_matches(net.method("peek")(), peek().numpy(force=True))
    assert_matches(net.method("write")(*args), write(*args))
    assert_matches(net.method("peek")(), peek().numpy(force=True))
    with pytest.raises(rushlight.InputError, match="no method 'forward'; choose from 'write', 'peek'"):
        net()


def test_state_that_differs_between_methods_is_refused():
    args = torch.tensor([1]), randn(4)
    with pytest.raises(rushlight.UnsupportedError, match="'cache' starts with other values"):
        rushlight.compile({name: torch.export.export(Memory(), args) for name in "ab"})


def counter():
    return Function(lambda m, x: m.total.add_(x).clone(), total=torch.zeros(2))


def test_modules_share_the_state_that_they_share_in_pytorch():
    one, x = counter(), torch.ones(2)
    modules = {"direct": one, "wrapped": Function(lambda m, x: m.inner(x), inner=one), "other": counter()}
    net = rushlight.load(rushlight.compile({name: rushlight.Method(modules[name], (x,)) for name in modules}))
    for name in [*modules, *modules]:
        assert_matches(net.method(name)(x), modules[name](x))


def test_programs_share_state_by_name():
    x = torch.ones(2)
    net = rushlight.load(rushlight.compile({name: torch.export.export(counter(), (x,)) for name in "ab"}))
    assert_matches([net.method(name)(x) for name in "aba"], [x, 2 * x, 3 * x])


def assigning(function, **buffers):
    def forward(module, x):
        old, module.kept = module.kept, function(module.kept, x)
        return old, module.kept

    return Function(forward, **buffers)


def test_assigning_to_a_buffer_leaves_the_old_tensor_alone():
    check(assigning(torch.add, kept=torch.zeros(2)), randn(2), then=[(randn(2),), (randn(2),)])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (assigning(torch.add, kept=torch.tensor([0, 0])), "must keep its type and shape"),
        (assigning(lambda old, x: x[:1] + old.sum(), kept=torch.zeros(2)), r"must keep its shape \[2\]"),
        (assigning(torch.add, kept=torch.zeros(1).expand(2)), "expanded"),
        (assigning(torch.add, **dict.fromkeys(["kept", "twin"], torch.zeros(2))), "shares memory"),
        (Function(lambda m, x: m.kept.t_() + x, kept=randn(2, 2)), "changes the shape or strides"),
    ],
)
def test_changes_that_state_cannot_follow_are_refused(model, message):
    with pytest.raises(rushlight.UnsupportedError, match=message):
        rushlight.compile(model, (randn(2),))


def test_one_tensor_may_be_the_example_of_two_inputs():
    x = randn(3)
    assert_matches(rushlight.load(compiled(torch.sub, x, x))(x, -x), 2 * x)
