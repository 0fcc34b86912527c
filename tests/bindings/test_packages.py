"""Each package of `make ports` goes into an empty folder, and runs the example that the docs give for it."""

import os
import re
import shutil
import subprocess

import pytest
import rushlight
import torch
from checks import compiled
from ports import BUILD, NODE, ROOT, install_package, wine
from tiny_models import scripted_program

pytestmark = pytest.mark.sweep
PACKAGE = f"{ROOT}/dist/rushlight-{rushlight.__version__}"
TOP = f"rushlight-{rushlight.__version__}"
LLVM = BUILD / "emscripten/bin"


def example(language):
    return re.search(f"```{language}\n(.*?)```", (ROOT / "docs/devices.md").read_text(), re.DOTALL)[1]


@pytest.fixture
def printed(tmp_path):
    """Runs a command in a folder whose model gives 0.25 for zeros."""
    compiled(lambda x: x + 0.25, torch.randn(2, 8)).save(tmp_path / "model.pte")
    (tmp_path / "app.c").write_text(example("c"))
    return lambda *command, **options: subprocess.check_output(command, cwd=tmp_path, text=True, **options)


def test_npm(printed, tmp_path):
    install_package(tmp_path, f"{PACKAGE}.tgz")
    scripted_program(tmp_path, "Fine.").save(tmp_path / "chat.pte")
    for name in ("example.js", "example.mts"):
        (tmp_path / name).write_text(example("js"))
    lines = printed(NODE, "example.js")
    assert "0.25, 0.25" in lines and "Fine." in lines
    checker = ["micromamba", "run", "--prefix", BUILD / "javascript", "tsc"]
    printed(*checker, "--strict", "--noEmit", "--module", "nodenext", "example.mts")


def test_jar(printed, tmp_path):
    (tmp_path / "Example.java").write_text(example("java"))
    assert printed("java", "-cp", f"{PACKAGE}.jar", "Example.java") == "0.25\n"


def test_windows(printed, tmp_path):
    shutil.unpack_archive(f"{PACKAGE}-windows-x86_64.zip", tmp_path)
    printed(
        BUILD / "windows/zig/cc",
        "-O2",
        f"-I{TOP}/include",
        "app.c",
        f"{TOP}/lib/rushlight.lib",
        "-o",
        f"{TOP}/bin/app.exe",
    )
    assert float(printed(*wine(), f"{TOP}/bin/app.exe")) == 0.25
    for name in ("rushlight.dll", "rushlight.exe"):
        needs = re.findall(
            r"Name: (.*\.dll)", printed(LLVM / "llvm-readobj", "--coff-imports", f"{TOP}/bin/{name}")
        )
        assert needs and all(
            re.match(r"api-ms-win-|(kernel32|advapi32|mswsock|ws2_32)\.", each.lower()) for each in needs
        )


def test_windows_with_the_conventions_of_msvc(printed, tmp_path):
    """Microsoft's headers and start-up code are not here, so the example gets stand-ins."""
    shutil.unpack_archive(f"{PACKAGE}-windows-x86_64.zip", tmp_path)
    (tmp_path / "stdio.h").write_text("""#include <rushlight/c_extensions.h>
    #include <rushlight/c_text.h>
    #define puts(text) 0
    #define printf(format, number) { int status = (int)(number * 100); rushlight_free(model); return status; }
    int _fltused;
    void* memset(void* to, int byte, size_t count) {
      while (count > 0) ((char*)to)[--count] = (char)byte;
      return to;
    }
    """)
    flags = ["/c", "/W3", "/WX", "/GS-", "/clang:-ffreestanding", "-Wno-unused-value", "-Wno-return-type"]
    printed(LLVM / "clang-cl", "--target=x86_64-pc-windows-msvc", *flags, "/I.", f"/I{TOP}/include", "app.c")
    line = ["app.obj", f"{TOP}/lib/rushlight.lib", "/entry:main", "/subsystem:console", "/nodefaultlib"]
    printed(LLVM / "lld-link", *line, f"/out:{TOP}/bin/app.exe")
    assert subprocess.run([*wine(), f"{TOP}/bin/app.exe"], cwd=tmp_path, timeout=60).returncode == 25


def test_macos_is_linked_against(printed, tmp_path):
    shutil.unpack_archive(f"{PACKAGE}-macos-arm64.tar.gz", tmp_path)
    printed(
        BUILD / "macos/zig/cc", "-O2", f"-I{TOP}/include", "app.c", f"-L{TOP}/lib", "-lrushlight", "-o", "app"
    )
    for file, own in [
        ("app", True),
        (f"{TOP}/lib/librushlight.dylib", True),
        (f"{TOP}/bin/rushlight", False),
    ]:
        needs = re.findall(r"\t(\S+)", printed(LLVM / "llvm-otool", "-L", file))
        assert set(needs) == {"/usr/lib/libSystem.B.dylib", *["@rpath/librushlight.1.dylib"] * own}
    # Swift reads a module map through Clang.
    (tmp_path / "app.m").write_text("@import Rushlight;\nvoid* use = (void*)rushlight_generate;")
    flags = [
        "--target=arm64-apple-macos13",
        "-ffreestanding",
        "-fmodules",
        "-fmodules-cache-path=cache",
        "-Werror",
    ]
    printed(LLVM / "clang", *flags, f"-I{TOP}/include", "-fsyntax-only", "app.m")


def test_the_runtime_builds_with_only_a_compiler(printed, tmp_path):
    """Nothing installed may be found, so every library comes from its source."""
    fetch = f"""include(FetchContent)
    FetchContent_Declare(rushlight SOURCE_DIR {ROOT})
    FetchContent_MakeAvailable(rushlight)"""
    lists = "cmake_minimum_required(VERSION 3.25)\nproject(app C)\nadd_executable(app app.c)\n"
    (tmp_path / "CMakeLists.txt").write_text(lists + re.sub("add_subdirectory.*", fetch, example("cmake")))
    names = ("flatbuffers", "fmt", "oniguruma", "simdjson", "utf8proc")
    sources = [f"-DFETCHCONTENT_SOURCE_DIR_{name.upper()}={BUILD}/sources/{name}" for name in names]
    settings = os.environ | {"CC": "clang", "CXX": "clang++"}
    printed("cmake", "-GNinja", "-B", "out", "-DCMAKE_BUILD_TYPE=None", *sources, env=settings)
    printed("cmake", "--build", "out", "--target", "app")
    assert float(printed("out/app")) == 0.25
    used = printed("ninja", "-C", "out", "-t", "deps") + printed("ldd", "out/app")
    assert not re.search(
        r"(/usr/include|borrowed|/lib/x86_64-linux-gnu)/(lib)?(flatbuffers|fmt|onig|simdjson|utf8proc)", used
    )
