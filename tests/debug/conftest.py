import subprocess

import pytest


@pytest.fixture
def command(tmp_path):
    """Runs `rushlight` in the test's folder. Returns its output, or its error if it should fail."""

    def run(line, status=0):
        result = subprocess.run(["rushlight", *line.split()], cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        assert not (result.stdout if status else result.stderr)
        return result.stderr if status else result.stdout

    return run
