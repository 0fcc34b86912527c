"""Compiles a PyTorch model into one file, and runs it. PyTorch is needed only to export."""

from rushlight import _native, experimental
from rushlight._compile import Method, compile
from rushlight._errors import Error, FormatError, InputError, UnsupportedError
from rushlight._model import LoadedMethod, Model, load
from rushlight._program import Program

__version__ = _native.version

__all__ = [
    "Error",
    "FormatError",
    "InputError",
    "LoadedMethod",
    "Method",
    "Model",
    "Program",
    "UnsupportedError",
    "compile",
    "experimental",
    "load",
]
