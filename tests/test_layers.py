"""The layers of src/CMakeLists.txt include only what they use, and the core keeps its promises."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BUILD = ROOT / "build" / "develop" / "src"
LAYERS = dict(
    re.findall(r"^ *layer\((\w+)(.*)\)", (ROOT / "src" / "CMakeLists.txt").read_text(), re.MULTILINE)
)


def reachable_from(layer):
    uses = LAYERS[layer].partition("USES")[2].partition("LINKS")[0].split()
    return {layer}.union(*map(reachable_from, uses))


def symbols(path, *options):
    return subprocess.check_output(
        ["nm", "--demangle", "--just-symbols", *options, path], text=True
    ).splitlines()


def layer_of(path):
    if path == "backends/payload_files.h":
        return "base"
    folders = {(re.findall(r"FOLDER (\S+)", line) or [layer])[0]: layer for layer, line in LAYERS.items()}
    return next((layer for folder, layer in folders.items() if path.startswith(folder + "/")), None)


def test_no_include_goes_the_wrong_way():
    for path in (ROOT / "src").glob("*/**/*.*"):
        allowed = reachable_from(layer_of(str(path.relative_to(ROOT / "src"))))
        for header in re.findall(r'#include "(.+)"', path.read_text()):
            assert header.startswith("rushlight/") or layer_of(header) in allowed, (path, header)


def sources(*outside):
    """The C++ files of src and of the Python module that are in none of these folders, without comments."""
    for path in [*(ROOT / "src").rglob("*"), *(ROOT / "python/native").iterdir()]:
        name = str(path.relative_to(ROOT)).removeprefix("src/")
        if path.suffix in (".h", ".cpp") and not name.startswith(outside):
            yield name, re.sub(r"//.*", "", path.read_text())


def test_the_layers_stand_as_the_architecture_says():
    workstation = {"ir", "import", "compiler", "driver", "debug"}
    assert reachable_from("steps") == {"steps", "base"}
    assert not reachable_from("host") & {"process", "measure", "archives", *workstation}
    assert not reachable_from("compiler") & {"cpu", "executorch_writer", "import", "driver"}
    assert not any(reachable_from(layer) & workstation for layer in LAYERS if layer.endswith("runtime"))


def test_only_a_systems_own_folder_calls_it():
    system = re.compile(r"#include <(unistd|fcntl|dlfcn|pthread|sched|spawn|windows|sys/\w+)\.h>")
    folders = [
        f"{layer}/{name}/" for layer in ("os", "process") for name in ("apple", "linux", "posix", "windows")
    ]
    assert [name for name, text in sources(*folders, "python/") if system.search(text)] == []


def test_only_back_ends_know_their_names():
    """The importer of ExecuTorch's files reads its delegates' payloads, so it is the exception."""
    name = r'"(cpu|executorch|rushlight|ethos-u|qnn|tosa|vgf|vulkan)(:\w*)?"'
    test = re.compile(rf"([=!]= |starts_with\(|startswith\(){name}|{name} [=!]=|is_theirs")
    python = [(path.name, path.read_text()) for path in (ROOT / "python/rushlight").rglob("*.py")]
    assert [file for file, text in [*sources("backends/", "import/pte/"), *python] if test.search(text)] == []


def test_operands_that_may_be_absent_go_by_name():
    assert [name for name, text in sources() if re.search(r"[.>]optional\(\d", text)] == []


@pytest.mark.parametrize(
    ("code", "is_right"),
    [
        ("attributes.set({steps::Softmax::kLog, attributes.get(steps::Norm::kCentered)})", True),
        ("attributes.get(steps::Softmax::kLogg)", False),
        ('attributes.get("log")', False),
        ('attributes.set({"log", true})', False),
        ('attributes.set({steps::Norm::kEpsilon, "small"})', False),
    ],
)
def test_a_misspelt_attribute_does_not_compile(code, is_right):
    source = f"""#include "ir/attributes.h"
        #include "steps/layers.h"
        namespace rushlight {{ void use(ir::Attributes& attributes) {{ {code}; }} }}"""
    command = ["c++", "-std=c++20", "-fsyntax-only", "-Isrc", "-Iinclude", "-xc++", "-"]
    assert (
        subprocess.run(command, input=source.encode(), cwd=ROOT, capture_output=True).returncode == 0
    ) == is_right


@pytest.mark.parametrize("layer", [layer for layer, line in LAYERS.items() if "CORE" in line])
def test_the_core_has_no_heap_exceptions_or_static_constructors(layer):
    forbidden = re.compile(
        r"operator new\(unsigned long(, std.*)?\)|^(malloc|__cxa_throw|typeinfo|_GLOBAL__sub_I)"
    )
    assert not list(filter(forbidden.search, symbols(BUILD / f"librushlight_{layer}.a")))


def test_microkernels_share_no_function_between_instruction_sets():
    """The linker would keep one copy of it, which some CPU could not run."""
    exported = [
        symbols(path, "--defined-only", "--extern-only") for path in BUILD.rglob("microkernels/table.cpp.o")
    ]
    assert exported
    assert all(len(names) == 1 and "kMicrokernels_" in names[0] for names in exported)
