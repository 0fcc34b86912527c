"""Reads a model's task from its configuration."""

import json
from collections.abc import Callable
from pathlib import Path

import transformers
from transformers.models.auto import modeling_auto as auto

from rushlight._errors import InputError, UnsupportedError
from rushlight.llm._load import stored_config
from rushlight.tasks import _encoders, _images, _seq2seq, _speech, _vision_language
from rushlight.tasks._recipe import Recipe, Request

Maker = Callable[[Request], Recipe]

_BY_HEAD: dict[str, Maker] = {
    "SequenceClassification": _encoders.text_classifier,
    "TokenClassification": _encoders.token_classifier,
    "ImageClassification": _images.classifier,
    "ImageClassificationWithTeacher": _images.classifier,
    "CTC": _speech.ctc,
}
# What is left of a model without such a head embeds.
_HEADS_TO_DROP = ("", "MaskedLM", "PreTraining")


def recipe_maker(name: str) -> Maker | None:
    """None for a causal language model."""
    stored = stored_config(name)
    kind, architecture = stored.get("model_type"), (stored.get("architectures") or [""])[0]
    head = architecture.rpartition("For")[2] if "For" in architecture.replace("Former", "") else ""
    if head == "SequenceClassification" and stored.get("is_encoder_decoder"):
        raise UnsupportedError(f"'{name}' classifies with an encoder-decoder, and only encoders can")
    if head in _BY_HEAD:
        return _BY_HEAD[head]
    if _file_of(name, "modules.json"):
        _expect_embedder(name)
        return _encoders.embedder
    if not architecture and kind in auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES:
        return _images.classifier
    generates = head in ("", "CausalLM", "ConditionalGeneration")
    if generates and kind in auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES and head != "CausalLM":
        return _speech.decoder
    if generates and kind in auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES and head != "CausalLM":
        return _images.decoder if stored.get("is_encoder_decoder") else _vision_language.recipe
    if (
        generates
        and stored.get("is_encoder_decoder")
        and kind in auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES
    ):
        return _seq2seq.translator
    if (
        head in _HEADS_TO_DROP
        and kind in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        and not stored.get("is_decoder")
    ):
        return _encoders.embedder
    if generates and kind in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        return None
    raise UnsupportedError(
        f"'{name}' is a {architecture or kind}, which has none of the tasks: to embed or rank text, "
        "classify, transcribe or generate; "
        "load it with transformers, and give it to rushlight.compile with an example"
    )


def _expect_embedder(name: str) -> None:
    """sentence-transformers would drop the modules of its other kinds, and pool what is left."""
    path = _file_of(name, "config_sentence_transformers.json")
    try:
        kind = dict(json.loads(Path(path).read_bytes())).get("model_type") if path else None
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    if kind not in (None, "SentenceTransformer"):
        raise UnsupportedError(
            f"'{name}' is a {kind} of sentence-transformers with modules of its own; those that are "
            "supported give one dense vector for a text, or are a sequence classifier of transformers"
        )


def _file_of(name: str, file: str) -> str | None:
    try:
        path: str | None = transformers.utils.cached_file(name, file)
    except OSError:
        return None
    return path
