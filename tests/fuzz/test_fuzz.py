"""The fuzz targets, from sound seeds and from each input that once broke one."""

import os
import subprocess
from pathlib import Path

import pytest

from fuzz.seeds import SEEDS

ROOT = Path(__file__).parents[2]


def fuzz(target, folder, *options):
    folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[target]()):
        (folder / f"seed{number}").write_bytes(seed)
    for finding in (Path(__file__).parent / "findings").glob(f"{target}-*"):
        (folder / finding.name).write_bytes(finding.read_bytes())
    # Started straight from here, it would take this process's peak of memory for its own.
    line = ["timeout", "3600", ROOT / "build/sanitize/bin/rushlight_fuzz", folder, "-timeout=30", *options]
    settings = os.environ | {"FUZZ_TARGET": target, "ASAN_SYMBOLIZER_PATH": "/usr/bin/llvm-symbolizer-19"}
    result = subprocess.run([*line, f"-artifact_prefix={folder}-"], env=settings, capture_output=True)
    assert result.returncode == 0, result.stderr[-6000:].decode(errors="replace")


@pytest.mark.parametrize("target", SEEDS)
def test_a_short_seeded_run(target, tmp_path):
    fuzz(target, tmp_path / target, "-seed=1", "-runs=500")


@pytest.mark.sweep
@pytest.mark.parametrize("target", SEEDS)
def test_ten_minutes(target):
    """It goes on from the last run's corpus."""
    fuzz(target, ROOT / "build/corpus" / target, "-max_total_time=600")
