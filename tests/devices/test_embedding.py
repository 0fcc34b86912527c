"""What an app's own build gets: the installed package, and a runtime for its models alone."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import rushlight
import torch
from checks import Function, check, compiled, steps_of
from tiny_models import saved_model
from torch import nn

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build" / "develop"


def printed(*command, **options):
    return subprocess.check_output(command, **options).decode()


def build(folder, lists, examples, *definitions):
    (folder / "CMakeLists.txt").write_text("cmake_minimum_required(VERSION 3.25)\n" + lists)
    for name in examples:
        shutil.copy(ROOT / "examples" / name, folder)
    subprocess.run(["cmake", "-GNinja", "-S", folder, "-B", folder / "out", *definitions], check=True)
    subprocess.run(["cmake", "--build", folder / "out"], check=True)
    return folder / "out"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """It is moved after it is installed."""
    folder = tmp_path_factory.mktemp("installed")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", folder / "first", "--strip"], check=True)
    return (folder / "first").rename(folder / "moved")


def test_the_command_knows_where_its_package_is(installed, linear, tmp_path):
    assert printed(installed / "bin/rushlight", "--cmake-dir") == f"{installed}/lib/cmake/rushlight\n"
    lists = """project(app C CXX)
    find_package(rushlight REQUIRED)
    add_executable(app run_from_c.c)
    target_link_libraries(app rushlight::c)
    add_executable(speech transcribe_from_cpp.cpp)
    target_link_libraries(speech rushlight::tasks)"""
    folder = printed("rushlight", "--cmake-dir").strip()
    out = build(tmp_path, lists, ["run_from_c.c", "transcribe_from_cpp.cpp"], f"-Drushlight_DIR={folder}")
    assert printed(out / "app", linear[0])


def test_a_c_project(installed, linear, tmp_path):
    lists = """project(app C)
    find_package(rushlight 0.1 REQUIRED)
    add_executable(app run_from_c.c)
    target_link_libraries(app rushlight::c)"""
    out = build(tmp_path, lists, ["run_from_c.c"], f"-DCMAKE_PREFIX_PATH={installed}")
    environment = os.environ | {
        "PKG_CONFIG_PATH": f"{installed}/lib/pkgconfig",
        "LD_LIBRARY_PATH": f"{installed}/lib",
    }
    flags = printed("pkg-config", "--cflags", "--libs", "rushlight", env=environment).split()
    printed(
        "cc", "-std=c99", "-pedantic", "-Werror", tmp_path / "run_from_c.c", *flags, "-o", out / "by_hand"
    )
    for app in ("app", "by_hand"):
        numbers = printed(out / app, linear[0], env=environment).split()
        np.testing.assert_allclose(np.array(numbers, float), linear[2].flatten(), atol=1e-6)


def test_projects_chat_from_c_and_cpp(installed, tmp_path):
    (tmp_path / "app.cpp").write_text("""#include <rushlight/text.h>
    #include <iostream>
    int main(int, char** argv) {
      const rushlight::LanguageModel model{rushlight::Program(argv[1])};
      std::cout << model.generate(argv[2], {.max_tokens = 24}).finish() << '\\n';
    }""")
    lists = """project(app C CXX)
    find_package(rushlight REQUIRED)
    add_executable(from_c chat_from_c.c)
    target_link_libraries(from_c rushlight::c)
    add_executable(from_cpp app.cpp)
    target_link_libraries(from_cpp rushlight::text)"""
    out = build(tmp_path, lists, ["chat_from_c.c"], f"-DCMAKE_PREFIX_PATH={installed}")
    saved_model(tmp_path / "llama", "llama")
    rushlight.llm.compile(tmp_path / "llama").save(tmp_path / "model.pte")
    chat = rushlight.llm.load(tmp_path / "model.pte").chat()
    wanted = [f"{chat.send(message, max_tokens=24)}\n" for message in ("One", "Two")]
    assert printed(out / "from_c", tmp_path / "model.pte", "One", "Two") == "".join(wanted)
    assert printed(out / "from_cpp", tmp_path / "model.pte", "One") == wanted[0]


def test_the_runtime_with_all_kernels_is_small(installed):
    runner = next(installed.glob("bin/rushlight-runner-*")).stat().st_size
    library = (installed / "lib/librushlight.so").stat().st_size
    print(f"runner {runner}, library {library}")
    assert runner <= 2_550_000 and library <= 3_350_000


def classifier(m, frame):
    return m.head(m.stem((frame.permute(0, 3, 1, 2).float() / 255 - m.mean) / m.std).relu().mean((2, 3)))


def test_a_cpp_project_feeds_camera_frames(installed, tmp_path):
    lists = """project(app CXX)
    find_package(rushlight REQUIRED)
    add_executable(app camera_frames.cpp)
    target_link_libraries(app rushlight::runtime)
    add_executable(own_backend own_backend.cpp)
    target_link_libraries(own_backend rushlight::compiler)"""
    out = build(tmp_path, lists, ["camera_frames.cpp", "own_backend.cpp"], f"-DCMAKE_PREFIX_PATH={installed}")
    layers = {"stem": nn.Conv2d(3, 8, 3, 2, 1), "head": nn.Linear(8, 4)}
    module = Function(classifier, **layers, mean=torch.rand(3, 1, 1), std=torch.rand(3, 1, 1) + 0.1)
    rows = torch.randint(256, (2, 9, 40), dtype=torch.uint8)
    frames = rows[..., :33].reshape(2, 9, 11, 3)
    program = rushlight.compile(module, (frames[:1],))
    assert steps_of(program) == {"conv": 1, "reduce": 1, "matmul": 1}
    program.save(tmp_path / "model.pte")
    lines = printed(out / "app", tmp_path / "model.pte", "40", input=rows.numpy().tobytes()).splitlines()
    for line, scores in zip(lines, module(frames).detach(), strict=True):
        assert line.startswith(f"class {scores.argmax()}, ")
        assert float(line.split()[-1]) == pytest.approx(scores.max().item(), abs=1e-5)


@pytest.mark.parametrize("isa", ["", "generic"])
@pytest.mark.parametrize(
    ("prepare", "joins"),
    [
        (lambda x: 2 * x.float()[None] - 1, True),
        (lambda x: ((x.permute(1, 2, 0) + torch.tensor([1.0, -2, 3])) / 9).permute(2, 0, 1)[None], True),
        (lambda x: 1 - x[None] / 255, False),
        (lambda x: x[None] * torch.arange(7.0), False),
    ],
)
def test_only_a_scale_and_shift_by_channel_joins_a_convolution(prepare, joins, isa, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_ISA", isa)
    x = torch.randint(256, (3, 6, 7), dtype=torch.uint8)
    for layer in (nn.Conv2d(3, 5, 3, padding=2), nn.Conv2d(3, 5, 1), nn.Conv2d(3, 3, 3, padding=1, groups=3)):
        model = Function(lambda m, x: m.layer(prepare(x)).sum((2, 3)), layer=layer)
        check(model, x)
        assert (steps_of(compiled(model, x)) == {"conv": 1, "reduce": 1}) == joins


def test_fp16_halves_the_weights_that_it_can_hold():
    module, x = nn.Linear(256, 256).eval(), torch.randn(3, 256)
    assert len(bytes(compiled(module, x, precision="fp16"))) < 0.52 * len(bytes(compiled(module, x)))
    module.weight.data *= 1e-6
    module.bias.data *= 1e-6
    check(Function(lambda m, x: m.layer(x).relu() * 1e6, layer=module), x, precision="fp16")
    module.weight.data[0, 0] = 1e6
    check(module, x, precision="fp16")
    with pytest.raises(rushlight.InputError, match="choose from fp32, fp16"):
        compiled(module, x, precision="half")
    with pytest.raises(rushlight.UnsupportedError, match="only for the CPU"):
        compiled(module, x, precision="fp16", runtime="executorch")


@pytest.mark.sweep
def test_a_kernel_that_is_left_out_is_named(linear, tmp_path):
    source = (ROOT / "examples/run_from_c.c").read_text()
    load = """
    static _Alignas(64) char file[1 << 16], arena[ARENA];
    #define rushlight_load(path, options, model, error) \\
      rushlight_load_static(file, fread(file, 1, sizeof file, fopen(path, "rb")), arena, ARENA, model, error)
    static float results[10];
    """
    source = source.replace("static size_t count_of", load + "static size_t count_of", 1)
    output = "rushlight_contiguous(results, RUSHLIGHT_FLOAT32, 2, (int64_t[]){2, 5})"
    (tmp_path / "app.c").write_text(source.replace("output = {0}", f"output = {output}"))
    lists = f"""project(app C CXX)
    include({ROOT}/cmake/add_runtime.cmake)
    rushlight_add_runtime(small MODELS {linear[0]})
    add_executable(app app.c)
    target_compile_definitions(app PRIVATE ARENA=${{small_ARENA_BYTES}})
    target_link_libraries(app small)"""
    options = (
        f"-DRUSHLIGHT_COMMAND={BUILD}/bin/rushlight",
        "-DCMAKE_CXX_COMPILER=clang++",
        "-DCMAKE_BUILD_TYPE=MinSizeRel",
    )
    out = build(tmp_path, lists, [], *options)
    np.testing.assert_allclose(
        np.array(printed(out / "app", linear[0]).split(), float), linear[2].flatten(), atol=1e-6
    )
    compiled(lambda x: x.cumsum(1), torch.randn(2, 5)).save(tmp_path / "other.pte")
    result = subprocess.run([out / "app", tmp_path / "other.pte"], capture_output=True, text=True)
    assert "this build leaves out the kernel 'cumulate'" in result.stderr


@pytest.mark.sweep
def test_all_of_it_builds_with_clang():
    folder = ROOT / "build" / "clang"
    options = ["-DCMAKE_CXX_COMPILER=clang++", "-DRUSHLIGHT_TESTS=ON", "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON"]
    subprocess.run(["cmake", "-GNinja", "-S", ROOT, "-B", folder, *options], check=True)
    subprocess.run(["cmake", "--build", folder], check=True)
    subprocess.run([folder / "bin/rushlight_tests"], check=True)
