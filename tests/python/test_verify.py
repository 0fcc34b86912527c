"""Compiling a module checks the program against it."""

import copy
import functools
import itertools
import random
from collections import deque
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import rushlight
import torch
from checks import assert_matches, check, compiled
from torch import nn, randn
from torch.export import Dim


class Holding(nn.Module):
    """`function(self, *args)`, with plain attributes and with buffers."""

    def __init__(self, function, buffers=(), **attributes):
        super().__init__()
        self.function = function
        for name, value in attributes.items():
            setattr(self, name, value)
        for name, value in dict(buffers).items():
            self.register_buffer(name, value)
        self.eval()

    def forward(self, *args):
        return self.function(self, *args)


def spy():
    """A list and its `append`. The check would undo what a function adds to a list that it names."""
    seen = []
    return seen, seen.append


def counting(result, **attributes):
    def forward(m, x):
        m.calls += 1
        return result(m, x)

    return Holding(forward, calls=0, **attributes)


def remembers_last(m, x):
    last, m.last = m.last, x
    return x if last is None else x - last


def remembers_first(m, x):
    m.box.first = x.mean() if m.box.first is None else m.box.first
    return x + m.box.first


def delays(m, x):
    m.line.append(x)
    return x + m.line[0] if len(m.line) == m.line.maxlen else x


def sums_through_data(m, x):
    y = m.total + x
    m.total.data = y
    return y > 1000


def counts_in_numpy(m, x):
    m.calls += 1
    return x * float(m.calls[0])


def divides_by_its_peak(m, x):
    m.peak = torch.maximum(m.peak, x.abs().max())
    return x / m.peak


def counts_in_a_numpy_scalar(m, x):
    m.calls += 1
    return x * 2 if m.calls > 900 else x


class CountsInItsClass(nn.Module):
    calls = 0

    def forward(self, x):
        type(self).calls += 1
        return x * (self.calls < 500)


CALLS = 0
TALLY = {"calls": 0}
settings = ModuleType("settings")
settings.calls = 0


def counts_in_a_global(x):
    global CALLS
    CALLS += 1
    return x + (CALLS > 500)


def counts_in_a_global_dict(x):
    TALLY["calls"] += 1
    return x + (TALLY["calls"] > 500)


def counts_in_another_file(x):
    settings.calls += 1
    return x + (settings.calls > 500)


def counting_in_a_closure():
    calls = 0

    def forward(x):
        nonlocal calls
        calls += 1
        return x + (calls > 500)

    return forward


class Helper:
    def apply(self, x):
        return counts_in_a_global(x)


def counting_in_a_hook():
    model = nn.ReLU()
    model.register_forward_hook(lambda _module, _inputs, y: counts_in_a_global(y))
    return model


