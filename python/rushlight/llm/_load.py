"""Loads a causal model of transformers, and refuses what is none."""

import re
from typing import Any

import transformers

from rushlight._errors import InputError, UnsupportedError

# A decoder that was saved alone does not say that it had an encoder, but keeps the layers that read it.
_CROSS_ATTENTION = re.compile(r"\.(encoder_attn|cross_?att(n|ention))$")


def load(name: str) -> tuple[Any, Any]:
    """The model, with its weights in their saved type, and its tokenizer."""
    try:
        stored, _ = transformers.PreTrainedConfig.get_config_dict(name)
    except Exception as error:
        raise InputError(
            f"'{name}' is neither a folder with a config.json nor a model that the hub gives us: {error}"
        ) from error
    if not stored:
        raise InputError(f"'{name}' has no config.json, so it is no model of transformers")
    kind = stored.get("model_type")
    if stored.get("is_encoder_decoder"):
        raise _half(name, kind)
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
    if any(_CROSS_ATTENTION.search(path) for path, _ in model.named_modules()):
        raise _half(name, kind)
    if found["missing_keys"]:
        raise InputError(
            f"'{name}' lacks weights that its causal model needs, such as {min(found['missing_keys'])}"
        )
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise InputError(f"'{name}' has no tokenizer; save one beside the model")
    return model.eval(), tokenizer


def _half(name: str, kind: str) -> UnsupportedError:
    return UnsupportedError(
        f"'{name}' is an encoder-decoder ({kind}) or half of one, and its decoder is of no use without the "
        "encoder's output; export the two with rushlight.compile"
    )
