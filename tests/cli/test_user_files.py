"""Files and names as people and other programs write them, and outputs that must not replace inputs."""

import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import rushlight
import torch
from checks import assert_matches
from torch import nn


class Digits(nn.Module):
    def forward(self, first, second, Third):
        return 100 * first + 10 * second + Third


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    layer, x = nn.Linear(4, 8).eval(), torch.randn(3, 4)
    torch.export.save(torch.export.export(layer, (x,)), folder / "model.pt2")
    rushlight.compile(folder / "model.pt2").save(folder / "model.pte")
    rushlight.compile(Digits(), tuple(torch.ones(1) for _ in range(3))).save(folder / "digits.pte")
    np.save(folder / "x.npy", x)
    np.save(folder / "wanted.npy", layer(x).detach())
    (folder / "samples/night").mkdir(parents=True)
    np.save(folder / "samples/a.npy", x / 2)
    np.save(folder / "samples/night/b.npy", x)
    return folder


@pytest.fixture(autouse=True)
def here(originals, tmp_path, monkeypatch):
    shutil.copytree(originals, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def command(line, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
    return subprocess.run(["rushlight", *line.split()], **options)


def work(line):
    result = command(line)
    assert result.returncode == 0, result.stderr


def assert_refused(line, message, **options):
    result = command(line, **options)
    assert result.returncode == 1 and message in result.stderr, result


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def in_int8(calibration):
    return rushlight.compile("model.pt2", quantize="int8", calibration=calibration)


@pytest.mark.parametrize(
    "files",
    [
        [{"Third": 3, "SECOND": 2, "first": 1}],
        [{"third": 3, "frist": 1, "second": 2}],
        [{"third": 3, "arr_0": 1, "arr_1": 2}],
        [{"first": 1, "b": 2, "c": 3}],
        [{"c": 1, "b": 2, "a": 3}],
        [{"second": 2}, 1, 3],
    ],
)
def test_arrays_go_to_the_inputs_that_they_name(files):
    names = [f"{i}.{'npz' if isinstance(file, dict) else 'npy'}" for i, file in enumerate(files)]
    for name, file in zip(names, files, strict=True):
        if isinstance(file, dict):
            np.savez(name, **{key: np.float32([value]) for key, value in file.items()})
        else:
            np.save(name, np.float32([file]))
    work(f"run digits.pte {' '.join(names)} -o y.npy")
    assert np.load("y.npy") == 123


def test_no_input_is_guessed():
    one = np.float32([1])
    np.savez("mixed.npz", third=one, b=one, a=one)
    assert_refused("run digits.pte mixed.npz", "'b' has none of the names first, second, third")
    np.savez("first.npz", first=one)
    assert_refused("run digits.pte first.npz first.npz first.npz", "two arrays are named 'first'")
    for name in ("first", "second", "third"):
        np.save(name, one)
    assert_refused("run digits.pte second.npy first.npy third.npy", "give them as first, second, third")
    np.save("other", one)
    assert_refused("run digits.pte second.npy first.npy other.npy", "give them as first, second, third")
    work("run digits.pte first.npy second.npy third.npy")
    work("run digits.pte first.npy first.npy first.npy")


@pytest.mark.parametrize(
    "header",
    [
        "{'descr':'<f4','fortran_order':False,'shape':(3,4)}",
        '{"shape": (3, 4, ), "descr": "float32", "fortran_order": False}',
        "{'shape': (3L, 4L), 'descr': 'f', 'fortran_order': True}",
        "{ 'fortran_order' : True ,\t'descr' : '>f4' ,\n 'shape' : ( 3 , 4 ) , }",
    ],
)
@pytest.mark.filterwarnings("ignore:Reading `.npy`")
def test_headers_mean_what_they_do_to_numpy(header):
    x = np.load("x.npy").astype(">f4" if ">" in header else "<f4")
    start = b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little") + header.encode()
    Path("other.npy").write_bytes(start + x.tobytes("F" if "True" in header else "C"))
    assert (np.load("other.npy") == x).all()
    work("run model.pte other.npy -o y.npy")
    assert_matches(np.load("y.npy"), np.load("wanted.npy"))


def test_no_part_of_an_array_file_is_lost_in_silence():
    content = Path("x.npy").read_bytes()
    Path("twice.npy").write_bytes(content * 2)
    assert_refused("run model.pte twice.npy", "several arrays")
    np.savez("x.npz", np.load("x.npy"))
    Path("x.npz").write_bytes(Path("x.npz").read_bytes().replace(content[-8:], bytes(8)))
    assert_refused("run model.pte x.npz", "does not match its checksum")


def test_endings_may_be_in_capitals():
    with zipfile.ZipFile("X.NPZ", "w") as archive:
        archive.writestr("INPUT.NPY", Path("x.npy").read_bytes())
    os.rename("model.pt2", "MODEL.PT2")
    work("compile MODEL.PT2")
    work("run MODEL.pte X.NPZ -o Y.NPY")
    assert_matches(np.load("Y.NPY", allow_pickle=False), np.load("wanted.npy"))
    work("inspect MODEL.pte --graph G.DOT")
    assert Path("G.DOT").read_text().startswith("digraph")
    work("compile MODEL.PT2 --target tosa:TOSA-1.0+FP -o BARE.TOSA")
    assert Path("BARE.TOSA").read_bytes()[4:8] == b"TOSA"
    os.rename("BARE.TOSA.json", "BARE.TOSA.JSON")
    work("compile BARE.TOSA.JSON -o again.pte")


@pytest.mark.parametrize(
    "options",
    [
        "--quantize int8 --observer min_max --rounding nearest --target cpu:aarch64 --calibration",
        "--runtime executorch --precision fp32 --quantize int8 --calibration",
        "--target tosa:TOSA-1.0+INT+int16,channels_last=false --quantize int8 --calibration",
    ],
)
def test_choices_may_be_in_any_case(options):
    for name, spell in {"usual": str, "lower": str.lower, "upper": str.upper}.items():
        words = [word if word.startswith("--") else spell(word) for word in options.split()]
        work(f"compile model.pt2 {' '.join(words)} x.npy -o {name}")
    assert len({Path(name).read_bytes() for name in ("usual", "lower", "upper")}) == 1


def test_statistics_as_windows_saves_them():
    (program := in_int8("x.npy")).save_statistics("RANGES.JSON")
    text = Path("RANGES.JSON").read_text()
    Path("RANGES.JSON").write_text(text, "utf-8-sig", newline="\r\n")
    assert bytes(in_int8("RANGES.JSON")) == bytes(program)
    Path("RANGES.JSON").write_text(text, "utf-16")
    with pytest.raises(rushlight.FormatError, match="save it as UTF-8"):
        in_int8("RANGES.JSON")


def test_a_misspelt_field_of_a_port_is_refused():
    work("compile model.pt2 --target tosa:TOSA-1.0+INT --quantize int8 --calibration x.npy -o bare.tosa")
    work("compile bare.tosa -o again.pte")
    ports = Path("bare.tosa.json")
    ports.write_text(ports.read_text().replace("zero_point", "zeroPoint"), "utf-8-sig")
    assert_refused("compile bare.tosa -o again.pte", "a port has no field 'zeroPoint'")


def test_a_zero_point_must_fit_its_port():
    """Qualcomm's tools give an offset, which is minus the zero point."""
    port = {"name": "x", "dtype": "uint8", "shape": [4], "scale": 0.1, "zero_point": -128}
    Path("parts.json").write_text(json.dumps({"target": "qnn:SM8650", "inputs": [port], "outputs": [port]}))
    assert_refused("compile parts.json -o parts.pte", "'x' is uint8, so it cannot have the zero point -128")


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    program = rushlight.compile(
        "~/model.pt2", quantize="int8", calibration=Path("~/samples"), dump="~/graphs"
    )
    program.save("~/a.pte", data="~/a.ptd")
    rushlight.inspect("~/a.pte", data="~/a.ptd", html="~/a.html")
    work("run a.pte x.npy --data=~/a.ptd --output=~/y.npy")
    assert {"graphs", "a.html", "y.npy"} <= set(os.listdir()) and "~" not in os.listdir()


def test_each_sample_of_a_folder_is_read_or_refused():
    wanted = bytes(in_int8([np.load("samples/a.npy"), np.load("x.npy")]))
    assert wanted != bytes(in_int8("samples/a.npy"))
    os.symlink("..", "samples/night/loop")
    for litter in (".DS_Store", "._a.npy", "Thumbs.db", "README.txt"):
        Path("samples", litter).write_text("no sample")
    os.rename("samples/night/b.npy", "samples/night/B.NPY")
    os.rename("samples/night", "samples/license")
    assert bytes(in_int8("samples")) == wanted
    Path("samples/license/c.csv").write_text("1,2,3,4")
    with pytest.raises(rushlight.InputError, match=r"c\.csv is no \.npy or \.npz file"):
        in_int8("samples")


@pytest.mark.parametrize(
    "line",
    [
        "compile model.pt2 --quantize int8 --calibration samples -o samples/night/b.npy",
        "compile model.pt2 --check samples -o link",
        "compile model.pt2 --quantize int8 --calibration x.npy -o out.json --save-statistics ./out.json",
        "compile model.pt2 --quantize int8 --calibration x.npy --save-data w.json --save-statistics w.json",
        "compile bare.tosa -o bare.tosa.json",
        "compile bare.tosa.json -o bare.tosa",
        "run bare.tosa.json x.npy -o bare.tosa",
        "run model.pte link -o samples/a.npy",
        "compare model.pte model.pt2 samples --values samples/night/b.npy",
    ],
)
def test_no_command_replaces_an_input(line):
    os.symlink("samples/a.npy", "link")
    rushlight.compile("model.pt2", target="tosa:TOSA-1.0+FP").save("bare.tosa")
    before = contents()
    assert_refused(line, "two outputs" if "--save-statistics" in line else "is also an input")
    assert contents() == before


def test_no_function_replaces_an_input():
    (program := in_int8("samples")).save_statistics("ranges.json")
    program.save("apart.pte", data="weights.ptd")
    os.link("model.pt2", "link")
    before = contents()
    for write in [
        lambda: program.save("link"),
        lambda: program.save("samples/night/b.npy", data="new.ptd"),
        lambda: in_int8("ranges.json").save("ranges.json"),
        lambda: rushlight.load("apart.pte", data="weights.ptd")._program.save("weights.ptd"),
        lambda: rushlight.inspect(program, html="model.pt2"),
        lambda: rushlight.compare(program, "model.pt2", "samples", values="samples/night/b.npy"),
    ]:
        with pytest.raises(rushlight.InputError, match="is also an input"):
            write()
    assert contents() == before
    program.save("apart.pte", data="weights.ptd")


@pytest.mark.parametrize("flag", ["", "--checksum", "--no-checksum"])
def test_the_command_writes_checksums_unless_told_not_to(flag):
    work(f"compile model.pt2 {flag}")
    assert rushlight.inspect("model.pte")["has_checksum"] == (flag != "--no-checksum")


def test_a_save_goes_where_a_link_leads():
    os.symlink("samples/new.pte", "link")
    work("compile model.pt2 -o link")
    assert os.path.islink("link") and Path("samples/new.pte").read_bytes() == Path("model.pte").read_bytes()


@pytest.mark.parametrize("line", ["--help", "--version", "inspect model.pte", "run model.pte x.npy"])
def test_a_full_standard_output_is_a_failure(line):
    with open("/dev/full", "w") as full:
        assert_refused(line, "No space left", stdout=full)


def test_a_failed_write_is_a_failure_and_leaves_nothing():
    assert_refused("run model.pte x.npy -o /dev/full", "No space left")
    before = contents()
    line = ["prlimit", "--fsize=100", "rushlight", "compile", "model.pt2"]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == 1 and "cannot write model.pte" in result.stderr and contents() == before