UNRECORDED = {
    "calls": lambda: counting(lambda m, x: x + 1e-9 * m.calls + m.calls // 3),
    "after a threshold": lambda: counting(lambda m, x: x * 2 if m.calls > m.warm_up else x, warm_up=5000),
    "at one call": lambda: counting(lambda m, x: -x if m.calls == 777 else x),
    "now and then": lambda: counting(lambda m, x: x if m.calls % 997 else -x),
    "last": lambda: Holding(remembers_last, last=None),
    "first": lambda: Holding(remembers_first, box=SimpleNamespace(first=None)),
    "line": lambda: Holding(delays, line=deque(maxlen=20)),
    "data": lambda: Holding(sums_through_data, {"total": torch.zeros(3)}),
    "numpy": lambda: Holding(counts_in_numpy, calls=np.zeros(1)),
    "numpy scalar": lambda: Holding(counts_in_a_numpy_scalar, calls=np.int64(0)),
    "peak": lambda: Holding(divides_by_its_peak, peak=torch.tensor(50.0)),
    "class": CountsInItsClass,
    "global": lambda: counts_in_a_global,
    "global dict": lambda: counts_in_a_global_dict,
    "another file": lambda: counts_in_another_file,
    "closure": counting_in_a_closure,
    "helper object": lambda: Holding(lambda m, x: m.helper.apply(x), helper=Helper()),
    "partial": lambda: Holding(functools.partial(lambda _, m, x: counts_in_a_global(x), 0)),
    "hook": counting_in_a_hook,
    "iterator": lambda: Holding(lambda m, x: x * (next(m.numbers) < 30), numbers=itertools.count()),
    "small part": lambda: counting(lambda m, x: torch.cat([x + 1e4, x + (m.calls > 1) / 10])),
    "random": lambda: Holding(lambda m, x: -x if random.random() < 0.2 else x),
}


@pytest.mark.parametrize("name", UNRECORDED)
def test_state_that_export_does_not_record_is_refused_even_with_zeros_as_the_example(name):
    random.seed(0)
    with pytest.raises(rushlight.UnsupportedError, match=r"differs from its module .*a call changes"):
        compiled(UNRECORDED[name](), torch.zeros(3))


def test_the_refusal_names_the_attribute_and_can_be_turned_off():
    model, x = nn.Sequential(nn.ReLU(), counting(lambda m, x: x * m.calls)), torch.ones(2)
    with pytest.raises(rushlight.UnsupportedError, match=r"call \d.* Sequential\.1\.calls.*verify=False"):
        compiled(model, x)
    assert_matches(rushlight.load(compiled(model, x, verify=False))(x), x)


def test_state_that_shows_only_with_other_integers():
    with pytest.raises(rushlight.UnsupportedError, match="last"):
        compiled(Holding(remembers_last, last=None), torch.zeros(8, dtype=torch.int64))


@pytest.mark.parametrize("example", [torch.tensor([3, 1, 4, 2]), torch.tensor(7), torch.ones(8).bool()])
def test_a_cache_of_the_first_integers_or_mask_is_refused(example):
    def stale(m, x):
        m.first = x.float() if m.first is None else m.first
        return m.first * 2

    with pytest.raises(rushlight.UnsupportedError, match="first"):
        compiled(Holding(stale, first=None), example)


def test_state_that_one_method_leaves_for_another():
    box, x = SimpleNamespace(kept=0), randn(3)
    read = Holding(lambda m, x: x + m.box.kept, box=box)
    write = Holding(lambda m, x: setattr(m.box, "kept", 1) or x * 2, box=box)
    with pytest.raises(rushlight.UnsupportedError, match="method 'read' differs"):
        rushlight.compile({"read": rushlight.Method(read, (x,)), "write": rushlight.Method(write, (x,))})


@pytest.mark.parametrize("options", [{"precision": "fp16"}, {"quantize": "da8w8"}, {"runtime": "executorch"}])
def test_lossy_and_foreign_programs_are_checked_for_what_export_changed(options):
    layer, x = nn.Linear(32, 32), randn(4, 32)
    with pytest.raises(rushlight.UnsupportedError, match="calls"):
        compiled(counting(lambda m, x: m.layer(x) * m.calls, layer=layer), x, **options)


def test_another_path_while_exporting_is_refused():
    with pytest.raises(rushlight.UnsupportedError, match="on the example inputs: output 0 has"):
        compiled(lambda x: x if torch.compiler.is_exporting() else x * 1.01, randn(3))


def caches(m, x):
    if m.table is None or len(m.table) < x.shape[0]:
        m.table = torch.arange(x.shape[0])[:, None] / 2
    m.calls += 1
    m.seen.append(x)
    m.box.last = x.sum()
    return x + m.table[: x.shape[0]]


@pytest.mark.filterwarnings("ignore:The tensor attribute")
def test_harmless_caches_and_counters_pass_and_are_put_back():
    seen, box = [], SimpleNamespace()
    model = Holding(caches, table=None, calls=0, seen=seen, box=box)
    program = compiled(model, randn(3, 2), shapes=(({0: Dim("n", max=9)},),))
    assert (model.table, model.calls, seen, vars(box)) == (None, 0, [], {}) and model.seen is seen
    for x in (randn(1, 2), randn(9, 2)):
        assert_matches(rushlight.load(program)(x), model(x))


TABLES = {}


@functools.cache
def ramp(length):
    return torch.arange(length) / 2


def test_caches_outside_the_module_pass_and_keep_no_fake_tensors():
    steps, length = None, 0

    def forward(x):
        nonlocal steps, length
        if length != 3:
            steps, length = torch.ones(3).cumsum(0), 3
        return x * steps + ramp(3) + TABLES.setdefault("ones", torch.ones(3))

    x = randn(3)
    wanted = x * torch.tensor([1, 2, 3]) + torch.tensor([1, 1.5, 2])
    assert_matches([rushlight.load(compiled(forward, x))(x), forward(x)], [wanted, wanted])


def test_a_harmless_counter_in_a_closure_passes_and_counts_only_the_export():
    calls = 0

    def forward(x):
        nonlocal calls
        calls += 1
        return x * 2

    x = randn(3)
    assert_matches(rushlight.load(compiled(forward, x))(x), x * 2)
    assert calls == 1 and type(calls) is int


def test_a_cache_that_cannot_be_found_stops_no_compile():
    cached, x = functools.cache(lambda: torch.ones(3)), randn(3)
    hidden = SimpleNamespace(get=cached)
    assert_matches(rushlight.load(compiled(lambda x: x + hidden.get(), x))(x), x + 1)


def test_the_module_its_inputs_and_the_random_numbers_are_left_alone():
    def writes(m, x):
        random.random(), np.random.rand()
        m.layer.weight.mul_(0.5)
        m.plain.add_(1)
        m.total = m.total + x.add_(1)
        return m.layer(m.total) * m.plain

    model = Holding(writes, {"total": torch.ones(3)}, layer=nn.Linear(3, 3), plain=torch.ones(1))
    x = randn(3)
    twin, given, total, memory = copy.deepcopy(model), x.clone(), model.total, model.layer.weight.data_ptr()
    states = random.getstate(), np.random.get_state()[2], torch.get_rng_state().tolist()
    net = rushlight.load(compiled(model, x))
    assert states == (random.getstate(), np.random.get_state()[2], torch.get_rng_state().tolist())
    assert model.total is total and model.layer.weight.data_ptr() == memory
    assert_matches([x, model.plain, model.state_dict()], [given, twin.plain, twin.state_dict()], 0)
    with torch.no_grad():
        for _ in range(2):
            assert_matches(net(x.clone()), twin(x.clone()))


def test_a_module_in_training_keeps_its_running_statistics():
    model = nn.BatchNorm1d(3)
    with pytest.raises(rushlight.UnsupportedError, match="train"):
        rushlight.compile(model, (randn(4, 3),))
    assert not model.running_mean.any() and model.num_batches_tracked == 0


def centred(x):
    return x - x.mean(0) if x.shape[0] > 1 else x


@pytest.mark.parametrize("options", [{}, {"precision": "fp16"}])
def test_a_branch_at_a_size_of_one_that_was_asked_for_is_refused(options):
    with pytest.raises(rushlight.UnsupportedError, match=r"where axis 0 of input 'args_0' is 1: .*Dim's min"):
        compiled(centred, torch.zeros(3, 2), shapes=[{0: Dim("n", min=1)}], **options)


@pytest.mark.parametrize("size", [Dim("n"), Dim("n", max=8), Dim("n", min=2), Dim.AUTO, Dim.DYNAMIC])
def test_other_ranges_admit_a_size_of_one_only_where_it_is_right(size):
    check(torch.exp, randn(3, 2), shapes=[{0: size}], then=[(randn(1, 2),)])
    net = check(centred, randn(3, 2), shapes=[{0: size}], then=[(randn(2, 2),)])
    with pytest.raises(rushlight.InputError, match="2"):
        net(randn(1, 2))


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: x.relu() if x.shape[0] > 1 else x * 1, torch.zeros(3, 2)),
        (lambda x: x.cumsum(0) if x.shape[0] > 1 else x * 2, torch.zeros(3, dtype=torch.int64)),
        (lambda x: centred(x).argmax(1), torch.tensor([[2.0, 1], [0, 3]])),
        (lambda x: torch.cat([x + 1e4, centred(x / 10)], 1), torch.ones(3, 2)),
        (lambda x: centred(x) / (x.std(0, correction=0) + 1e-8) if x.shape[0] > 1 else x, torch.eye(3)),
        (lambda x: x.clamp(-9, 9) if x.shape[0] > 1 else x * 1, torch.eye(3)),
        (lambda x: x * x if x.shape[0] > 1 else x * 1, torch.ones(3, 4, dtype=torch.int64)),
        (lambda x: x.cumsum(0) if x.shape[0] > 1 else x * 2, torch.zeros(3, 4, dtype=torch.bool)),
        (lambda x: x[0] if x.shape[0] == 1 else x, torch.ones(3, 2)),
    ],
)
def test_branches_at_a_size_of_one_that_are_easy_to_miss(function, x):
    with pytest.raises(rushlight.UnsupportedError, match="is 1"):
        compiled(function, x, shapes=[{0: Dim("n", min=1)}])


