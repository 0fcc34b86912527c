import dataclasses
import json
import math
import os
import pathlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rushlight import _native, _progress, _quantization, llm, targets
from rushlight._compile import Options, compile_sources
from rushlight._errors import InputError, UnsupportedError
from rushlight._model import checked_integer
from rushlight._program import Path, Program, optional_path, path_text
from rushlight._quantization import Quantization
from rushlight.llm import _texts
from rushlight.llm._compile import _Compiled
from rushlight.llm._language import listed_classes
from rushlight.llm._sources import Sources
from rushlight.tasks._recipe import Recipe, Request

# The decibels that a program must reach in float32, and in a format that the user has named.
_IN_FLOAT, _AS_NAMED = 50, 10
# Those at which "auto" keeps a format. The first is a cosine of 0.995. Most logits are of tokens that are
# never chosen, so those need fewer.
_BY_DEFAULT, _OF_LOGITS = 20, 15


class _Description(NamedTuple):
    """As a `TaskDescription` of rushlight/language.h."""

    settings: str
    tokenizer: str
    classes: dict[str, str]


def compile(
    name_or_folder: Path,
    quantize: Quantization | str | None = "auto",
    *,
    precision: str = "fp32",
    target: str | targets.Target | Sequence[str | targets.Target] = "cpu",
    context: int | None = None,
    calibration: Iterable[Any] | Path | None = None,
    verify: bool = True,
    dump: Path | None = None,
) -> Program:
    """Compiles a model of transformers or sentence-transformers, with all that lies around its network.

    Args:
        name_or_folder: A name on the Hugging Face hub, or a folder that `save_pretrained` wrote. Its
            configuration says what the task is.
        quantize: "auto" takes the fastest format of 8 bits that agrees with the model. The others are
            those of `rushlight.compile`, and None or "float" for float32.
        context: The most tokens of a text, a prompt or a reply. By default it is the model's limit.
        calibration: Texts or images like those that an encoder will meet, which "int8" needs. A path is
            that of a file with a text on each line, or of a folder of images.
        verify: Whether to refuse a program whose results differ from those of transformers.
        precision, target, dump: As in `rushlight.compile`. With a precision, "auto" quantizes nothing.
    """
    name = path_text(name_or_folder, "the model's name or folder")
    if context is not None and (context := checked_integer("context", context, 32)) < 8:
        raise InputError(f"the context is {context}, but must be at least 8")
    options = Options(
        targets._in_plain_form(target), precision=str(precision).lower(), dump=optional_path(dump, "dump")
    )
    is_for_cpu = _native.capabilities(options.targets, options.runtime).runs_anywhere
    asked = None if quantize is None else _quantization.in_plain_form(quantize)
    try:
        import torch

        from rushlight.tasks._kinds import recipe_maker
    except ImportError as error:
        raise InputError(
            f"compiling needs transformers; run: pip install 'rushlight[tasks]' ({error})"
        ) from error
    make = recipe_maker(name)
    if make is None:
        if options.precision != "fp32":
            raise InputError(
                "a language model takes no precision; its weights keep their type with quantize=None"
            )
        return llm.compile(
            name, quantize, context, target=target, calibration=calibration, verify=verify, dump=dump
        )
    with torch.no_grad():
        with _progress.step("loading and exporting"):
            recipe = make(Request(name, context, is_for_cpu))
        tried = _formats(asked, recipe, is_for_cpu and options.precision == "fp32")
        program, notes = _first_that_agrees(
            recipe, tried, options, _samples(recipe, calibration), verify and is_for_cpu
        )
    return _Compiled(program, notes, Sources(name, calibration))


