"""Every file that a release wrote still opens, and gives its results. The files are never rewritten."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import rushlight
from checks import decibels
from their_files import flat
from tiny_models import ASSISTANT, WEATHER, chat_tokenizer

from compatibility import write_npus
from compatibility.models import cases, exported

HERE = Path(__file__).parent
PROGRAMS = sorted(HERE.glob("version_*/*.pte"))


def data_of(path):
    return list(path.parent.glob(f"{path.stem}.ptd"))


@pytest.mark.parametrize("isa", ["", "portable", "generic"])
@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_program_gives_its_results(path, isa, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_ISA", isa)
    arrays = np.load(path.with_suffix(".npz"))
    inputs, outputs = (
        [arrays[name] for name in arrays if name.startswith(kind)] for kind in ("input", "output")
    )
    results = flat(rushlight.load(path, data=data_of(path))(*inputs))
    for got, want, least in zip(results, outputs, arrays["least_db"], strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape) and decibels(got, want) >= least


@pytest.mark.qnn
def test_a_program_for_qualcomm_gives_its_results(monkeypatch):
    test_a_program_gives_its_results(write_npus.FOLDER / "qnn.pte", "", monkeypatch)


def test_a_program_for_ethos_u_gives_its_driver_the_same():
    wanted = json.loads((write_npus.FOLDER / "ethos_u.json").read_text())
    assert write_npus.traffic_of(write_npus.FOLDER / "ethos_u.pte") == wanted and wanted["input at"] >= 0


def test_a_recording_is_read():
    report = rushlight.profile(HERE / "version_1/cnn.pte", recording=HERE / "version_1/cnn.recording")
    assert report["run_ms"] > 0 and "stem" in {each["name"] for each in report["modules"]}


def test_they_have_every_kind_of_step():
    """A new step needs a new file: add a case, and run `compatibility.write`."""
    source = HERE.parents[1] / "src"
    definitions = "".join(path.read_text() for path in source.glob("steps/*.h") if path.stem != "external")
    kernels = re.findall(r'kStep{\s*(?:.name = )?"(\w+)"', definitions)
    assert len(kernels) == len(re.findall(r"\bX\(\w+\)", definitions)) > 0
    actions = re.search(r"union Action { Kernel, (.*) }", (source / "format/plan.fbs").read_text())[1]
    methods = [rushlight.inspect(path, data=data_of(path))["methods"][0] for path in PROGRAMS]
    assert {step for method in methods for step in method["steps"]} >= {
        *kernels,
        *actions.lower().split(", "),
    }
    assert any(method["partitions"] for method in methods)


@pytest.mark.parametrize("folder", sorted(HERE.glob("version_*")), ids=lambda folder: folder.name)
def test_checks_chats_and_statistics(folder):
    assert "passed" in rushlight.load(folder / "shipped.pte", data=folder / "shipped.ptd").check()
    chat = rushlight.llm.load(folder / "llama.pte").chat()
    chat.restore(folder / "llama.chat")
    assert (chat.system, chat.turns[0][0]) == ("Be brief.", "Hello")
    case = cases()["cnn_int8"]
    program = rushlight.compile(exported(case), quantize="int8", calibration=folder / "cnn_int8.json")
    assert decibels(rushlight.load(program)(*case.args), case.module(*case.args)) > 30


def test_templates_adapters_and_chats_with_a_cache():
    folder = HERE / "version_1"
    model, messages = rushlight.llm.load(folder / "hybrid.pte"), [{"role": "user", "content": "Hi"}]
    wanted = chat_tokenizer(ASSISTANT).apply_chat_template(messages, [WEATHER], add_generation_prompt=True)
    assert model.prompt_of(messages, tools=[WEATHER]) == wanted["input_ids"]
    (first,) = model.complete([5, 300], max_tokens=1, logprobs=20, adapter=folder / "hybrid.lora").logprobs
    tokens, odds = zip(*first.top, strict=True)
    logits = np.load(folder / "hybrid.npy")
    np.testing.assert_allclose(odds, logits[list(tokens)] - np.log(np.exp(logits).sum()), atol=1e-4)
    chat = model.chat()
    chat.restore(folder / "hybrid.chat")
    assert (chat.system, chat.turns[0][0]) == ("Be brief.", "Hello")


def test_a_file_from_a_later_release_says_so():
    content = bytearray((HERE / "version_1/cnn.pte").read_bytes())

    def number(at, size=4):
        return int.from_bytes(content[at : at + size], "little", signed=True)

    start = content.index(b"RLPL") - 4
    table = start + number(start)
    content[table + number(table - number(table) + 4, 2)] = 99
    with pytest.raises(rushlight.UnsupportedError, match=r"version 99.*upgrade Rushlight"):
        rushlight.load(content)
    with pytest.raises(rushlight.UnsupportedError, match=r"kernel 'matmux'"):
        rushlight.load((HERE / "version_1/cnn.pte").read_bytes().replace(b"matmul", b"matmux"))
