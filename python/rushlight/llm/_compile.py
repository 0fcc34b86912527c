import dataclasses
import gc
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from rushlight import _export, _native, _quantization, targets
from rushlight._compile import Options
from rushlight._errors import Error, InputError, UnsupportedError
from rushlight._model import checked_integer
from rushlight._program import Path, Program, optional_path, path_text
from rushlight._quantization import Quantization
from rushlight._samples import sampler
from rushlight.llm import _language

# Longer chunks of a prompt are no faster, and a reply can be cancelled only between two.
_CHUNK = 256
# An NPU pads a short prompt to a whole chunk.
_FIXED_CHUNK = 32
_CALIBRATED_LENGTH = 512
_OWN_LENGTH = 96
_BLOCK = 32


def compile(
    name_or_folder: Path,
    quantize: Quantization | str | None = "da8w4",
    context: int = 2048,
    *,
    target: str | targets.Target | Sequence[str | targets.Target] = "cpu",
    calibration: Iterable[str] | Path | None = None,
    dump: Path | None = None,
) -> Program:
    """Compiles a causal model of transformers, with its tokenizer, chat format and stop tokens.

    Args:
        name_or_folder: A name on the Hugging Face hub, or a folder that `save_pretrained` wrote.
        quantize: "da8w4", "da8w6", "da8w8", a `Quantization`, or None or "float" for float32.
        context: How many tokens a prompt and its reply can have together, up to the model's limit.
        calibration: Texts like those that the model will meet, or the path of a file of text. With them, each
            weight is rounded so as to make up for the errors of others.
        dump: A folder that gets the graph after each stage.
    """
    name = path_text(name_or_folder, "the model's name or folder")
    context = checked_integer("context", context, 32)
    if context < 3:
        raise InputError(f"the context is {context}, but must be at least 3")
    quantization = None if quantize in (None, "float") else _quantization.in_plain_form(quantize)
    texts = _read_texts(calibration)
    if texts is not None and quantization is None:
        raise InputError("there is calibration text, but no format to quantize to; name one, such as da8w4")

    model, tokenizer = _load(name)
    context = min(
        context, getattr(model.config.get_text_config(), "max_position_embeddings", None) or context
    )
    is_fixed = any(name.startswith("qnn:") for name, _ in targets._in_plain_form(target))
    language = _language.describe(
        tokenizer, model.generation_config, context, min(_FIXED_CHUNK if is_fixed else _CHUNK, context)
    )
    language = dataclasses.replace(language, has_fixed_chunks=is_fixed)
    _native.check_language(language)
    if quantization is not None:
        quantization = _for_language(quantization, model)
    if texts is None and quantization is not None and is_fixed:
        texts = [_own_text(model, tokenizer, language)]
    samples = None if texts is None else _samples(texts, tokenizer, language)
    with tempfile.TemporaryDirectory(prefix="rushlight-") as folder:
        path = os.path.join(folder, "model.pt2")
        _save(model, language, path)
        # The compiler reads the weights from the file, a few at a time.
        del model
        gc.collect()
        return compile_exported(path, language, target, quantization, samples, dump)


def compile_exported(
    path: str,
    language: _language.Language,
    target: Any = "cpu",
    quantization: Quantization | None = None,
    samples: Any = None,
    dump: Path | None = None,
) -> Program:
    files = [("forward", path, dict[str, str](), sampler(samples, "calibration"), None)]
    devices, folder = targets._in_plain_form(target), optional_path(dump, "dump")
    for name, options in devices:
        if language.has_fixed_chunks and name.startswith("qnn:"):
            options["sizes"] = f"1+{language.chunk}"
    return Program(
        _native.compile(files, Options(devices, dump=folder, quantize=quantization, language=language))
    )


