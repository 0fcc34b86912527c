"""NumPy's and PyTorch's tensors, as the arrays that the native module takes and gives."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight._errors import InputError

Array = NDArray[Any]

_BFLOAT16 = "V2"


def is_torch(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def as_array(name: str, value: Any, written: bool) -> Array:
    """Shares the memory of `value`, and copies only what is not `written` to and cannot be read in place."""
    if is_torch(value):
        return _from_torch(name, value, written)
    if not isinstance(value, np.ndarray | np.generic):
        raise InputError(f"'{name}' is a {type(value).__name__}, but must be a NumPy array or a torch tensor")
    array = np.asarray(value)
    if array.dtype.kind == "V" and array.dtype.name == "bfloat16":
        return array.view(_BFLOAT16)
    if written or (array.flags.aligned and array.dtype.isnative and array.dtype.kind != "c"):
        return array
    return array.astype(array.dtype.newbyteorder("="), order="C")


def as_result(array: Array, is_bfloat16: bool, for_torch: bool) -> Any:
    """NumPy has no bfloat16, so it gets the same numbers as float32."""
    if for_torch:
        torch = sys.modules["torch"]
        return torch.from_numpy(array).view(torch.bfloat16) if is_bfloat16 else torch.from_numpy(array)
    return np.asarray(array.astype(np.uint32) << 16).view(np.float32) if is_bfloat16 else array


def _from_torch(name: str, tensor: Any, written: bool) -> Array:
    torch = sys.modules["torch"]
    try:
        tensor = tensor.detach() if written else tensor.detach().resolve_conj().resolve_neg()
        is_bfloat16 = tensor.dtype == torch.bfloat16
        array: Array = tensor.view(torch.int16).numpy().view(_BFLOAT16) if is_bfloat16 else tensor.numpy()
    except (RuntimeError, TypeError) as error:
        raise InputError(f"'{name}' must be a plain tensor on the CPU: {error}") from None
    return array
