"""Files written with runtime="executorch" give PyTorch's results in ExecuTorch's own runtime."""

import subprocess

import pytest
import rushlight
import torch
import torch.nn.functional as F
from checks import Function, as_module, assert_matches, compiled, decibels
from executorch.exir import schema
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.runtime import Runtime
from their_files import flat, their_method
from torch import nn, randn
from torch._higher_order_ops.map import map as each_row
from torch.export import Dim

ROWS = [{0: Dim("rows", min=2, max=9)}]


def for_them(model, *args, **options):
    return bytes(compiled(model, *args, runtime="executorch", **options))


def check(model, *args, then=(), **options):
    content = for_them(model, *args, **options)
    method = their_method(content)
    for given in (args, *then):
        with torch.no_grad():
            assert_matches(method(*given), flat(as_module(model)(*given)))
    return content


def plan_of(content):
    return deserialize_pte_binary(content).program.execution_plan[0]


def calls_in(content):
    """Each instruction as its operator's name, or as its class."""
    plan = plan_of(content)
    names = [f"{op.name}.{op.overload}" for op in plan.operators]
    steps = [instruction.instr_args for instruction in plan.chains[0].instructions]
    return [names[step.op_index] if isinstance(step, schema.KernelCall) else type(step) for step in steps]


def test_layers():
    def forward(m, x):
        y = F.hardswish(m.norm(m.conv(F.pad(x, (1, 0, 2, 1)))))
        y = torch.cat([m.up(y)[:, :, 1:-1:2, :8], F.interpolate(y, (6, 8), mode="bilinear")], 1)
        z = F.max_pool2d(y, 3, 2, ceil_mode=True).flatten(2)
        return F.scaled_dot_product_attention(z, z, F.layer_norm(z, z.shape[-1:]), is_causal=True), z.argmax(
            1
        )

    layers = {
        "conv": nn.Conv2d(3, 4, 3, 2),
        "norm": nn.BatchNorm2d(4),
        "up": nn.ConvTranspose2d(4, 2, 3, 2, 1, 1),
    }
    check(Function(forward, **layers), randn(2, 3, 12, 10))


def test_sizes_round_as_in_python():
    def forward(x):
        n = x.shape[0]
        numbers = (
            (3 - n) % 4,
            n % (n - 11),
            (3 - n) // 2,
            n // -4,
            n % 3,
            torch.sym_max(n, 4),
            torch.sym_int(n * 0.7),
        )
        return [x + number for number in numbers], (torch.arange(n) - 4) % 3, (torch.arange(n) - 4) // 3

    check(forward, randn(5), shapes=ROWS, then=[(randn(n),) for n in range(2, 10)])


