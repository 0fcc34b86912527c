"""Wraps any causal model of transformers as a module that keeps its cache in buffers."""

from collections.abc import Iterator
from contextlib import contextmanager
from inspect import signature
from typing import Any

import torch
from transformers.cache_utils import CacheLayerMixin

from rushlight import _export
from rushlight._errors import Error, InputError, UnsupportedError
from rushlight.llm._recurrence import Recurrences, RecurrentCache

_CACHED_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}


def export(model: Any, context: int, chunk: int, picks_experts: bool, *rows: Any) -> tuple[Any, bool]:
    """The program, and whether it has recurrent state. It leaves the model as it was."""
    with exporting(model), _fixed_frequencies(model), _picked_experts(model, picks_experts):
        decoder = Decoder(model, context)
        return export_by_token(decoder, chunk, *rows), bool(decoder.recurrences.shapes)


def export_by_token(decoder: Any, chunk: int, *rows: Any) -> Any:
    """`rows` are examples for two tokens of its inputs after the tokens and the position."""
    example = torch.zeros(1, 2, dtype=torch.int64), torch.zeros(1, dtype=torch.int64), *rows
    count = torch.export.Dim("count", min=1, max=chunk)
    return _export.export(decoder, example, None, ({1: count}, None, *[{0: count}] * len(rows)))


@contextmanager
def exporting(model: Any) -> Iterator[None]:
    try:
        yield
    except (InputError, UnsupportedError):
        raise
    except Exception as error:
        cause = error.__cause__ if isinstance(error, Error) else error
        raise UnsupportedError(
            f"the architecture {model.config.model_type} cannot be exported: {cause}"
        ) from error


def cache_keyword(model: Any) -> str:
    return "cache" if "cache" in signature(model.forward).parameters else "past_key_values"


def longest_context(model: Any) -> tuple[int | None, str | None]:
    """The model's own limit; and the kind of rotary embedding that sets it, by changing beyond it."""
    config = model.config.get_text_config()
    limit = getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)
    for module, kind in _changing_frequencies(model).items():
        own = (
            module.config.rope_parameters["original_max_position_embeddings"] if kind == "longrope" else limit
        )
        if limit is None or own < limit:
            return own, kind
    return limit, None


class _Cache(RecurrentCache):
    def __init__(self, decoder: "Decoder", positions: Any) -> None:
        super().__init__(
            [CacheLayer(decoder, i, positions) for i in range(decoder.layer_count)],
            decoder,
            positions.shape[0],
        )
        self._positions = positions

    def get_query_offset(self, *_: Any, **__: Any) -> Any:
        return self._positions[0]


class CacheLayer(CacheLayerMixin):  # type: ignore[misc]
    """Every position has its own place, so a sliding window is only a mask."""

    is_compileable = True

    def __init__(self, decoder: Any, index: int, positions: Any) -> None:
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
        # ALiBi sizes its bias by this and the new tokens, which must cover all keys. It needs no position.
        return self.decoder.context - self.positions.shape[0] if self.decoder.has_alibi else self.positions[0]

    def get_max_length(self) -> int:
        return int(self.decoder.context)


class Decoder(torch.nn.Module):  # type: ignore[misc]
    """The method that rushlight/language.h describes. The weights keep their saved type."""

    def __init__(self, model: Any, context: int) -> None:
        super().__init__()
        self.model, self.context = model, context
        config = model.config.get_text_config()
        self.layer_count = config.num_hidden_layers
        self.has_alibi = getattr(config, "alibi", False) or any(
            "alibi" in name for name in dir(model.base_model)
        )
        self.cache_keyword = cache_keyword(model)
        others = set(getattr(config, "layer_types", None) or ()) - _CACHED_LAYERS
        is_unusual = bool(others) or getattr(model, "_is_stateful", False)
        self.recurrences = Recurrences(model, self.cache_keyword, is_unusual)
        if is_unusual and not self.recurrences.shapes:
            raise UnsupportedError(
                f"the architecture {config.model_type} has {', '.join(sorted(others)) or 'recurrent'} "
                "layers that keep their state in a way of their own, which is not supported"
            )
        for name, shape in self.recurrences.shapes.items():
            self.register_buffer(name, torch.zeros(shape), persistent=False)
        with torch.no_grad():
            self._run({}, torch.zeros(1, 2, dtype=torch.int64), torch.zeros(1, dtype=torch.int64))
        if not list(self.buffers(recurse=False)):
            raise UnsupportedError(f"the architecture {config.model_type} keeps no cache of keys and values")

    def forward(self, tokens: Any, position: Any, embeddings: Any = None) -> Any:
        weights = {name: each.float() for name, each in self.model.named_parameters()}
        return self._run(weights, tokens, position, embeddings)

    def _run(self, weights: dict[str, Any], tokens: Any, position: Any, embeddings: Any = None) -> Any:
        positions = position + torch.arange(tokens.shape[1])
        cache = _Cache(self, positions)
        keywords = {
            "input_ids": tokens,
            "position_ids": positions[None],
            self.cache_keyword: cache,
            "use_cache": True,
        }
        if embeddings is not None:
            own = self.model.get_input_embeddings()(keywords.pop("input_ids").clamp(min=0))
            keywords["inputs_embeds"] = torch.where(tokens[..., None] < 0, embeddings, own)
        with self.recurrences.tokens_as_batch():
            logits = torch.func.functional_call(self.model, weights, (), keywords).logits
        if torch.compiler.is_exporting():
            cache.store()
        # The compiler finds that only the last position is wanted.
        return logits[:, -1]


def _changing_frequencies(model: Any) -> dict[Any, str]:
    kinds = {module: getattr(module, "rope_type", None) for module in model.modules()}
    return {
        module: kind
        for module, kind in kinds.items()
        if isinstance(kind, str) and ("dynamic" in kind or kind == "longrope")
    }


@contextmanager
def _fixed_frequencies(model: Any) -> Iterator[None]:
    """Some rotary embeddings change once a sequence is long. The context ends before that."""
    kinds = _changing_frequencies(model)
    for module in kinds:
        module.rope_type = "default"
    try:
        yield
    finally:
        for module, kind in kinds.items():
            module.rope_type = kind


@contextmanager
def _picked_experts(model: Any, is_wanted: bool) -> Iterator[None]:
    """Has each token take its experts' weights. The compiler recognises that, and it mixes no tokens."""
    configs = {
        id(each.config): each.config
        for each in model.modules()
        if hasattr(each, "is_transposed") and is_wanted
    }
    earlier = [(config, config._experts_implementation) for config in configs.values()]
    for config, _ in earlier:
        config._experts_implementation = "batched_mm"
    try:
        yield
    finally:
        for config, name in earlier:
            config._experts_implementation = name
