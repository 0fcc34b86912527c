"""Every model type of transformers, shrunk by rules that know none of them by name."""

import copy
import inspect
import re
from contextlib import suppress

import torch
import transformers
from transformers.models.auto import modeling_auto
from zoo.models import redrawn

MOST_PARAMETERS = 30_000_000
_LAYERS = r".*(layers?|blocks)|depths?"
_HEAD_SIZES = r".*(head_dim|head_size|d_kv|d_head)|rotary_dim"
# The first pattern that matches a setting gives its greatest value.
_LIMITS = {
    r".*(feat|conv|feature|vision_feature).*layers?": None,
    _LAYERS: 2,
    r".*heads?|.*query_groups": 2,
    r".*experts_per_tok.*|(moe_)?top_?k": 2,
    r"n_group|topk_group": 1,
    r".*experts": 4,
    _HEAD_SIZES: 16,
    r".*lora_rank": 16,
    r".*(intermediate|ffn|mlp|inner|d_ff|dff).*": 64,
    r".*((hidden|embed|embedding|emb|projection)_(size|dim)|d_model|n_embd)|dim": 32,
}
# They are tried in turn, until eager PyTorch runs the model.
_VARIATIONS = [{}, {_HEAD_SIZES: None}, {_LAYERS: 6}, {_LAYERS: 6, _HEAD_SIZES: None}]


def transformers_names():
    return sorted(modeling_auto.MODEL_MAPPING_NAMES)


def _shrunk(config, limits):
    changes, settings = {}, config.to_dict()
    for name, value in settings.items():
        limit = next((most for pattern, most in limits.items() if re.fullmatch(pattern, name)), None)
        if isinstance(inner := vars(config).get(name), transformers.PreTrainedConfig):
            changes[name] = _shrunk(inner, limits).to_dict()
        elif limit and type(value) is int:
            changes[name] = min(value, limit)
        elif limit and isinstance(value, list | tuple) and re.fullmatch("depths|.*heads", name):
            changes[name] = [min(each, limit) for each in value]
    return type(config)(**changes)


def _draw_inputs(model):
    config, wanted = model.config, inspect.signature(model.forward).parameters
    is_joint = "pixel_values" in wanted and "input_ids" in wanted and not hasattr(model, "language_model")
    vision = getattr(config, "vision_config", config)
    side = getattr(vision, "image_size", None) or 224
    picture = getattr(vision, "num_channels", 3), *(side if isinstance(side, list | tuple) else (side, side))
    frames = getattr(vision, "num_frames", None)
    words = min(getattr(config.get_text_config(), "vocab_size", 99), 99)
    draws = {
        "input_ids": lambda: torch.randint(4, words, (2, 12)),
        "decoder_input_ids": lambda: torch.randint(4, words, (2, 5)),
        "pixel_values": lambda: torch.randn(2, *([frames] if frames else []), *picture),
        "input_values": lambda: torch.randn(2, 4000),
        "input_features": lambda: torch.randn(2, config.num_mel_bins, 2 * config.max_source_positions),
    }
    names = ["input_ids", "pixel_values"] if is_joint else [next(name for name in wanted if name in draws)]
    inputs = {name: draws[name]() for name in names + ["decoder_input_ids"] * ("decoder_input_ids" in wanted)}
    if "input_ids" in inputs and "attention_mask" in wanted:
        inputs["attention_mask"] = (
            torch.arange(12) < torch.tensor([[12], [int(torch.randint(6, 12, ()))]])
        ).long()
    return (), inputs


def _built(name, limits):
    config = _shrunk(transformers.AutoConfig.for_model(name), limits)
    with torch.device("meta"):
        assert transformers.AutoModel.from_config(config).num_parameters() <= MOST_PARAMETERS
    model = redrawn(transformers.AutoModel.from_config(config)).eval()
    copy.deepcopy(model)(**_draw_inputs(model)[1])
    return model, lambda: _draw_inputs(model)


def from_transformers(name):
    for variation in _VARIATIONS[:-1]:
        with suppress(Exception):
            return _built(name, _LIMITS | variation)
    return _built(name, _LIMITS | _VARIATIONS[-1])
