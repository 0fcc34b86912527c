"""The package's modules import each other in one direction, and PyTorch only when it is needed."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import rushlight

PACKAGE = Path(rushlight.__file__).parent
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported_by(path):
    """Imports inside functions count too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, path
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                yield whole if whole in MODULES or whole == "rushlight._native" else node.module


def test_there_is_no_import_circle():
    graph = {name: MODULES.keys() & set(imported_by(path)) for name, path in MODULES.items()}
    assert "rushlight._save" in graph["rushlight._export"]
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(MODULES)


def test_importing_the_package_leaves_pytorch_alone():
    code = "import sys, rushlight; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_command_tells_a_language_model_without_the_libraries_for_tasks():
    absent = "dict.fromkeys(['PIL', 'sentence_transformers', 'torchvision'])"
    code = f"import sys; sys.modules.update({absent}); import rushlight.tasks._kinds"
    subprocess.run([sys.executable, "-c", code], check=True)