def test_sizes_vary_inside_branches_and_loops():
    def branches(x):
        def halved(x):
            return x.reshape(-1, 2).sum(0) * torch.arange(x.shape[0] // 2 + 3).sum()

        return torch.cond(x.shape[0] > 4, halved, lambda x: x.reshape(-1, 2)[x.shape[0] - 1].cos(), (x,))

    def mapped(x):
        return each_row(lambda row, all: (row + all.sum(0)).tanh() / all.shape[0], x, x * 2)

    def repeated(x):
        def body(i, y):
            return i + 1, torch.cond(y.sum() > 0, lambda y: y.flip(0) - 1, lambda y: y + y.shape[0], (y,))

        return torch.while_loop(lambda i, y: i < y.shape[0] - 2, body, (torch.tensor(0), x))

    for forward in (branches, mapped, repeated):
        check(forward, randn(6, 4), shapes=ROWS, then=[(randn(n, 4),) for n in (2, 9, 3, 5)])


def test_numbers_are_inputs_and_outputs_too():
    check(
        lambda n, x, flag: (x * n, x.shape[0] - 1, 2.5, flag), 3, randn(4), True, shapes=[None, *ROWS, None]
    )


def test_sizes_that_depend_on_data():
    check(lambda x: x[x > 0].exp(), randn(12), then=[(randn(12),), (-torch.rand(12),)])


def test_empty_tensors():
    def forward(x, w):
        rows = x[x[:, 0] > 0]
        return rows.T @ rows, F.linear(rows.T, rows.T, w), rows.amax(1), rows.long().sum(0)

    check(forward, randn(6, 3), randn(3), then=[(-torch.rand(6, 3), randn(3)), (torch.rand(6, 3), randn(3))])


def test_integers_and_doubles_keep_their_digits():
    def forward(n, x):
        return n.sum(), n.sum(0), n % 1000, torch.fmod(-n, 7), n // 3, (x.sum(1) - 3, x.mean() - 1)

    n, x = torch.randint(2**40, 2**41, (4, 3)), 1 + 1e-9 * torch.rand(4, 3, dtype=torch.float64)
    *integers, sums, mean = their_method(for_them(forward, n, x))(n, x)
    assert all(map(torch.equal, integers, forward(n, x)[:-1]))
    torch.testing.assert_close((sums, mean), forward(n, x)[-1], rtol=1e-4, atol=0)


def test_a_named_operator_may_take_numbers_for_tensors_and_give_a_list():
    names = {"aten.add": "aten::add.out", "aten.split_with_sizes_copy": "aten::split_with_sizes_copy.out"}
    forward = lambda x, n: (torch.split_with_sizes_copy(x + 1, [1, 2]), n + 2)  # noqa: E731
    check(forward, randn(3, 4), torch.arange(3, dtype=torch.int32), custom_ops=names)


def test_we_read_its_branches_and_written_inputs_back():
    def forward(x, total):
        total.add_(x)
        return torch.cond(x.sum() > 0, lambda x: (x.sin(), x.max(0)[0]), lambda x: (x * 2, x[0] + 1), (x,))

    net = rushlight.load(for_them(forward, randn(3, 2), randn(3, 2)))
    for x in (torch.rand(3, 2), -torch.rand(3, 2)):
        ours, theirs = torch.ones(3, 2), torch.ones(3, 2)
        assert_matches((net(x, ours), ours), (forward(x, theirs), theirs))


def test_a_named_operator_replaces_only_its_own():
    def forward(x):
        def first(x):
            return x.sin() * (x.shape[0] // 2 + 1)

        return torch.cond(x.sum() > 0, first, lambda x: x.cos(), (x.relu(),))

    content = for_them(forward, randn(5), shapes=ROWS, custom_ops={torch.ops.aten.sin.default: "mine::sine"})
    calls = calls_in(content)
    start, middle = (i for i, call in enumerate(calls) if call is schema.JumpFalseCall)
    wanted = {
        "mine::sine.out",
        "executorch_prim::floordiv.Scalar",
        "executorch_prim::add.Scalar",
        "aten::mul.out",
    }
    assert wanted <= set(calls[start:middle])
    assert {"aten::sym_size.int", "aten::relu.out"} <= set(calls[:start])
    assert "aten::cos.out" in calls[middle:]
    assert "aten::sin.out" not in calls


def test_a_named_operator_gets_all_arguments_in_order():
    def forward(x):
        return (
            F.elu(x, 2),
            F.gelu(x, approximate="tanh"),
            x.cumsum(0, dtype=torch.float64),
            torch.var_mean(x, [0, 1]),
        )

    names = {"aten.elu": "aten::elu", "aten.gelu": "aten::gelu.out", "aten.cumsum": "aten::cumsum.out"}
    content = check(
        forward, randn(3, 4), custom_ops=names | {"aten.var_mean": "aten::var_mean.correction_out"}
    )
    assert len(calls_in(content)) == 4


def test_state_starts_as_exported_and_is_shared():
    x, total = randn(4), randn(4)
    add = Function(lambda m, x: m.total.add_(x) + m.count.add_(1), total=total, count=torch.zeros(1))
    scale = Function(lambda m, x: m.total * x, total=total)
    methods = {"add": rushlight.Method(add, (x,)), "scale": rushlight.Method(scale, (x,))}
    program = Runtime.get().load_program(bytes(rushlight.compile(methods, runtime="executorch")))
    loaded = {name: program.load_method(name) for name in methods}
    for name in ("scale", "add", "scale", "add", "scale"):
        assert_matches(loaded[name].execute([x])[0], methods[name].module(x))


def test_what_would_be_wrong_fails_the_run():
    rows = Dim("rows", min=2, max=9)
    method = their_method(
        for_them(lambda x, y: x + y, randn(5, 2), randn(5, 2), shapes=[{0: rows}, {0: rows}])
    )
    for x, y in [((4, 2), (1, 2)), ((4, 1), (4, 1)), ((12, 1), (12, 1))]:
        with pytest.raises(RuntimeError):
            method(randn(x), randn(y))
    rows, columns = torch.tensor([0, -1]), torch.tensor([2, 0])
    method = their_method(check(lambda x, i, j: x[i, j], randn(3, 3), rows, columns))
    with pytest.raises(RuntimeError):
        method(randn(3, 3), rows, columns + 1)


def test_quantized_weights_stay_integers():
    import executorch.kernels.quantized  # noqa: F401

    module, x = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 8)), randn(8, 256)
    options = {"quantize": "int8", "calibration": [(x,)]}
    content = for_them(module, x, **options)
    assert len(content) < 1.2 * 256 * 264
    assert decibels(their_method(content)(x)[0], rushlight.load(compiled(module, x, **options))(x)) > 45


