"""Runs the linters and the tests that a change touches, and says what it leaves to `make test`.

It expects a finished build in build/develop. It is also the pytest plug-in that keeps the tests to a budget.
"""

import argparse
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path, PurePath
from typing import Any

import pytest

ROOT = Path(__file__).resolve().parents[1]
BUILD = "build/develop"
CXX_SUFFIXES = (".c", ".cpp", ".h")

# tests/ mirrors src/ and python/: a source is tested in the folder that has the name of its own folder, or of
# the nearest one above it. These folders have their tests, or more of them, under other names.
ELSEWHERE = {
    "bindings": ["bindings"],
    "src/backends/cpu": ["compiler", "import/test_operators.py"],
    "src/backends/cpu/integer": ["quantize/test_kernels.py", "quantize/test_blocks.py"],
    "src/backends/executorch": ["writing"],
    "src/backends/tosa": ["backends/test_lowering.py"],
    "src/backends/vulkan": [
        *(f"backends/test_gpu_{part}.py" for part in ("models", "kernels", "devices", "limits")),
        "backends/test_shaders.py",
        "text/test_on_gpu.py",
    ],
    "src/compiler/partition": ["backends/test_partitions.py"],
    "src/driver": ["cli"],
    "src/format": ["python/test_damaged_files.py"],
    "src/host": ["python"],
    "src/io": ["cli/test_user_files.py"],
    "src/ir": ["compiler", "import/test_operators.py"],
    "src/kernels": ["import/test_operators.py"],
    "src/kernels/integer": ["quantize/test_kernels.py", "quantize/test_blocks.py"],
    "src/measure": ["cli/test_command.py", "debug/test_verdicts.py"],
    "src/media": ["tasks/test_images.py", "tasks/test_speech.py"],
    "src/os": ["python/test_faults.py", "bindings/test_c.py"],
    "src/runner": ["devices/test_remote.py"],
    "src/runtime": ["python/test_damaged_files.py"],
    "src/steps": ["compiler", "import/test_operators.py", "debug/test_profile.py"],
    "python/rushlight/llm": ["text"],
    "include": ["devices/test_embedding.py"],
}
# Any change to the product may break a layer's rules, a released name or a released file.
ALWAYS = ["test_layers.py", "compatibility"]
PRODUCT = ("include", "python", "src")
# The tests that need another build, and the target of the Makefile that makes it.
OTHER_BUILDS = {
    "tests/bindings/test_c.py": "port-slices",
    "tests/bindings/test_javascript.py": "web",
    "tests/bindings/test_page.py": "web",
    "tests/bindings/test_tasks.py": "port-slices",
    "tests/devices/test_emulated.py": "aarch64 web",
    "tests/devices/test_remote.py": "aarch64",
    "tests/docs/test_pages.py": "web",
    "tests/fuzz/test_fuzz.py": "test-cpp",
}


def changed_files(base: str, root: Path = ROOT) -> list[str]:
    """Since the commit where this branch left `base`, with those that are deleted or not yet tracked."""
    listings = (
        ["diff", "--name-only", "--no-renames", "-z", "--merge-base", base, "--"],
        ["ls-files", "--others", "--exclude-standard", "-z"],
    )
    text = "".join(subprocess.check_output(["git", *words], cwd=root, text=True) for words in listings)
    return sorted(set(text.split("\0")) - {""})


def tests_in(place: Path) -> list[Path]:
    return [place] if place.is_file() else sorted(place.rglob("test_*.py"))


def mirrored(source: PurePath, tests: Path) -> list[Path]:
    """The tests of the nearest folder that has any, with those that are named after the source first."""
    for folder in source.parents[:-1]:
        places = [tests / name for name in ELSEWHERE.get(str(folder), [])]
        # Such as tests/quantize for src/compiler/quantize, or tests/backends/test_qnn*.py for a back end.
        places += [tests / folder.name, *sorted((tests / folder.parent.name).glob(f"test_{folder.name}*.py"))]
        if found := [file for place in places for file in tests_in(place)]:
            return sorted(found, key=lambda file: source.stem.strip("_") not in file.stem)
    return []


def tests_of(path: PurePath, tests: Path) -> list[Path]:
    if path.suffix == ".md":
        return tests_in(tests / "docs")
    if path.parts[0] == "tools":
        return tests_in(tests / "tools")
    if path.parts[0] != "tests":
        return mirrored(path, tests)
    if path.match("test_*.py"):
        return tests_in(tests.parent / path)
    if len(path.parts) > 2:
        return tests_in(tests / path.parts[1])
    # A helper of several folders.
    imports = (f"import {path.stem}\n", f"from {path.stem} import")
    return [file for file in tests_in(tests) if any(line in file.read_text() for line in imports)]


