import random
import zipfile

import pytest
import rushlight
import torch
from checks import compiled
from torch import nn, randn


class Exotic(nn.Module):
    def forward(self, x):
        y = torch.linalg.ldl_factor_ex(x)[0]
        return torch.cond(y.sum() > 0, lambda y: y.hash_tensor().float(), lambda y: y.sum(), (y,))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, module, x = tmp_path_factory.mktemp("files"), nn.Linear(3, 4), randn(2, 3)
    torch.export.save(torch.export.export(module, (x,)), folder / "model.pt2")
    rushlight.compile(folder / "model.pt2").save(folder / "model.pte")
    torch.save(module.state_dict(), folder / "checkpoint")
    with pytest.warns():
        torch.jit.trace(module, x).save(folder / "script")
    (folder / "onnx").write_bytes(b"\x08\x0a\x12\x07pytorch")
    (folder / "empty").touch()
    for name in ("model.pt2", "model.pte"):
        (folder / f"cut-{name}").write_bytes((folder / name).read_bytes()[:-100])
    return folder


def test_all_unsupported_operators_are_listed_with_their_lines():
    with pytest.raises(rushlight.UnsupportedError) as caught:
        rushlight.compile(Exotic(), (randn(2, 2),))
    line = Exotic.forward.__code__.co_firstlineno
    assert caught.value.operators == ("aten.hash_tensor.default", "aten.linalg_ldl_factor_ex.default")
    assert caught.match(rf"hash_tensor.*test_errors.py:{line + 2}\n.*ldl_factor.*test_errors.py:{line + 1}")


def test_a_recurrent_layer_has_the_users_line_and_no_warning(recwarn):
    class Listener(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.GRU(4, 4)

        def forward(self, x):
            return self.layer(x)[0]

    content = bytes(rushlight.compile(Listener().eval(), (randn(3, 1, 4),)))
    assert b"test_errors.py:" in content and b"_recurrence.py" not in content
    assert not [each for each in recwarn if "_flat_weights" in str(each.message)]


@pytest.mark.parametrize(
    "layer", [nn.BatchNorm1d(3), nn.Dropout(), nn.TransformerEncoderLayer(4, 1, batch_first=True)]
)
def test_training_mode_is_named(layer):
    with pytest.raises(rushlight.UnsupportedError, match=r"training mode; call model.eval\(\)"):
        rushlight.compile(layer, (randn(2, 3, 4),))


@pytest.mark.parametrize("action", [rushlight.compile, rushlight.load])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("checkpoint", "a torch.save checkpoint; .*torch.export.save"),
        ("script", "a TorchScript archive; .*torch.export.save"),
        ("onnx", "an ONNX model; .*torch.export.save"),
        ("empty", "it is empty"),
        ("cut-model.pt2", "truncated"),
    ],
)
def test_a_foreign_file_is_named(files, action, name, message):
    with pytest.raises(rushlight.FormatError, match=f"{name}: .*{message}"):
        action(files / name)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda files: rushlight.load(files / "model.pt2"), "an exported program; turn it into a .pte"),
        (lambda files: rushlight.load(files / "cut-model.pte"), r"truncated: \d+ of its \d+ bytes"),
        (lambda files: rushlight.load(files / "absent"), "absent: No such file"),
        (lambda files: rushlight.load(files), "directory"),
        (lambda files: rushlight.load(3), "must be a path"),
        (lambda files: rushlight.load(files / "model.pte", threads=-1), "threads is -1"),
        (lambda files: rushlight.load(files / "model.pte", threads="2"), "threads is '2'"),
        (lambda files: rushlight.compile(files / "model.pte"), "a compiled .pte program; run it"),
        (lambda files: rushlight.compile(files / "model.pt2", target="gpu"), "no target 'gpu'"),
        (lambda files: rushlight.compile(files / "model.pt2").save(files / "no" / "x"), "No such file"),
        (lambda files: rushlight.compile(nn.ReLU()), "needs example inputs"),
        (lambda files: rushlight.compile(nn.ReLU(), randn(2)), r"must be a tuple, such as \(x,\)"),
        (lambda files: rushlight.compile({}), "no method"),
        (lambda files: compiled(lambda x: x if x.sum() > 0 else -x, randn(2)), "torch.export cannot export"),
        (lambda files: compiled(lambda x: x.cdouble(), randn(2)), "a type that Rushlight lacks"),
    ],
)
def test_misuse_is_explained(files, action, message):
    with pytest.raises(rushlight.Error, match=message):
        action(files)


def test_a_damaged_graph_never_crashes_the_compiler(files, tmp_path):
    with zipfile.ZipFile(files / "model.pt2") as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    rng, refused = random.Random(0), 0
    for _ in range(300):
        name = rng.choice([name for name in entries if name.endswith(("model.json", "weights_config.json"))])
        text = bytearray(entries[name])
        text[rng.choice([at for at, letter in enumerate(text) if chr(letter).isalnum()])] = rng.choice(
            b"0179x"
        )
        with zipfile.ZipFile(tmp_path / "damaged.pt2", "w") as archive:
            for each, content in (entries | {name: bytes(text)}).items():
                archive.writestr(each, content)
        try:
            rushlight.compile(tmp_path / "damaged.pt2")
        except rushlight.Error:
            refused += 1
    assert refused > 50


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"custom_ops": {"aten.gelux": "mine"}}, "'aten.gelux', which the model does not call"),
        ({"custom_ops": {"gelu": "mine"}}, "one such as aten.gelu"),
        ({"custom_ops": ["aten.gelu"]}, "must be a dict"),
        ({"passes": None}, "Rewrite"),
    ],
)
def test_slips_in_options(options, message):
    with pytest.raises(rushlight.InputError, match=message):
        compiled(nn.GELU(), randn(3), **options)


def test_a_fixed_number_keeps_its_type():
    net = rushlight.load(compiled(torch.mul, torch.arange(3), 2))
    with pytest.raises(rushlight.InputError, match=r"2\.0"):
        net(torch.arange(3), 2.0)
