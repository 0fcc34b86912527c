"""Exported samples on disk. Exporting takes far longer than compiling and running, so it happens once."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch

CACHE = Path(__file__).resolve().parents[2] / "build" / "conformance" / f"torch-{torch.__version__}"


@dataclass(frozen=True)
class Case:
    folder: Path
    name: str
    description: str

    @property
    def program(self):
        return self.folder / f"{self.name}.pt2"

    @property
    def values(self):
        """A `torch.save` file of the inputs and the expected outputs."""
        return self.folder / f"{self.name}.pt"


def folder_of(operator, samples):
    return CACHE / f"samples-{samples}" / operator


def write_index(folder, cases):
    (folder / "index.json").write_text(json.dumps({case.name: case.description for case in cases}))


def read_index(folder):
    """Returns None if the operator has yet to be exported."""
    index = folder / "index.json"
    if not index.exists():
        return None
    return [Case(folder, *entry) for entry in json.loads(index.read_text()).items()]
