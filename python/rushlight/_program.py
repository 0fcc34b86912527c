import os

from rushlight import _native
from rushlight._errors import InputError

Path = str | os.PathLike[str]


def path_text(path: object, role: str) -> str:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise InputError(f"{role} must be a path, and {path!r} is not one")
    return os.fsdecode(path)


class Program:
    """A compiled model: the content of a `.pte` file, which `bytes(program)` gives. Made by `compile`."""

    def __init__(self, native: _native.Program) -> None:
        self._native = native

    def save(self, path: Path) -> None:
        """An earlier file at `path` is replaced only once the new one is whole."""
        self._native.save(path_text(path, "the file to save to"))

    @property
    def report(self) -> str:
        """Signatures, steps, memory and file size, for people."""
        return self._native.report()

    def __bytes__(self) -> bytes:
        return self._native.to_bytes()
