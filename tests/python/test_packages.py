"""Each way to install, in an environment outside the checkout that has NumPy alone."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rushlight
import torch
from checks import assert_matches

pytestmark = pytest.mark.sweep

ROOT = Path(__file__).parents[2]
SETTINGS = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
SETTINGS |= {"UV_SYSTEM_CERTS": "1", "PATH": "/usr/bin:/bin"}
# The three builds are of the same source in different folders, so they can share their objects.
SETTINGS |= {
    "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
    "CCACHE_BASEDIR": "/",
    "SKBUILD_BUILD_DIR": "build/package",
}

EXPORT = """
import numpy, torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8)
        self.block = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    def forward(self, x):
        y = self.block(self.norm(self.conv(x)).relu().flatten(2).mT)
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (y.contiguous(),))
model, x = Model().eval(), torch.randn(3, 3, 8, 8)
rows = ({0: torch.export.Dim("rows", min=2, max=9)},)
torch.export.save(torch.export.export(model, (x[:2],), dynamic_shapes=rows), "model.pt2")
numpy.save("x.npy", x), numpy.save("y.npy", model(x).detach())
"""


def run(folder, *line):
    return subprocess.check_output(line, cwd=folder, env=SETTINGS, text=True)


def environment_with(folder, *wanted):
    run(folder, sys.executable, "-m", "venv", "env")
    run(folder, "env/bin/pip", "install", "--quiet", *wanted)
    return folder / "env/bin"


@pytest.fixture(scope="module")
def built():
    run(ROOT, "make", "wheel")
    return {kind: max((ROOT / "dist").glob(f"*.{kind}"), key=os.path.getmtime) for kind in ("whl", "gz")}


@pytest.mark.parametrize("source", ["whl", "gz", "git"])
def test_it_installs_and_does_the_main_job(source, built, tmp_path):
    programs = environment_with(tmp_path, built.get(source, f"git+file://{ROOT}"))
    assert run(tmp_path, programs / "pip", "freeze").count("\n") == 2
    run(tmp_path, sys.executable, "-c", EXPORT)
    run(tmp_path, programs / "rushlight", "compile", "model.pt2")
    run(tmp_path, programs / "rushlight", "run", "model.pte", "x.npy", "-o", "by_command.npy")
    use = "np.save('by_python', rushlight.load('model.pte')(np.load('x.npy')))"
    run(tmp_path, programs / "python", "-c", f"import numpy as np, rushlight; {use}")
    package = run(tmp_path, programs / "rushlight", "--cmake-dir").strip()
    for name in ("by_command.npy", "by_python.npy"):
        assert_matches(np.load(tmp_path / name), np.load(tmp_path / "y.npy"))

    (tmp_path / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.25)
    project(app C CXX)
    find_package(rushlight REQUIRED)
    add_executable(from_c {ROOT}/examples/run_from_c.c)
    target_link_libraries(from_c rushlight::c)
    add_executable(from_cpp {ROOT}/examples/own_backend.cpp)
    target_link_libraries(from_cpp rushlight::compiler)""")
    run(tmp_path, "cmake", "-B", "out", f"-Drushlight_DIR={package}")
    run(tmp_path, "cmake", "--build", "out")
    rushlight.compile(torch.nn.Linear(12, 5).eval(), (torch.ones(2, 12),)).save(tmp_path / "linear.pte")
    assert len(run(tmp_path, "out/from_c", "linear.pte").split()) == 10
    if source != "gz":
        run_the_readme(programs, tmp_path)


def run_the_readme(programs, folder):
    """The environment borrows PyTorch and transformers from ours. That brings no second Rushlight."""
    (packages,) = programs.parent.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(str(Path(torch.__file__).parents[1]))
    assert str(packages) in run(
        folder, programs / "python", "-c", "import rushlight; print(rushlight.__file__)"
    )
    blocks = re.findall(
        r"^```(python|sh)\n(?!make )(.*?)^```$", (ROOT / "README.md").read_text(), re.S | re.M
    )
    assert len(blocks) == 3
    for language, code in blocks:
        line = (
            ("sh", "-ec", f"PATH={programs}:$PATH\n{code}")
            if language == "sh"
            else (programs / "python", "-c", code)
        )
        printed = run(folder, *line)
    assert "blue" in printed


@pytest.mark.parametrize("wanted", ["torch==2.13.*", "torch"], ids=["oldest", "newest"])
def test_files_from_the_ends_of_the_range_of_pytorch(wanted, tmp_path):
    uv = Path(sys.executable).with_name("uv")
    run(tmp_path, uv, "venv", "--quiet", "--python", sys.executable, "env")
    run(tmp_path, uv, "pip", "install", "--quiet", "--python", "env/bin/python", wanted, "numpy")
    run(tmp_path, "env/bin/python", "-c", EXPORT)
    net = rushlight.load(rushlight.compile(tmp_path / "model.pt2"))
    assert_matches(net(np.load(tmp_path / "x.npy")), np.load(tmp_path / "y.npy"))