def test_another_way_to_the_same_result_at_a_size_of_one():
    def softmax(x):
        return x.softmax(1) if x.shape[0] > 1 else x.exp() / x.exp().sum()

    check(softmax, randn(3, 4), shapes=[{0: Dim("n", min=1)}], then=[(randn(1, 4),)])


def test_floats_that_give_a_size_are_not_made_larger():
    def stretched(durations):
        frames = torch.arange(3).repeat_interleave(durations.abs().long())
        note(frames.shape[0])
        return frames

    lengths, note = spy()
    check(stretched, torch.tensor([1.0, 2, 3]))
    assert max(each for each in lengths if isinstance(each, int)) == 6


def test_a_size_of_one_at_which_a_reshape_becomes_a_view():
    def writes(x):
        y = x * 2
        y.T.reshape(-1).add_(1)
        return y

    net = check(writes, randn(3, 2), shapes=[{0: Dim("n")}], then=[(randn(2, 2),)])
    with pytest.raises(rushlight.InputError, match="2"):
        net(randn(1, 2))


def test_sizes_that_can_be_one_only_together():
    def joined(x, y, z):
        return torch.cat([x.expand(y.shape[0], -1), y, z], 1)

    sizes, ones = [{0: Dim.AUTO}] * 3, tuple(randn(3, 1, 2))
    check(joined, *randn(3, 4, 2), shapes=sizes, then=[ones])


