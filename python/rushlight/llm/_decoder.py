"""Wraps any causal model of transformers as a module that keeps its cache in buffers."""

from collections.abc import Iterator
from contextlib import contextmanager
from inspect import signature
from typing import Any

import torch
from transformers.cache_utils import Cache, CacheLayerMixin

from rushlight import _export
from rushlight._errors import Error, InputError, UnsupportedError
from rushlight.llm._language import Language

_CACHED_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


def export(model: Any, language: Language) -> Any:
    """Leaves the model as it was."""
    example = torch.zeros(1, 2, dtype=torch.int64), torch.zeros(1, dtype=torch.int64)
    shapes = {1: torch.export.Dim("count", min=1, max=language.chunk)}, None
    try:
        with _fixed_frequencies(model, language.context):
            return _export.export(Decoder(model, language.context), example, None, shapes)
    except (InputError, UnsupportedError):
        raise
    except Exception as error:
        cause = cause_of_failure(model) or (error.__cause__ if isinstance(error, Error) else error)
        raise UnsupportedError(
            f"the architecture {model.config.model_type} cannot be exported: {cause}"
        ) from error


def cause_of_failure(model: Any) -> str | None:
    """What is known to keep a model from working with our cache. It explains a failure, and predicts none."""
    if getattr(model.config, "alibi", False) or any("alibi" in name for name in dir(model.base_model)):
        return "it sizes its ALiBi position bias by the length of the text, and our cache has a fixed size"
    return None


class _Layer(CacheLayerMixin):  # type: ignore[misc]
    """Every position has its own place, so a sliding window is only a mask."""

    is_compileable = True

    def __init__(self, decoder: "Decoder", index: int, positions: Any) -> None:
        super().__init__()
        self.decoder, self.index, self.positions = decoder, index, positions

    def update(self, keys: Any, values: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        return self._write(f"keys_{self.index}", keys), self._write(f"values_{self.index}", values)

    def _write(self, name: str, fresh: Any) -> Any:
        if not torch.compiler.is_exporting():
            # The first call only shows the shapes.
            shape = (*fresh.shape[:2], self.decoder.context, fresh.shape[3])
            self.decoder.register_buffer(name, torch.zeros(shape), persistent=False)
            return fresh.new_zeros(shape)
        return getattr(self.decoder, name).index_copy_(2, self.positions, fresh)

    def lazy_initialization(self, *_: Any) -> None:
        pass

    def get_mask_sizes(self, *_: Any) -> tuple[int, int]:
        return self.decoder.context, 0

    def get_seq_length(self) -> Any:
        return self.positions[0]

    def get_max_length(self) -> int:
        return self.decoder.context


class Decoder(torch.nn.Module):  # type: ignore[misc]
    """The method that rushlight/language.h describes. The weights keep their saved type."""

    def __init__(self, model: Any, context: int) -> None:
        super().__init__()
        self.model, self.context = model, context
        config = model.config.get_text_config()
        others = set(getattr(config, "layer_types", None) or ()) - _CACHED_LAYERS
        if others or getattr(model, "_is_stateful", False):
            raise UnsupportedError(
                f"the architecture {config.model_type} has {', '.join(sorted(others)) or 'recurrent'} "
                "layers, and only attention with a cache of keys and values is supported"
            )
        self.layer_count = config.num_hidden_layers
        self.cache_keyword = "cache" if "cache" in signature(model.forward).parameters else "past_key_values"
        with torch.no_grad():
            self._run({}, torch.zeros(1, 2, dtype=torch.int64), torch.zeros(1, dtype=torch.int64))
        if not list(self.buffers(recurse=False)):
            raise UnsupportedError(f"the architecture {config.model_type} keeps no cache of keys and values")

    def forward(self, tokens: Any, position: Any) -> Any:
        return self._run(
            {name: each.float() for name, each in self.model.named_parameters()}, tokens, position
        )

    def _run(self, weights: dict[str, Any], tokens: Any, position: Any) -> Any:
        positions = position + torch.arange(tokens.shape[1])
        keywords = {
            "input_ids": tokens,
            "position_ids": positions[None],
            self.cache_keyword: Cache(layers=[_Layer(self, i, positions) for i in range(self.layer_count)]),
            "use_cache": True,
        }
        # The compiler finds that only the last position is wanted.
        return torch.func.functional_call(self.model, weights, (), keywords).logits[:, -1]


@contextmanager
def _fixed_frequencies(model: Any, context: int) -> Iterator[None]:
    """Some rotary embeddings change once a sequence is long, which would leave the cache out of date."""
    kinds = {module: getattr(module, "rope_type", None) for module in model.modules()}
    kinds = {
        module: kind
        for module, kind in kinds.items()
        if isinstance(kind, str) and ("dynamic" in kind or kind == "longrope")
    }
    for module, kind in kinds.items():
        limit = module.config.max_position_embeddings
        if kind == "longrope":
            limit = module.config.rope_parameters["original_max_position_embeddings"]
        if context > limit:
            raise InputError(
                f"the context is {context}, but this model's {kind} positions change beyond {limit}"
            )
        module.rope_type = "default"
    try:
        yield
    finally:
        for module, kind in kinds.items():
            module.rope_type = kind