def python_tests(changed: Iterable[str], root: Path = ROOT) -> list[str]:
    """The files to give pytest: changed tests first, then the quick ones for every change, then the rest."""
    paths, tests = [PurePath(each) for each in changed], root / "tests"
    chosen = [file for path in paths if path.match("test_*.py") for file in tests_of(path, tests)]
    if any(path.parts[0] in PRODUCT for path in paths):
        chosen += [file for name in ALWAYS for file in tests_in(tests / name)]
    chosen += [file for path in paths for file in tests_of(path, tests)]
    return [str(file.relative_to(root)) for file in dict.fromkeys(chosen)]


def files_to_tidy(cxx: Iterable[str], root: Path = ROOT) -> list[str]:
    """A header is seen through one source that includes it, by preference the one of its own name."""
    sources = []
    for path in map(PurePath, cxx):
        if path.suffix != ".h":
            sources.append(root / path)
            continue
        include = f'#include "{PurePath(*path.parts[1:])}"'
        candidates = [root / path.with_suffix(".cpp"), *sorted((root / "src").rglob("*.cpp"))]
        sources += [file for file in candidates if file.exists() and include in file.read_text()][:1]
    return [str(file.relative_to(root)) for file in dict.fromkeys(sources)]


def commands(changed: list[str], seconds: float, root: Path = ROOT) -> dict[str, list[str]]:
    present = [path for path in changed if (root / path).exists()]
    cxx = [path for path in present if path.endswith(CXX_SUFFIXES)]
    python = [path for path in present if path.endswith((".py", ".pyi"))]
    lines = {}
    if cxx:
        lines["clang-format"] = ["clang-format", "--dry-run", "--Werror", *cxx]
    if sources := files_to_tidy(cxx, root):
        lines["clang-tidy"] = [sys.executable, "-m", "tools.tidy", BUILD, *sources]
    if python or "pyproject.toml" in changed:
        lines |= {"ruff format": ["ruff", "format", "--check"], "ruff": ["ruff", "check"], "mypy": ["mypy"]}
    if any(path.endswith((*CXX_SUFFIXES, ".fbs", ".cmake", "CMakeLists.txt")) for path in changed):
        lines["C++ tests"] = [f"{BUILD}/bin/rushlight_tests", "--gtest_brief=1"]
    if tests := python_tests(changed, root):
        for target in filter(None, map(OTHER_BUILDS.get, tests)):
            lines[f"make {target}"] = ["make", *target.split()]
        in_parallel = ["-n", "2", "--dist", "loadfile", "--no-loadscope-reorder"] if len(tests) > 1 else []
        whole = [f"--in-full={path}" for path in tests if path in changed]
        budget = ["-p", "tools.check", f"--budget={seconds}", *whole]
        lines["Python tests"] = [sys.executable, "-m", "pytest", *in_parallel, *budget, *tests]
    return lines


LOADED_AT = time.monotonic()
OVER_BUDGET = "over the budget of `make check`"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--budget", type=float, default=float("inf"), help="seconds after which no test starts")
    parser.addoption("--in-full", action="append", default=[], help="a file that the budget does not cut")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    options = item.config.option
    if time.monotonic() - LOADED_AT > options.budget and item.location[0] not in options.in_full:
        pytest.skip(OVER_BUDGET)


def pytest_terminal_summary(terminalreporter: Any) -> None:
    skipped = terminalreporter.stats.get("skipped", [])
    left = Counter(report.location[0] for report in skipped if OVER_BUDGET in str(report.longrepr))
    for file, count in left.items():
        terminalreporter.write_line(f"{OVER_BUDGET}: {count} of the tests in {file}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--base", default="HEAD", help="the commit to compare with; default: the last")
    parser.add_argument("--budget", type=float, default=60, help="seconds after which no Python test starts")
    options = parser.parse_args()
    try:
        changed = changed_files(options.base)
    except subprocess.CalledProcessError:
        sys.exit(f"git cannot list the changes since '{options.base}'")
    if not changed:
        print(
            f"Nothing has changed since {options.base}. To check commits, name another: make check BASE=main"
        )
        return

    lines, tests = commands(changed, options.budget), python_tests(changed)
    failed = []
    for name, line in lines.items():
        print(f"== {name}", *(tests if name == "Python tests" else []), flush=True)
        code = subprocess.run(line, cwd=ROOT).returncode
        # A file may hold nothing but sweeps.
        if code != 0 and (name, code) != ("Python tests", pytest.ExitCode.NO_TESTS_COLLECTED):
            failed.append(name)

    print(f"\nChanged since {options.base}: {len(changed)} files. Ran: {', '.join(lines) or 'the build'}.")
    print(
        f"Left to `make test`: {len(tests_in(ROOT / 'tests')) - len(tests)} files of Python tests, any that "
        "went over the budget, and the sanitizers."
    )
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