def _load(name: str) -> tuple[Any, Any]:
    try:
        import torch  # noqa: F401
        import transformers
    except ImportError as error:
        raise InputError(
            f"compiling needs transformers; run: pip install 'rushlight[llm]' ({error})"
        ) from error
    try:
        stored, _ = transformers.PreTrainedConfig.get_config_dict(name)
    except Exception as error:
        raise InputError(
            f"'{name}' is neither a folder with a config.json nor a model that the hub gives us: {error}"
        ) from error
    if not stored:
        raise InputError(f"'{name}' has no config.json, so it is no model of transformers")
    kind = stored.get("model_type")
    if kind not in transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise UnsupportedError(
            f"the architecture of '{name}' is {kind}, which transformers has no causal model for"
        )
    if "quantization_config" in stored:
        raise UnsupportedError(f"the weights of '{name}' are quantized already; give the model in float")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        # The fused attention that transformers prefers cannot cap its scores.
        options = {"attn_implementation": "eager"} if stored.get("attn_logit_softcapping") else {}
        model, found = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype="auto", trust_remote_code=False, output_loading_info=True, **options
        )
    except Exception as error:
        raise InputError(f"transformers cannot load '{name}': {error}") from error
    if found["missing_keys"]:
        raise InputError(
            f"'{name}' lacks weights that its causal model needs, such as {min(found['missing_keys'])}"
        )
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise InputError(f"'{name}' has no tokenizer; save one beside the model")
    return model.eval(), tokenizer


def _save(model: Any, language: _language.Language, path: str) -> None:
    import torch

    from rushlight.llm._decoder import Decoder

    example = torch.zeros(1, 2, dtype=torch.int64), torch.zeros(1, dtype=torch.int64)
    shapes = {1: torch.export.Dim("count", min=1, max=language.chunk)}, None
    try:
        program = _export.export(Decoder(model, language.context), example, None, shapes)
    except (InputError, UnsupportedError):
        raise
    except Exception as error:
        cause = error.__cause__ if isinstance(error, Error) else error
        raise UnsupportedError(
            f"the architecture {model.config.model_type} cannot be exported: {cause}"
        ) from error
    _export.save(program, path, {}, False)


def _for_language(quantization: Quantization, model: Any) -> Quantization:
    """Activations have outliers that one scale for a row cannot hold, and logits feel every error."""

    def in_blocks(given: Any) -> Any:
        is_open = given.format == "da8w8" and given.block_size is None and given.per_channel is not False
        return dataclasses.replace(given, block_size=_BLOCK) if is_open else given

    head = model.get_output_embeddings()
    overrides: dict[str, Any] = {
        f"module:model.{name}": Quantization("da8w6")
        for name, module in model.named_modules()
        if module is head and quantization.format == "da8w4"
    }
    overrides |= {name: in_blocks(each) for name, each in quantization.overrides.items()}
    adapted: Quantization = in_blocks(quantization)
    return dataclasses.replace(adapted, overrides=overrides)


def _read_texts(calibration: Any) -> list[str] | None:
    if calibration is None:
        return None
    if isinstance(calibration, str | os.PathLike):
        try:
            with open(path_text(calibration, "calibration"), encoding="utf-8") as file:
                return [file.read()]
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or "it is not UTF-8"
            raise InputError(
                f"cannot read the calibration file {os.fspath(calibration)!r:.80}: {reason}; "
                "text itself goes in a list"
            ) from None
    texts = list(calibration) if isinstance(calibration, Iterable) else [calibration]
    if not all(isinstance(text, str) for text in texts):
        raise InputError("calibration must be the path of a file of text, or a list of texts")
    return texts


def _own_text(model: Any, tokenizer: Any, language: _language.Language) -> str:
    """Without the user's text, activations are observed on some that the model writes."""
    import torch

    start = torch.tensor([language.prefix + tokenizer.encode("The", add_special_tokens=False)])
    count = max(1, min(_OWN_LENGTH, language.context - start.shape[1]))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        tokens = model.generate(
            start,
            attention_mask=torch.ones_like(start),
            do_sample=True,
            min_new_tokens=count,
            max_new_tokens=count,
            pad_token_id=0,
        )
    return str(tokenizer.decode(tokens[0], skip_special_tokens=True))


def _samples(texts: list[str], tokenizer: Any, language: _language.Language) -> Iterator[tuple[Any, Any]]:
    length = min(_CALIBRATED_LENGTH, language.context) - len(language.prefix)
    for text in texts:
        tokens = tokenizer.encode(text, add_special_tokens=False, verbose=False)
        for start in range(0, len(tokens), length):
            window = np.array([language.prefix + tokens[start : start + length]], np.int64)
            for position in range(0, window.shape[1], language.chunk):
                yield window[:, position : position + language.chunk], np.array([position], np.int64)
