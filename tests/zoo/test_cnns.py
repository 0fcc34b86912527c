"""The common CNNs equal eager PyTorch, through Python and through the command."""

import subprocess

import numpy as np
import pytest
import rushlight
import torch
from checks import assert_matches

from zoo.models import CNNS, MODELS


@pytest.fixture(scope="module", params=CNNS)
def cnn(request):
    """The exported program, an image, and eager PyTorch's output for it."""
    module, (image,) = MODELS[request.param]()
    return torch.export.export(module, (image,)), image.numpy(), module(image).numpy()


def assert_right_and_independent_of_threads(run, expected):
    one_thread, two_threads = run(threads=1), run(threads=2)
    assert_matches(one_thread, expected)
    np.testing.assert_array_equal(one_thread.view(np.uint32), two_threads.view(np.uint32))


def test_through_python(cnn):
    exported, image, expected = cnn
    program = rushlight.compile(exported)

    def run(threads):
        return rushlight.load(program, threads=threads)(image)

    assert_right_and_independent_of_threads(run, expected)


def test_through_the_command(cnn, tmp_path):
    exported, image, expected = cnn
    torch.export.save(exported, tmp_path / "model.pt2")
    np.save(tmp_path / "image.npy", image)

    def command(line):
        subprocess.run(["rushlight", *line.split()], cwd=tmp_path, check=True)

    def run(threads):
        command(f"run model.pte image.npy -o out{threads}.npz --threads {threads}")
        with np.load(tmp_path / f"out{threads}.npz") as outputs:
            return outputs["output0"]

    command("compile model.pt2 -o model.pte")
    assert_right_and_independent_of_threads(run, expected)