def test_ethos_u_partitions_have_its_name(tmp_path):
    module, x = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU()), randn(1, 3, 8, 8)
    options = {"target": "ethos-u55-128", "quantize": "int8", "calibration": [(x,)]}
    program = compiled(module, x, runtime="executorch", **options)
    read = deserialize_pte_binary(bytes(program)).program
    (delegate,) = read.execution_plan[0].delegates
    assert delegate.id == "EthosUBackend"
    payload = read.backend_delegate_data[delegate.processed.index].data
    assert payload == program.partitions[0].payload == compiled(module, x, **options).partitions[0].payload
    program.save(tmp_path / "theirs.pte")
    assert rushlight.compile(tmp_path / "theirs.pte").partitions[0].payload == payload
    assert calls_in(bytes(program)) == [
        "quantized_decomposed::quantize_per_tensor.out",
        schema.DelegateCall,
        "quantized_decomposed::dequantize_per_tensor.out",
    ]


def test_the_command_writes_it_and_we_run_it_too(tmp_path):
    module, x = nn.Linear(3, 5), randn(2, 3)
    torch.export.save(torch.export.export(module, (x,)), tmp_path / "model.pt2")
    subprocess.run(["rushlight", "compile", "model.pt2", "--runtime", "executorch"], cwd=tmp_path, check=True)
    assert_matches(their_method((tmp_path / "model.pte").read_bytes())(x), [module(x)])
    assert_matches(rushlight.load(compiled(module, x, runtime="executorch", shapes=ROWS))(x), module(x))


@pytest.mark.parametrize(
    ("forward", "options", "message"),
    [
        (lambda x: x.sort().values, {}, r"aten\.sort.*\.py:\d+.*no kernel for sorting"),
        (torch.lgamma, {}, r"aten\.lgamma.*no kernel for aten::lgamma"),
        (torch.sin, {"custom_ops": {"aten.sin": "aten::sine"}}, "no kernel for aten::sine"),
        (torch.sin, {"custom_ops": {"aten.sin": "sine"}}, "my::scale.out.*'sine'"),
        (nn.Linear(5, 2), {"quantize": "da8w8"}, "cannot be quantized dynamically"),
        (torch.sin, {"shapes": [{0: Dim("n")}]}, "needs a bound"),
        (torch.sin, {"target": "tosa:TOSA-1.0+FP"}, "no back end for the target tosa"),
    ],
)
def test_what_it_lacks_is_named(forward, options, message):
    with pytest.raises(rushlight.UnsupportedError, match=message):
        for_them(forward, randn(5), **options)
