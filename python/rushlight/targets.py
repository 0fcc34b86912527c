"""Targets with options. `compile` takes one, a plain name, or a list of those in order of preference."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from rushlight._errors import InputError

__all__ = ["EthosU", "Qnn", "Target", "Tosa", "Vgf", "Vulkan"]


@dataclass(frozen=True, kw_only=True)
class Target:
    """The options that every accelerator has."""

    shards: int | None = None
    """Cuts each partition into at most this many, of about equal size."""
    channels_last: bool | None = None
    """Whether a partition's inputs and outputs of rank 4 are NHWC. The model's own stay as they are."""
    sizes: Sequence[int | Sequence[int]] | None = None
    """Compiles a model whose sizes vary once for each of these, which has a number for each such size."""
    accepts: Sequence[str] | str | None = None
    """The names of kernels in `custom_ops` that the target is to take, through a pass at the stage "cut"."""

    def _name(self) -> str:
        raise InputError("Target is only the base of the other targets; choose one of those")


@dataclass(frozen=True)
class Tosa(Target):
    specification: str = "TOSA-1.0+INT"

    def _name(self) -> str:
        return f"tosa:{self.specification}"


@dataclass(frozen=True)
class EthosU(Target):
    """The options after `macs` are Vela's."""

    npu: str = "u55"
    macs: int = 128
    _: KW_ONLY
    system_config: str | None = None
    memory_mode: str | None = None
    config: str | os.PathLike[str] | None = None
    optimise: str | None = None
    arena_cache_size: int | None = None

    def _name(self) -> str:
        return f"ethos-{self.npu}-{self.macs}"


@dataclass(frozen=True)
class Qnn(Target):
    soc: str = "SM8650"
    _: KW_ONLY
    share_weights: bool | None = None
    """Whether methods and sizes share one context. Qualcomm's emulator cannot load that."""
    prepare_on_device: bool | None = None
    """Whether the file holds the graph, which is then compiled at each load."""
    shared_buffers: bool | None = None
    htp: Mapping[str, Any] | None = None
    """Options of Qualcomm's plug-in for ONNX Runtime, such as {"vtcm_mb": 4}."""

    def _name(self) -> str:
        return f"qnn:{self.soc}"


@dataclass(frozen=True)
class Vgf(Target):
    def _name(self) -> str:
        return "vgf"


@dataclass(frozen=True)
class Vulkan(Target):
    _: KW_ONLY
    only_shaders: bool | None = None
    """Whether the GPU runs only the calls that have a shader of yours, and the CPU all the rest."""

    def _name(self) -> str:
        return "vulkan"


def _in_plain_form(given: Any) -> list[tuple[str, dict[str, str]]]:
    if isinstance(given, list | tuple):
        return [plain for each in given for plain in _in_plain_form(each)]
    if isinstance(given, str):
        kind, *rest = re.split("([:,])", given, maxsplit=1)
        return [("".join([kind.lower(), *rest]), {})]
    if not isinstance(given, Target):
        raise InputError(
            f"a target must be a name or come from rushlight.targets, and {given!r} does neither"
        )
    options = {field.name: getattr(given, field.name) for field in fields(given) if field.kw_only}
    if not isinstance(htp := options.pop("htp", None) or {}, Mapping):
        raise InputError(f"htp must be a dict of options, and not {htp!r}")
    options |= {
        f"htp.{name}": int(value) if isinstance(value, bool) else value for name, value in htp.items()
    }
    return [(given._name(), {name: _text_of(value) for name, value in options.items() if value is not None})]


def _text_of(value: Any) -> str:
    if isinstance(value, list | tuple | set | range):
        return "+".join(
            "x".join(map(str, each)) if isinstance(each, list | tuple) else str(each) for each in value
        )
    return str(value).lower() if isinstance(value, bool) else str(value)
