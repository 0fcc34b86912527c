"""The npm package, packed and installed into an empty project, in Node and in Chromium."""

import gzip
import itertools
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import rushlight
import torch
from bindings.files import SETTINGS, check_faults
from checks import compiled, decibels
from ports import BUILD, NODE, chromium, install_package, served
from tiny_models import tokens_of

IN_NODE = """
import fs from "node:fs";
import * as rushlight from "rushlight";
import { tasks } from "./driver.js";
const read = (name) => fs.existsSync(name) ? new Uint8Array(fs.readFileSync(name)) : null;
const task = tasks(rushlight, read, JSON.parse(process.argv[2]))[process.argv[1]];
console.log(JSON.stringify(await Array.fromAsync(task())));
"""
IN_A_PAGE = """
const [rushlight, { tasks }] = [await import("/node_modules/rushlight/index.js"), await import("/driver.js")];
const bytesOf = async (got) => got.ok ? new Uint8Array(await got.arrayBuffer()) : null;
const read = (name) => fetch(name).then(bytesOf);
return Array.fromAsync(tasks(rushlight, read, arguments[1])[arguments[0]]());
"""


@pytest.fixture(scope="module")
def folder(files):
    install_package(files.folder)
    shutil.copy(Path(__file__).with_name("driver.js"), files.folder)
    return files.folder


def in_node(folder, task, **options):
    line = [NODE, "--expose-gc", "--input-type=module", "-e", IN_NODE, task, json.dumps(options)]
    result = subprocess.run(line, cwd=folder, capture_output=True, timeout=60 + options.get("loads", 0))
    assert (result.returncode, result.stderr) == (0, b"")
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def in_a_page(folder):
    with chromium() as browser, served(folder, True) as isolated, served(folder, False) as plain:

        def run(task, is_isolated=True, **options):
            browser.get(isolated if is_isolated else plain)
            return browser.execute_script(IN_A_PAGE, task, options)

        yield run


@pytest.fixture(params=["node", "chromium"])
def driven(request, folder):
    if request.param == "chromium":
        return request.getfixturevalue("in_a_page")
    return lambda task, **options: in_node(folder, task, **options)


def test_the_files_give_their_results(driven, files):
    files.check_results(driven("results"))


def test_so_they_do_without_relaxed_simd_or_threads(in_a_page, files):
    files.check_results(in_a_page("results", False, relaxedSimd=False))
    files.check_replies(in_a_page("replies", False, relaxedSimd=False))
    facts = json.loads(in_a_page("features", False, relaxedSimd=False, threads=2)[0])
    assert (facts["threads"], facts["relaxedSimd"]) == (1, False)


def test_replies_are_those_of_python(driven, files):
    files.check_replies(driven("replies"))


def test_what_else_it_offers(driven, folder):
    model, size = rushlight.llm.load(folder / "hybrid.pte"), (folder / "mapped.pte").stat().st_size
    facts = json.loads(driven("features", threads=2)[0])
    assert json.loads(facts.pop("chosen")) == [1, True]
    assert facts == {
        "threads": min(2, len(os.sched_getaffinity(0))),
        "relaxedSimd": True,
        "version": rushlight.__version__,
        "progress": {"loaded": size, "total": size},
        "mutated": [1, 4, 3],
        "afterReset": 1,
        "streamed": str(model.generate("🎈", **SETTINGS)),
        "decoded": "\ufeffa🎈\0",
        "adapted": tokens_of(model.complete([5, 300], max_tokens=4, adapter=folder / "hybrid.lora")),
    }


def test_a_fault_is_an_error_with_our_message(driven):
    wanted = [
        ("RushlightError format", "cannot load"),
        ("RushlightError failure", "absent.pte"),
        ("RushlightError format", "empty"),
        ("RushlightError input", "a URL, a Blob or bytes"),
        ("RushlightError input", "no option 'thread'"),
        ("RushlightError input", "threads is -1"),
        ("RushlightError", ".ptd"),
        ("AbortError", ""),
        ("SyntaxError", ""),
        ("RushlightError input", "no tokenizer"),
        ("RushlightError input", "int64"),
        ("RushlightError input", "2"),
        ("RushlightError input", "got 2 inputs"),
        ("RushlightError input", "no method 'backward'"),
        ("RushlightError input", "has 1 numbers, and the shape [3] takes 3"),
        ("RushlightError input", "not negative"),
        ("RushlightError input", "cannot hold bool"),
        ("RushlightError input", "typed array"),
        ("RushlightError input", "a list of tensors"),
        ("RushlightError input", "no setting 'stops'"),
        ("RushlightError input", "the character 0"),
        ("RushlightError input", "half a surrogate pair"),
        ("RushlightError input", "no adapter"),
        ("RushlightError input", "integers"),
        ("RushlightError input", "a list of tokens"),
        ("RushlightError input", "temperature is NaN"),
        ("RushlightError input", "no option 'sytem'"),
        ("RushlightError input", "the chat is closed"),
        ("RushlightError format", "not a saved chat"),
        ("fine 1", ""),
        ("RushlightError input", "the model is closed"),
    ]
    check_faults(driven("faults"), wanted)


def test_a_large_file_waits_for_no_new_thread(in_a_page, folder):
    """Elsewhere, threads share the checksum of 8 MiB or more."""
    layer, x = torch.nn.Linear(1500, 1500).requires_grad_(False), torch.ones(1500)
    compiled(layer, x).save(folder / "large.pte")
    *results, refusal = in_a_page("large")
    assert [decibels(torch.tensor(json.loads(y)), layer(x)) > 100 for y in results] == [True, True]
    assert "out of memory" in refusal


def test_closing_ends_work_in_progress(driven):
    closed = "RushlightError input the model is closed"
    assert driven("closing") == [closed, "cancelled", "cancelled", closed]


@pytest.mark.parametrize("loads", [12, pytest.param(10_000, marks=pytest.mark.sweep)])
def test_loads_and_runs_leak_nothing(folder, loads):
    """Lost workers or inputs would add 15 MB in every quarter. The engine's heaps may grow so in one."""
    held = [int(each) for each in in_node(folder, "leaks", loads=loads)]
    assert min(after - before for before, after in itertools.pairwise(held)) < 10_000_000


def test_the_module_for_tensors_is_small():
    package = BUILD / "web/package"
    parts = [*package.glob("*.js"), *package.glob("wasm/tensors.*")]
    size = sum(len(gzip.compress(part.read_bytes())) for part in parts)
    print(f"npm package {size}")
    assert len(parts) > 5 and size < 600_000
