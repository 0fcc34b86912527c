"""Compiles a PyTorch model into one file, and runs it. PyTorch is needed only to export."""

from rushlight import _native, experimental, llm, runtime, targets, tasks
from rushlight._compile import Checks, Method, compile
from rushlight._debug import Report, compare, inspect, profile
from rushlight._errors import Error, FormatError, InputError, UnsupportedError
from rushlight._model import LoadedMethod, Model, backends, load
from rushlight._program import Partition, PartitionPort, Port, Program, Signature
from rushlight._quantization import Quantization
from rushlight._quantizer import quantizer
from rushlight._shader import Shader
from rushlight._tune import Tuning, tune

__version__ = _native.version

__all__ = [
    "Checks",
    "Error",
    "FormatError",
    "InputError",
    "LoadedMethod",
    "Method",
    "Model",
    "Partition",
    "PartitionPort",
    "Port",
    "Program",
    "Quantization",
    "Report",
    "Shader",
    "Signature",
    "Tuning",
    "UnsupportedError",
    "backends",
    "compare",
    "compile",
    "experimental",
    "inspect",
    "llm",
    "load",
    "profile",
    "quantizer",
    "runtime",
    "targets",
    "tasks",
    "tune",
]
