"""The way to torchao's quantizer, which imports PyTorch only when it is asked for."""

from typing import Any

from rushlight import targets
from rushlight._errors import InputError
from rushlight._quantization import Quantization, in_plain_form


def quantizer(
    target: Any = "cpu", quantize: Quantization | str = "int8", *, training: bool | None = None
) -> Any:
    """Returns a torchao `Quantizer` with the target's rules. `compile` takes what `convert_pt2e` gives.

    Args:
        training: Whether rounding is simulated. By default it is only in `prepare_qat_pt2e`.
    """
    try:
        from rushlight._torchao import Quantizer
    except ImportError as error:
        raise InputError(f"rushlight.quantizer needs torchao; run: pip install torchao ({error})") from error
    return Quantizer(targets._in_plain_form(target), in_plain_form(quantize), training)
