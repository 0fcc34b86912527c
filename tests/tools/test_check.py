"""`make check` finds what has changed, and the linters and tests that go with it."""

import subprocess
import sys

import pytest

from tools import check

ALWAYS = [
    "tests/test_layers.py",
    *(f"tests/compatibility/test_{each}.py" for each in ("files", "names", "tasks")),
]


def chosen(*changed):
    return [file.removeprefix("tests/") for file in check.python_tests(changed) if file not in ALWAYS]


def test_it_sees_edits_new_files_deletions_and_commits_since_a_base(tmp_path):
    def git(line):
        subprocess.run(f"git -c user.name=a -c user.email=a@b {line}".split(), cwd=tmp_path, check=True)

    for name in ("edited", "committed", "deleted", "same", ".gitignore"):
        (tmp_path / name).write_text("ignored")
    git("init -q"), git("add ."), git("commit -qm first"), git("tag first")
    assert check.changed_files("HEAD", tmp_path) == []
    for name in ("edited", "committed", "a new one", "ignored"):
        (tmp_path / name).write_text("changed")
    git("commit -qm second committed")
    (tmp_path / "deleted").unlink()
    assert check.changed_files("HEAD", tmp_path) == ["a new one", "deleted", "edited"]
    assert check.changed_files("first", tmp_path) == ["a new one", "committed", "deleted", "edited"]


@pytest.mark.parametrize(
    ("source", "first", "prefix"),
    [
        ("src/compiler/quantize/guard.cpp", "quantize/test_guard.py", "quantize/"),
        ("src/compiler/passes/new.cpp", "compiler/", "compiler/"),
        ("src/import/aten/new.cpp", "import/", "import/"),
        ("src/backends/qnn/compile/new.cpp", "backends/test_qnn.py", "backends/test_qnn"),
        ("src/backends/new/compile/new.cpp", "backends/", "backends/"),
        ("src/backends/executorch/compile/new.cpp", "writing/", "writing/"),
        ("python/rushlight/_verify.py", "python/test_verify.py", "python/"),
        ("python/rushlight/llm/_new.py", "text/", "text/"),
        ("docs/guide.md", "docs/", "docs/"),
        ("examples/cortex_m/new.c", "test_examples.py", "test_examples.py"),
        ("tests/conformance/verdicts.txt", "conformance/", "conformance/"),
        ("tests/cli/test_command.py", "cli/test_command.py", "cli/test_command.py"),
    ],
)
def test_a_file_leads_to_its_tests(source, first, prefix):
    files = chosen(source)
    assert files[0].startswith(first)
    assert all(file.startswith(prefix) for file in files)


def test_a_file_that_nothing_tests_leads_to_nothing():
    assert not check.commands(["LICENSE", ".github/workflows/test.yml"], 1)


def test_a_helper_leads_to_the_tests_that_import_it():
    files = chosen("tests/qnn_cases.py")
    assert "backends/test_qnn_operators.py" in files and "cli/test_command.py" not in files


def test_changed_tests_come_first_and_deleted_ones_not_at_all():
    changed = ["src/debug/new.cpp", "tests/cli/test_command.py", "tests/cli/test_deleted.py"]
    files = check.python_tests(changed)
    assert files[:2] == ["tests/cli/test_command.py", "tests/test_layers.py"]
    assert "tests/cli/test_deleted.py" not in files


def test_the_table_names_only_what_exists():
    for folder, names in [*check.ELSEWHERE.items(), ("src", check.ALWAYS)]:
        assert (check.ROOT / folder).is_dir()
        assert all(check.tests_in(check.ROOT / "tests" / name) for name in names), folder
    assert all((check.ROOT / file).exists() for file in check.OTHER_BUILDS)


def test_each_language_gets_its_own_linters():
    assert list(check.commands(["README.md"], 1)) == ["make web", "Python tests"]
    assert list(check.commands(["tools/tidy.py"], 1)) == ["ruff format", "ruff", "mypy", "Python tests"]
    assert list(check.commands(["tests/fuzz/findings/new"], 1)) == ["make test-cpp", "Python tests"]
    lines = check.commands(["src/ir/graph.h", "src/ir/deleted.cpp"], 1)
    assert list(lines) == ["clang-format", "clang-tidy", "C++ tests", "Python tests"]
    assert lines["clang-format"][3:] == ["src/ir/graph.h"]
    assert lines["clang-tidy"][4:] == ["src/ir/graph.cpp"]


def test_the_budget_cuts_all_but_changed_tests_and_says_so(tmp_path):
    for name in ("changed", "other"):
        (tmp_path / f"test_{name}.py").write_text("def test_it():\n    assert False\n")
    line = [sys.executable, "-m", "pytest", "-p", "tools.check", "--budget=0", "--in-full=test_changed.py"]
    settings = {"PYTHONPATH": str(check.ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = subprocess.run(line, cwd=tmp_path, env=settings, capture_output=True, text=True)
    assert result.returncode == 1
    assert "FAILED test_changed.py" in result.stdout and "1 failed, 1 skipped" in result.stdout
    assert "1 of the tests in test_other.py" in result.stdout
