"""Adds the files for NPUs that are missing: PYTHONPATH=tests python -m compatibility.write_npus

No Ethos-U is here to run a file, so what is kept of that one is all that it gives to the driver.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import rushlight
import torch

from compatibility.models import Case, exported, small_cnn
from compatibility.write import write_case

FOLDER = Path(__file__).parent / "npus"
DRIVER = Path(__file__).parents[2] / "build/develop/tests/librecording_driver.so"


def traffic_of(path):
    """The commands and weights that reach a stand-in for Arm's driver, and what is made of its reply."""
    code = f"""import numpy, rushlight
net = rushlight.load({str(path)!r})
x = numpy.arange(numpy.prod(net.inputs[0].shape)).astype(numpy.int8).reshape(net.inputs[0].shape)
print(net(x).tolist())"""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "reply").write_bytes(bytes(range(251)) * 300)
        settings = os.environ | {"LD_PRELOAD": str(DRIVER)}
        result = subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=settings)
        given = {
            each: hashlib.sha256((folder / each).read_bytes()).hexdigest() for each in ("commands", "region0")
        }
        return given | {
            "input at": (folder / "region1").read_bytes().find(bytes(range(64))),
            "result": json.loads(result),
        }


def main():
    FOLDER.mkdir(exist_ok=True)
    photo = (torch.randn(1, 3, 8, 8),)
    in_int8 = {"quantize": "int8", "calibration": [photo]}
    if not (path := FOLDER / "ethos_u.pte").exists():
        model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU(), torch.nn.MaxPool2d(3)).eval()
        rushlight.compile(
            exported(Case(model, photo)), target="ethos-u55-128", quantized_io=True, **in_int8
        ).save(path)
        path.with_suffix(".json").write_text(json.dumps(traffic_of(path)) + "\n")
    if not (path := FOLDER / "qnn.pte").exists():
        write_case(path, Case(small_cnn(), photo, {"target": "qnn:SM8650"} | in_int8))


if __name__ == "__main__":
    main()
