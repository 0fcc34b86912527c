"""The command meets damaged copies of sound files, under caps on memory and time."""

import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rushlight
import timm
import torch

from fuzz import seeds

CAPS = ["prlimit", f"--as={4 << 30}", "--core=0", "timeout", "60"]


def damaged(content, chance):
    content = bytearray(content)
    for _ in range(chance.choice([1, 1, 2, 8])):
        # Tables come first and a zip's directory last, with weights between.
        reach = min(len(content), chance.choice([2_000, 60_000, len(content)]))
        at = chance.choice([chance.randrange(reach)] * 3 + [len(content) - 1 - chance.randrange(reach)])
        content[at : at + 1] = chance.choice(
            [bytes([content[at] ^ 1 << chance.randrange(8)])] * 3
            + [b"\0", b"\xff", b"\x7f", b"9", b"", b"00"]
        )
    return content[: chance.randrange(len(content))] if chance.random() < 0.05 else content


@pytest.fixture(scope="module")
def uses(tmp_path_factory):
    """Each is a sound file, and a line in which {} stands for its copy."""
    folder = tmp_path_factory.mktemp("sound")
    model, x = timm.create_model("mobilenetv3_small_050").eval(), torch.randn(1, 3, 64, 64)
    exported = torch.export.export(model, (x,))
    # A checksum keeps damage from reaching the rest, so only one of them has it.
    choices = [{}, {"checksum": False}, {"checksum": False, "quantize": "int8", "calibration": [(x,)]}]
    programs = [rushlight.compile(exported, **options) for options in choices]
    programs[0].save(folder / "model.pte")
    # Vendors' tools are not ours to try.
    plans = [*map(bytes, programs), *(each for each in seeds.plans() if b"delegate" not in each)]
    archives = [seeds.written(lambda file: torch.export.save(exported, file)), *seeds.archives()]
    arrays = [seeds.written(save, x) for save in (np.save, np.savez, np.savez_compressed)]
    apart = seeds.with_data_files()
    for number, (program, _) in enumerate(apart):
        (folder / f"{number}.pte").write_bytes(program)
    return [
        *((each, line) for each in plans for line in ("bench {} --seconds 0", "inspect {} --html {}.html")),
        *((each, "bench {} --seconds 0") for each in seeds.executorch_files() * 3),
        *((data, f"bench {folder}/{i}.pte --data {{}} --seconds 0") for i, (_, data) in enumerate(apart)),
        *((each, "compile {} -o {}.out") for each in archives * 2),
        *((each, f"run {folder}/model.pte {{}}") for each in arrays),
        *[((seeds.RELEASED / "version_1/llama.pte").read_bytes(), "generate {} Hello --max-tokens 3")] * 5,
    ]


@pytest.mark.parametrize("count", [300, pytest.param(10_000, marks=pytest.mark.sweep)])
def test_each_copy_works_or_is_refused(uses, count, tmp_path):
    def fault_of(seed):
        chance, path = random.Random(seed), tmp_path / str(seed)
        content, line = chance.choice(uses)
        path.write_bytes(damaged(content, chance))
        result = subprocess.run(
            [*CAPS, "rushlight", *line.replace("{}", str(path)).split()], capture_output=True
        )
        if result.returncode != 0 and not (result.returncode == 1 and b"rushlight: " in result.stderr):
            return path, line, result.returncode
        for made in [path, *tmp_path.glob(f"{seed}.*")]:
            made.unlink()

    with ThreadPoolExecutor(2) as pool:
        assert not list(filter(None, pool.map(fault_of, range(count))))