def test_a_branch_at_a_size_of_zero():
    check(lambda x: x.sum(0), randn(3, 2), shapes=[{0: Dim("n")}], then=[(randn(0, 2),)])
    net = check(
        lambda x: x.sum(0) if x.shape[0] else x.new_ones(2),
        randn(3, 2),
        shapes=[{0: Dim("n")}],
        then=[(randn(1, 2),)],
    )
    with pytest.raises(rushlight.InputError):
        net(randn(0, 2))


def test_a_branch_that_two_sizes_of_one_take_together():
    sizes = [{0: Dim("a", min=1), 1: Dim("b", min=1)}]
    with pytest.raises(rushlight.UnsupportedError, match="is 1 and axis 1"):
        compiled(lambda x: -x if x.shape[0] == 1 and x.shape[1] == 1 else x, randn(3, 4), shapes=sizes)


def test_a_branch_at_a_size_of_one_that_only_state_reveals():
    def step(m, x):
        y = x + m.past if x.shape[0] == 1 else x * 1
        m.past.copy_(x[-1])
        return y

    with pytest.raises(rushlight.UnsupportedError, match="is 1"):
        compiled(Holding(step, {"past": torch.zeros(2)}), randn(3, 2), shapes=(({0: Dim("n", min=1)},),))


def test_a_branch_at_a_size_of_one_that_only_writes_state():
    def step(m, x):
        y = x + m.past
        if x.shape[0] == 1:
            m.past.copy_(x[0])
        return y

    with pytest.raises(rushlight.UnsupportedError, match="is 1"):
        compiled(Holding(step, {"past": torch.zeros(2)}), randn(3, 2), shapes=(({0: Dim("n", min=1)},),))


def test_a_branch_at_a_size_of_one_behind_indices():
    sizes = [{0: Dim("n", min=1)}, None]
    with pytest.raises(rushlight.UnsupportedError, match="is 1"):
        compiled(lambda x, i: centred(x)[i], randn(5, 2), torch.tensor([4, 2]), shapes=sizes)


