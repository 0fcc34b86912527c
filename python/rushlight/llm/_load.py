"""Loads a causal model of transformers, and refuses what is none."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import transformers

from rushlight._errors import InputError, UnsupportedError

# A decoder that was saved alone does not say that it had an encoder, but keeps the layers that read it.
_CROSS_ATTENTION = re.compile(r"\.(encoder_attn|cross_?att(n|ention))$")


def stored_config(name: str) -> Any:
    try:
        stored, _ = transformers.PreTrainedConfig.get_config_dict(name)
    except Exception as error:
        raise InputError(
            f"'{name}' is neither a folder with a config.json nor a model that the hub gives us: {error}"
        ) from error
    if not stored:
        raise InputError(f"'{name}' has no config.json, so it is no model of transformers")
    if "quantization_config" in stored:
        raise UnsupportedError(f"the weights of '{name}' are quantized already; give the model in float")
    return stored


def expect_tokenizer(name: str, tokenizer: Any) -> None:
    """For a folder without one, transformers makes one of special tokens alone."""
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise InputError(f"'{name}' has no tokenizer; save one beside the model")


def load(name: str, tokenizer: Any = None) -> tuple[Any, Any]:
    """The model, with its weights in their saved type, and its tokenizer unless one is given."""
    stored = stored_config(name)
    kind = stored.get("model_type")
    if stored.get("is_encoder_decoder"):
        raise _half(name, kind)
    if kind not in transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        raise UnsupportedError(
            f"the architecture of '{name}' is {kind}, which transformers has no causal model for"
        )
    try:
        if tokenizer is None:
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model, found = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype="auto", trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:
        raise InputError(f"transformers cannot load '{name}': {error}") from error
    if _has_cross_attention(model):
        raise _half(name, kind)
    if found["missing_keys"]:
        raise InputError(
            f"'{name}' lacks weights that its causal model needs, such as {min(found['missing_keys'])}"
        )
    expect_tokenizer(name, tokenizer)
    _set_attention(model)
    return model.eval(), tokenizer


def _has_cross_attention(model: Any) -> bool:
    return any(_CROSS_ATTENTION.search(path) for path, _ in model.named_modules())


def _set_attention(model: Any) -> None:
    config = model.config.get_text_config()
    # The fused attention that transformers prefers cannot cap its scores, and the others are for GPUs.
    if getattr(config, "attn_logit_softcapping", None) or config._attn_implementation != "sdpa":
        model.config._attn_implementation = "eager"


def _check_loaded(model: Any, tokenizer: Any) -> None:
    name = type(model).__name__
    if not isinstance(model, transformers.PreTrainedModel):
        advice = "; merge its adapter with merge_and_unload()" if hasattr(model, "peft_config") else ""
        raise InputError(f"give a name, a folder or a causal model of transformers, and not a {name}{advice}")
    if model.config.is_encoder_decoder or _has_cross_attention(model):
        raise _half(name, model.config.model_type)
    if not model.can_generate():
        raise InputError(f"a {name} gives no logits; load the model with AutoModelForCausalLM")
    if getattr(model.config, "quantization_config", None):
        raise UnsupportedError(f"the weights of this {name} are quantized already; give the model in float")
    if not all(each.is_cpu for each in model.parameters()):
        raise InputError(f"this {name} is not on the CPU; give model.cpu()")
    if tokenizer is None:
        raise InputError("a loaded model needs its tokenizer: compile(model, tokenizer=tokenizer)")


@contextmanager
def borrowed(model: Any, tokenizer: Any) -> Iterator[None]:
    """Sets a user's model up as `load` would, and then puts it back."""
    _check_loaded(model, tokenizer)
    modes, attention = {each: each.training for each in model.modules()}, model.config._attn_implementation
    try:
        _set_attention(model.eval())
        yield
    finally:
        model.config._attn_implementation = attention
        for module, is_training in modes.items():
            module.training = is_training


def _half(name: str, kind: str) -> UnsupportedError:
    return UnsupportedError(
        f"'{name}' is an encoder-decoder ({kind}) or half of one, and its decoder is of no use without the "
        "encoder's output; compile the whole model with rushlight.tasks.compile"
    )
