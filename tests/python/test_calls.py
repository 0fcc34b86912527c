import subprocess
import sys
import zipfile
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rushlight
import torch
from checks import assert_matches, check, compiled
from torch import nn, randn

Pair = namedtuple("Pair", "low high")


class Nested(nn.Module):
    def forward(self, x, extras, factor, *, shift, mode="add"):
        y = x * factor + extras["pair"][0] - extras["pair"][1] + shift
        return {"range": Pair(y.min(), y.max()), 3: [y, None], "mode": mode, "limit": float("inf")}


@pytest.fixture(scope="module")
def nested():
    args, kwargs = (randn(3), {"pair": (randn(3), randn(1))}, 2.0), {"mode": "add", "shift": randn(())}
    return rushlight.load(rushlight.compile(Nested(), args, kwargs=kwargs)), args, kwargs


@pytest.fixture(scope="module")
def conv():
    module = nn.Conv2d(3, 4, 3).eval().requires_grad_(False)
    return module, rushlight.compile(module, (randn(2, 3, 6, 5),))


def test_arguments_and_results_keep_their_structure(nested):
    net, args, kwargs = nested
    result = net(args[0], factor=2.0, extras=args[1], **kwargs)
    assert_matches(result, Nested()(*args, **kwargs))
    assert result["range"].low <= result["range"].high


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"factor": 3.0}, "'factor' is 3.0, but export fixed it at 2.0"),
        ({"mode": "sub"}, "'mode' is 'sub', but export fixed it at 'add'"),
        ({"extras": {"other": 1}}, r"'extras' is a dict with the keys \['other'\], but .* \['pair'\]"),
        ({"extras": {"pair": [1]}}, "is a list of 1, but the model wants a tuple of 2"),
        ({"shift": 1.0}, "'shift' is a float, but must be a NumPy array or a torch tensor"),
        ({"scale": 1}, "'scale' is unknown"),
    ],
)
def test_a_wrong_structure_is_named(nested, change, message):
    net, args, kwargs = nested
    with pytest.raises(rushlight.InputError, match=message):
        net(args[0], **{"extras": args[1], "factor": 2.0, **kwargs, **change})


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((), r"got 0 inputs, but the model wants 1 \(input\)"),
        ((randn(1), randn(1)), "got 2 inputs, but the model wants 1"),
        ((np.zeros((2, 3, 6, 5)),), "'input' is float64, but the model wants float32"),
        ((randn(2, 3, 5, 6),), r"'input' has shape \[2, 3, 5, 6\], but the model wants \[2, 3, 6, 5\]"),
        ((randn(3, 6, 5),), r"'input' has shape \[3, 6, 5\], but the model wants \[2, 3, 6, 5\]"),
        ((np.array(["text"]),), "'input' has the type <U4"),
        ((randn(2, 3, 6, 5, device="meta"),), "'input' must be a plain tensor on the CPU"),
    ],
)
def test_a_wrong_input_is_named(conv, args, message):
    with pytest.raises(rushlight.InputError, match=message):
        rushlight.load(conv[1])(*args)


@pytest.mark.parametrize(
    "rearrange",
    [
        lambda x: np.ascontiguousarray(x.transpose(0, 2, 3, 1)).transpose(0, 3, 1, 2),
        np.asfortranarray,
        lambda x: x[::-1, :, ::-1],
        lambda x: np.broadcast_to(x[:1, :, :1], x.shape),
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(b"." + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    ],
)
def test_any_strides_give_the_right_result(conv, rearrange):
    module, program = conv
    x = rearrange(randn(2, 3, 6, 5).numpy())
    result = rushlight.load(program)(x)
    assert isinstance(result, np.ndarray)
    assert_matches(result, module(torch.from_numpy(x.astype(np.float32))))


def test_a_channels_last_example_takes_either_layout():
    x = randn(2, 3, 6, 5)
    model = nn.Sequential(nn.Conv2d(3, 6, 3), nn.Sigmoid()).to(memory_format=torch.channels_last)
    check(model, x.contiguous(memory_format=torch.channels_last), then=[(x,)])


def test_results_are_fresh_unless_out_is_given(conv):
    module, program = conv
    net, x, y = rushlight.load(program), randn(2, 3, 6, 5), randn(2, 3, 6, 5)
    first, out = net(x), torch.empty(3, 4, 4, 2).permute(3, 1, 2, 0)
    assert net(y, out=out) is out
    assert_matches((first, out), (module(x), module(y)))
    with pytest.raises(
        rushlight.InputError, match=r"is float32\[3\], but the result is float32\[2, 4, 4, 3\]"
    ):
        net(x, out=torch.empty(3))
    with pytest.raises(rushlight.InputError, match="share memory"):
        net(x, out=torch.empty(1).expand(out.shape))


def test_out_may_be_the_input():
    x = randn(40, 40)
    expected = x.T + 1
    assert_matches(rushlight.load(compiled(lambda x: x.T + 1, x))(x, out=x), expected)


def test_numpy_gets_bfloat16_as_float32():
    x = randn(5)
    assert_matches(rushlight.load(compiled(lambda x: x.bfloat16(), x))(x.numpy()), x.bfloat16().float(), 0)


def test_threads_may_share_a_model(conv):
    module, program = conv
    net, inputs = rushlight.load(program, threads=2), list(randn(200, 2, 3, 6, 5))
    with ThreadPoolExecutor(4) as pool:
        assert_matches(list(pool.map(net, inputs)), [module(x) for x in inputs])


def test_bytes_and_files_load_without_torch(conv, tmp_path):
    module, program = conv
    program.save(tmp_path / "conv.pte")
    script = """
import sys
sys.modules["torch"] = None
import numpy, rushlight
x = numpy.ones((2, 3, 6, 5), "f")
print(*(rushlight.load(source)(x).sum() for source in ("conv.pte", open("conv.pte", "rb").read())))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert list(map(float, printed.split())) == pytest.approx(
        [module(torch.ones(2, 3, 6, 5)).sum().item()] * 2, 1e-4
    )


@pytest.mark.parametrize("isa", ["generic", "portable"])
def test_a_lower_instruction_set_can_be_forced(conv, monkeypatch, isa):
    module, program = conv
    monkeypatch.setenv("RUSHLIGHT_ISA", isa)
    net, x = rushlight.load(program), randn(2, 3, 6, 5)
    assert net.isa == isa
    assert_matches(net(x), module(x))


def test_an_archive_with_wide_offsets(tmp_path, monkeypatch):
    """As one of over 4 GB has them."""
    model, x = torch.nn.Linear(3, 2), torch.randn(3)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "plain.pt2")
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 0)
    with (
        zipfile.ZipFile(tmp_path / "plain.pt2") as plain,
        zipfile.ZipFile(tmp_path / "wide.pt2", "w") as wide,
    ):
        for index, name in enumerate(plain.namelist()):
            wide.writestr(name, plain.read(name), zipfile.ZIP_DEFLATED if index % 2 else zipfile.ZIP_STORED)
    assert_matches(rushlight.load(rushlight.compile(tmp_path / "wide.pt2"))(x), model(x))