def _formats(asked: Quantization | None, recipe: Recipe, may_quantize: bool) -> list[Quantization | None]:
    """Each is tried if the one before it differs too much from the model."""
    if asked is None or (asked.format.lower() in ("float", "none") and asked == Quantization(asked.format)):
        return [None]
    if asked.format.lower() != "auto":
        return [asked]
    if asked != Quantization(asked.format, cache=asked.cache):
        raise InputError(
            "auto takes no option but the cache; to set others, start from a format such as da8w8"
        )
    return [*(dataclasses.replace(each, cache=asked.cache) for each in recipe.formats if may_quantize), None]


def _samples(recipe: Recipe, calibration: Any) -> list[Any] | None:
    if calibration is None:
        return None
    if recipe.sample is None:
        raise InputError(
            "only a model that embeds, ranks or classifies takes calibration; choose a format such as da8w8"
        )
    if isinstance(calibration, str | os.PathLike):
        is_folder = os.path.isdir(calibration)
        listed = sorted(pathlib.Path(calibration).glob("[!.]*")) if is_folder else None
        if listed and recipe.tokenizer:
            raise InputError(
                f"{calibration} is a folder, but this model needs a file with a text on each line"
            )
        calibration = listed or filter(str.strip, "\n".join(_texts.read(calibration) or ()).splitlines())
    if isinstance(calibration, bytes) or not isinstance(calibration, Iterable):
        raise InputError(
            f"calibration must be a list of texts or images, and not a {type(calibration).__name__}"
        )
    return list(map(recipe.sample, calibration))


def _first_that_agrees(
    recipe: Recipe,
    tried: list[Quantization | None],
    options: Options,
    samples: list[Any] | None,
    verify: bool,
) -> tuple[Program, list[str]]:
    task = None
    if recipe.settings is not None:
        own = (recipe.tokenizer.to_str(), listed_classes(recipe.tokenizer)) if recipe.tokenizer else ("", {})
        task = _Description(json.dumps(recipe.settings, ensure_ascii=False), *own)
    notes = []
    for count, each in enumerate(tried, 1):
        is_exact, is_last = each is None and options.precision == "fp32", count == len(tried)
        chosen = None if is_exact else _sparing(each or Quantization("float"), recipe.exact)
        given = dataclasses.replace(options, quantize=chosen, language=recipe.language, task=task)
        shown = each.format if each else options.precision
        with _progress.step(f"compiling in {shown}"):
            program = compile_sources(
                recipe.methods, given, None if is_exact and count > 1 else samples, False, {}
            )
        if is_last and not verify:
            break
        with _progress.step("checking against transformers"):
            ratio = _worst_ratio(recipe.compare, program)
        notes.append(f"in {shown}, it agrees with transformers to {ratio:.1f} dB at the worst place tried")
        by_default = _OF_LOGITS if recipe.language else _BY_DEFAULT
        least = _IN_FLOAT if is_exact else _least_as_named(each) if is_last else by_default
        if ratio >= least:
            break
        if is_last:
            advice = "so it is not supported" if is_exact else "so choose a wider format"
            raise UnsupportedError(f"{notes[-1]}, and {least} are needed, {advice}")
    return program, notes


def _least_as_named(quantization: Quantization | None) -> float:
    from rushlight.llm._check import _accepts_any_loss

    return -_IN_FLOAT if quantization and _accepts_any_loss(quantization) else _AS_NAMED


def _sparing(quantization: Quantization, modules: Iterable[str]) -> Quantization:
    overrides = {f"module:{name}": None for name in modules} | dict(quantization.overrides)
    return _quantization.in_plain_form(dataclasses.replace(quantization, overrides=overrides))


def _worst_ratio(compare: Callable[[Program], Iterable[tuple[Any, Any]]], program: Program) -> float:
    """Of signal to noise, in decibels."""
    worst = math.inf
    for pair in compare(program):
        got, wanted = (np.asarray(each, np.float64) for each in pair)
        if got.shape != wanted.shape or not np.isfinite(got).all():
            return -math.inf
        noise = np.square(got - wanted).sum()
        worst = min(
            worst, 10 * math.log10(max(np.square(wanted).sum(), 1e-30) / noise) if noise else math.inf
        )
    return worst
