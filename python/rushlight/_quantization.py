import dataclasses
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from rushlight._errors import InputError
from rushlight._model import checked_number


@dataclass(frozen=True)
class Quantization:
    """How to quantize a model. What is None is the target's default, or in an override the model's choice."""

    format: str = "int8"
    """int8, a16w8, a16w16, a16w4, a8w4, da8w8, da8w8-b32, da8w6, da8w4, or "float" but for the overrides."""
    _: KW_ONLY
    observer: str | None = None
    """How an activation's range is chosen: "min_max", "histogram" or "moving_average"."""
    per_channel: bool | None = None
    """Whether each output channel's weights have their own scale."""
    block_size: int | None = None
    """How many input channels share a weight scale. 0 means all of them."""
    signed: bool | None = None
    """Of activations."""
    limit_pairs: bool | None = None
    """Whether 8-bit weights are scaled so that x86's fastest instructions cannot overflow on them."""
    rounding: str | None = None
    """Of weights: "nearest", or "balanced" so that the errors of each output channel cancel."""
    overrides: Mapping[Any, "Quantization | str | None"] = field(default_factory=dict)
    """By module path, module type, ATen operator or exported node: another format, or None for float."""
    cache: str = "float16"
    """Of the keys and values that attention keeps between calls: "float32", "float16" or "int8"."""
    least_cosine: float | None = None
    """The accuracy guard's floor: 0.995 by default, and 0 to turn the guard off."""


def in_plain_form(given: Any, *, is_override: bool = False) -> Quantization:
    """Checks the types, and gives each override a name and a `Quantization`."""
    if isinstance(given, str) or (given is None and is_override):
        return Quantization("float" if given is None else given)
    if not isinstance(given, Quantization):
        raise InputError(
            f"a format must be a name such as 'int8' or a Quantization, and {given!r} is neither"
        )
    kinds = {"observer": str, "rounding": str, "block_size": int}
    kinds |= dict.fromkeys(["per_channel", "signed", "limit_pairs"], bool)
    for name, kind in (kinds | {"format": str, "cache": str, "overrides": Mapping}).items():
        value = getattr(given, name)
        if not isinstance(value, kind) and not (value is None and name in kinds):
            raise InputError(f"a Quantization's {name} must be a {kind.__name__}, and {value!r} is not one")
    if abs(given.block_size or 0) >= 2**63:
        raise InputError(f"block_size is {given.block_size}, which is more than any layer has")
    if is_override and (given.overrides or given.least_cosine is not None):
        raise InputError("an override cannot have overrides or a least_cosine of its own")
    cosine = None if given.least_cosine is None else checked_number("least_cosine", given.least_cosine)
    overrides = {name_of(key): in_plain_form(each, is_override=True) for key, each in given.overrides.items()}
    return dataclasses.replace(given, overrides=overrides, least_cosine=cosine)


def name_of(key: Any) -> str:
    if isinstance(key, str):
        return key
    if isinstance(key, type):
        return f"type:{key.__module__}.{key.__qualname__}"
    if type(key).__module__ == "torch._ops":
        return f"op:{key}"
    raise InputError(
        "a part of the model goes by a name, a module's class or an ATen operator, "
        f"and not by a {type(key).__name__}"
    )


def port_names(quantized_io: Any) -> list[str]:
    if isinstance(quantized_io, bool):
        return ["inputs", "outputs"] if quantized_io else []
    names = list(quantized_io) if isinstance(quantized_io, list | tuple | set) else [quantized_io]
    if not all(isinstance(name, str) for name in names):
        raise InputError(
            f"quantized_io must be True or names of inputs and outputs, and not {quantized_io!r}"
        )
    return names
