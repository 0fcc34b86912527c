"""Turns a LoRA adapter that PEFT has saved into a file for `generate(..., adapter=)`."""

import json
import math
import os
import re
from typing import Any

from rushlight import _native
from rushlight._errors import InputError, UnsupportedError
from rushlight._program import Path, path_text
from rushlight.llm._sources import Sources

_CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_MATRIX = re.compile(r"(?:base_model\.model\.)?(.+)\.lora_([AB])\.weight")
# Each makes the adapter more than a low-rank term beside an unchanged layer.
_LACKED = (
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "alora_invocation_tokens",
    "layer_replication",
    "target_parameters",
    "arrow_config",
)
# Other ways to start, such as PiSSA, take the adapter's first weights out of the base model's.
_KEEPING_BASE = ("true", "false", "none", "gaussian", "orthogonal", "eva", "mica", "nora")


class Adapter:
    """Made by `compile_adapter`."""

    def __init__(self, content: bytes, sources: Sources) -> None:
        self._content, self._sources = content, sources

    def __bytes__(self) -> bytes:
        return self._content

    def save(self, path: Path) -> None:
        name = path_text(path, "the file to save to")
        self._sources.refuse_to_replace(name)
        _native.save_adapter(name, self._content)


def compile_adapter(name_or_folder: Path) -> Adapter:
    """Reads what PEFT's `save_pretrained` wrote. The file serves the adapter's base model in any format."""
    name = path_text(name_or_folder, "the adapter's name or folder")
    try:
        from safetensors.torch import load_file
        from transformers.utils import cached_file
    except ImportError as error:
        raise InputError(
            f"compiling needs transformers; run: pip install 'rushlight[llm]' ({error})"
        ) from error
    try:
        with open(cached_file(name, _CONFIG), encoding="utf-8-sig") as file:
            config = dict(json.load(file))
        weights = load_file(cached_file(name, _WEIGHTS))
    except Exception as error:
        raise InputError(
            f"'{name}' is no adapter of PEFT's, with {_CONFIG} and {_WEIGHTS}: {error}"
        ) from error
    _check(name, config)
    pairs: dict[str, dict[str, Any]] = {}
    for key, weight in sorted(weights.items()):
        found = _MATRIX.fullmatch(key)
        if not found or weight.ndim != 2:
            raise _must_merge(name, f"the weight {key}")
        if not weight.isfinite().all():
            raise InputError(f"the weight {key} of '{name}' holds NaN or infinity")
        pairs.setdefault(found[1], {})[found[2]] = weight.float()
    layers = []
    for module, pair in pairs.items():
        if len(pair) != 2 or len(pair["A"]) != pair["B"].shape[1]:
            raise InputError(f"the adapter '{name}' has no matching lora_A and lora_B for {module}")
        down, up = pair["A"].T, pair["B"].T * _scale(config, module, len(pair["A"]))
        # The compiled model holds transformers' as its `model`.
        layers.append((f"model.{module}", len(up), down.numpy().tobytes(), up.numpy().tobytes()))
    if not layers:
        raise InputError(f"the adapter '{name}' has no weights")
    return Adapter(_native.write_adapter(layers), Sources(name, None))


def is_adapter(name_or_folder: Path) -> bool:
    return os.path.isfile(os.path.join(name_or_folder, _CONFIG))


def _check(name: str, config: dict[str, Any]) -> None:
    if config.get("peft_type") != "LORA":
        raise _must_merge(name, f"the type {config.get('peft_type')}")
    for setting in _LACKED:
        if config.get(setting):
            raise _must_merge(name, setting)
    if (start := str(config.get("init_lora_weights")).lower()) not in _KEEPING_BASE:
        raise _must_merge(name, f"weights that {start} took out of its base model")


def _must_merge(name: str, what: str) -> UnsupportedError:
    return UnsupportedError(
        f"the adapter '{name}' has {what}, and only plain LoRA on linear layers can be switched; "
        "merge it with PEFT's merge_and_unload(), and compile that model"
    )


def _scale(config: dict[str, Any], module: str, rank: int) -> float:
    own = (
        alpha
        for key, alpha in (config.get("alpha_pattern") or {}).items()
        if re.match(rf"(.*\.)?({key})$", module)
    )
    alpha = next(own, config.get("lora_alpha", 8))
    return float(alpha / (math.sqrt(rank) if config.get("use_rslora") else rank))