def test_an_exported_program_keeps_to_its_range():
    exported = torch.export.export(nn.Tanh(), (randn(3),), dynamic_shapes=({0: Dim.AUTO},))
    with pytest.raises(rushlight.InputError, match="2"):
        rushlight.load(rushlight.compile(exported))(randn(1))


def test_sizes_that_the_module_rejects_or_that_are_dear_are_skipped():
    lengths, note = spy()

    def pairs(x):
        note(x.shape[0])
        return (x @ x.T).max(0).values

    check(pairs, randn(4, 2), shapes=[{0: Dim("n", max=20_000)}])
    assert max(each for each in lengths if isinstance(each, int)) == 4
    check(pairs, randn(4, 2), shapes=[{0: Dim("n", max=50)}])
    assert 50 in [each for each in lengths if isinstance(each, int)]


def test_an_example_that_eager_pytorch_has_no_memory_for_is_not_run():
    def table(x):
        note(type(x) is torch.Tensor)
        return x[:, None].expand(-1, 1 << 20).amax(1)

    is_real, note = spy()
    compiled(table, randn(1 << 10))
    assert is_real == [False]


def test_a_loop_that_never_ends_on_an_empty_input():
    def doubled(x):
        return torch.while_loop(lambda x: x.sum() < 100, lambda x: (x * 2,), (x,))[0]

    check(doubled, torch.rand(3), shapes=[{0: Dim("n")}])


def test_one_tensor_given_twice():
    x = randn(3)
    with pytest.raises(rushlight.UnsupportedError, match="differs from its module"):
        compiled(lambda a, b: a if a is b else a + b, x, x)
    with pytest.raises(rushlight.UnsupportedError, match="exported with one tensor"):
        rushlight.compile(torch.export.export(Holding(lambda m, a, b: a - b), (x, x)))
    check(Holding(lambda m, a: a - m.centre, centre=x), x, then=[(randn(3),)])


def summed_two_ways(x, weight):
    return x @ weight, (x.flip(1) @ weight.flip(0))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: torch.stack(summed_two_ways(x, w)).argmax(0),
        lambda x, w: w[:2][torch.stack(summed_two_ways(x, w)).argmax(0)],
        lambda x, w: torch.sub(*summed_two_ways(x, w)),
        lambda x, w: torch.gt(*summed_two_ways(x, w)).nonzero(),
        lambda x, w: ((x @ w) * 1e6).sin(),
        lambda x, w: nn.functional.layer_norm(x @ w + 1e5, [8]),
        lambda x, w: (x.half() @ w.half()).float().exp(),
        lambda x, w: torch.empty_like(x),
    ],
)
def test_ties_and_magnified_rounding_pass(function):
    x, weight = randn(8, 600), randn(600, 8) / 8
    assert bytes(compiled(function, x, weight)) == bytes(compiled(function, x, weight, verify=False))


@pytest.mark.parametrize("value", [torch.nan, torch.inf, 3e38])
def test_examples_that_are_no_data_pass_and_hide_nothing(value):
    x, layers = torch.full((3, 8), value), nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8))
    compiled(layers, x)
    with pytest.raises(rushlight.UnsupportedError):
        compiled(centred, x, shapes=[{0: Dim("n", min=1)}])


def test_padding_in_a_transformer_is_no_difference():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    x, is_padding = randn(2, 4, 8), torch.arange(4) >= torch.tensor([[4], [2]])
    net = rushlight.load(rushlight.compile(encoder, (x,), kwargs={"src_key_padding_mask": is_padding}))
    assert_matches(net(x, src_key_padding_mask=is_padding), encoder(x, src_key_padding_mask=is_padding))


def test_a_fault_of_the_compiler_is_refused(monkeypatch):
    wrong = compiled(lambda x: x.sin() * 1.05, randn(5))._native
    monkeypatch.setattr(rushlight._native, "compile", lambda *_: wrong)
    with pytest.raises(rushlight.UnsupportedError, match="graph is right"):
        compiled(torch.sin, randn(5))
