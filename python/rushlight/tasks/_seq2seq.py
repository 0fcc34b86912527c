"""Wraps any encoder-decoder of transformers as the two methods that rushlight/language.h describes."""

import copy
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
from transformers.cache_utils import Cache, CacheLayerMixin, DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from rushlight import _export, _model
from rushlight._errors import InputError, UnsupportedError
from rushlight._program import Program
from rushlight.llm._check import _PASSAGE
from rushlight.llm._decoder import CacheLayer, cache_keyword, export_by_token, exporting
from rushlight.llm._language import Language, describe
from rushlight.tasks._recipe import IN_BLOCKS, Recipe, Request, loaded_model, loaded_tokenizer

# A prompt is a token or a few, so a run mostly has one token of each reply or beam.
_CHUNK = 32
# For a model whose positions are relative.
_LONGEST_REPLY, _LONGEST_SOURCE = 1024, 2048


class _SourceLayer(CacheLayerMixin):  # type: ignore[misc]
    """That of cross-attention. It is full, unless it `writes`."""

    def __init__(self, holder: Any, index: int, writes: bool) -> None:
        super().__init__()
        self.keys, self.values = (getattr(holder, f"source_{part}_{index}") for part in ("keys", "values"))
        self.writes = writes

    def update(self, keys: Any, values: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        self.keys.index_copy_(2, torch.arange(keys.shape[2]), keys)
        self.values.index_copy_(2, torch.arange(values.shape[2]), values)
        return keys, values

    def lazy_initialization(self, *_: Any) -> None:
        pass

    def get_mask_sizes(self, *_: Any) -> tuple[int, int]:
        return self.get_max_length(), 0

    def get_seq_length(self) -> int:
        return 0 if self.writes else self.get_max_length()

    def get_max_length(self) -> int:
        return int(self.keys.shape[2])


class _Half(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, buffers: dict[str, Any]) -> None:
        super().__init__()
        self.model, self.layer_count = model, len(buffers) // 2
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)

    def run(self, own_cache: Any, writes: bool, **inputs: Any) -> Any:
        cache = EncoderDecoderCache(
            own_cache, Cache(layers=[_SourceLayer(self, i, writes) for i in range(self.layer_count)])
        )
        return self.model(**inputs, **{cache_keyword(self.model): cache}, use_cache=True).logits


class _Encoder(_Half):
    def __init__(self, model: Any, buffers: dict[str, Any], front: Any) -> None:
        super().__init__(model, buffers)
        self.front = front

    def forward(self, source: Any) -> Any:
        # Of the decoder, the compiler keeps only what fills the caches.
        self.run(
            DynamicCache(),
            True,
            decoder_input_ids=torch.zeros(1, 1, dtype=torch.int64),
            **{self.model.main_input_name: self.front(source)},
        )
        # Export wants a result.
        return torch.zeros(1)


class _Decoder(_Half):
    has_alibi = False

    def __init__(
        self, model: Any, buffers: dict[str, Any], context: int, encoded_shape: tuple[int, ...]
    ) -> None:
        super().__init__(model, buffers)
        self.context, self.encoded_shape = context, encoded_shape
        # This gives it its caches.
        self(
            torch.zeros(1, 2, dtype=torch.int64),
            torch.zeros(1, dtype=torch.int64),
            torch.ones(2, dtype=torch.int64),
        )

    def _mask(self, is_seen: Any) -> Any:
        is_fused = self.model.get_decoder().config._attn_implementation == "sdpa"
        return (is_seen if is_fused else torch.where(is_seen, 0.0, torch.finfo(torch.float32).min))[
            None, None
        ]

    def forward(self, tokens: Any, position: Any, source_lengths: Any) -> Any:
        positions = position + torch.arange(tokens.shape[1])
        masks = {"decoder_attention_mask": self._mask(torch.arange(self.context) <= positions[:, None])}
        if self.model.main_input_name == "input_ids":
            masks["attention_mask"] = self._mask(
                torch.arange(self.encoded_shape[1]) < source_lengths[:, None]
            )
        cache = Cache(layers=[CacheLayer(self, i, positions) for i in range(self.layer_count)])
        # The model looks only at its shape, since the caches hold all that is made of it.
        encoded = BaseModelOutput(last_hidden_state=torch.zeros(self.encoded_shape))
        return self.run(cache, False, decoder_input_ids=tokens, encoder_outputs=encoded, **masks)[:, -1]


def _limit(request: Request, model: Any, otherwise: int) -> int:
    config = model.get_decoder().config
    limit = getattr(config, "max_target_positions", None) or getattr(config, "max_position_embeddings", None)
    if request.context and limit and request.context > limit:
        raise InputError(f"the context is {request.context}, but this model has only {limit} positions")
    return request.context or limit or otherwise


def _language(model: Any, tokenizer: Any, context: int, chosen: dict[str, Any]) -> Language:
    """Its decoder starts with one token, so transformers' limits on length are those of the reply."""
    own = model.generation_config
    plain = copy.deepcopy(own)
    vars(plain).update(min_length=None, forced_bos_token_id=None, **chosen)
    language = describe(tokenizer, plain, context, min(_CHUNK, context))
    start = own.decoder_start_token_id if own.decoder_start_token_id is not None else own.bos_token_id
    forced = [-1 if token is None else token for token in (own.forced_bos_token_id, own.forced_eos_token_id)]
    if not all(isinstance(token, int) for token in (start, *forced)):
        raise UnsupportedError(
            "generation_config.json must name one decoder_start_token_id, and force at most one token"
        )
    generation = dataclasses.replace(
        language.generation,
        max_tokens=min(plain.max_new_tokens or (plain.max_length or context) - 1, context - 1),
        min_tokens=own.min_new_tokens or max((own.min_length or 0) - 1, 0),
        first_token=forced[0],
        last_token=forced[1],
    )
    return dataclasses.replace(language, generation=generation, start=[start], chat_template="")


def recipe(
    request: Request, model: Any, tokenizer: Any, front: Any, source: Any, features: Any, **chosen: Any
) -> Recipe:
    """`front` turns a `source` into the model's input, which transformers' processor has as `features`."""
    context, is_text = _limit(request, model, _LONGEST_REPLY), model.main_input_name == "input_ids"
    language = _language(model, tokenizer, context, chosen)
    said = language.start + tokenizer.encode(_PASSAGE, add_special_tokens=False)
    tokens = torch.tensor([(said * 3)[: min(context, 150)]])
    with exporting(model):
        results = model(**{model.main_input_name: features}, decoder_input_ids=tokens, use_cache=True)
        encoded = results.encoder_last_hidden_state
        length = _limit(request, model, _LONGEST_SOURCE) if is_text else encoded.shape[1]
        buffers = {
            f"source_{part}_{i}": torch.zeros(*tensor.shape[:2], length, tensor.shape[3])
            for i, layer in enumerate(results[cache_keyword(model)].cross_attention_cache.layers)
            for part, tensor in (("keys", layer.keys), ("values", layer.values))
        }
        decoder = _Decoder(model, buffers, context, (1, length, encoded.shape[2])).eval()
        sizes = ({1: torch.export.Dim("length", min=1, max=length)},) if is_text else None
        methods = {
            "forward": export_by_token(decoder, language.chunk, torch.ones(2, dtype=torch.int64)),
            "encode": _export.export(_Encoder(model, buffers, front).eval(), (source,), None, sizes),
        }

    def compare(program: Program) -> Iterator[tuple[Any, Any]]:
        net = _model.load(program)
        net.method("encode")(source)
        yield from compare_logits(
            net,
            tokens,
            results.logits[0],
            language.chunk,
            lambda _, count: torch.full((count,), encoded.shape[1]),
        )

    return Recipe(
        methods, None, compare, (IN_BLOCKS,), language=dataclasses.replace(language, source_length=length)
    )


def compare_logits(
    net: Any, tokens: Any, wanted: Any, chunk: int, rows: Callable[[int, int], Any]
) -> Iterator[tuple[Any, Any]]:
    """After single tokens and after chunks. `rows` gives the third input for tokens from a position."""
    got, ends = [], [0]
    while (done := ends[-1]) < tokens.shape[1]:
        count = min(1 if len(ends) % 3 else chunk, tokens.shape[1] - done)
        got.append(net(tokens[:, done : done + count], torch.tensor([done]), rows(done, count))[0].clone())
        ends.append(done + count)
    # What all logits of a row share changes no probability.
    ours, theirs = (
        x - x.mean(1, keepdim=True) for x in (torch.stack(got), wanted[torch.tensor(ends[1:]) - 1])
    )
    yield ours, theirs


def translator(request: Request) -> Recipe:
    model, tokenizer = (
        loaded_model(transformers.AutoModelForSeq2SeqLM, request.name),
        loaded_tokenizer(request.name),
    )
    longest = _limit(request, model, _LONGEST_SOURCE)
    source = tokenizer(_PASSAGE, truncation=True, max_length=longest, return_tensors="pt")["input_ids"]
    made = recipe(request, model, tokenizer, torch.nn.Identity(), source, source)
    assert made.language is not None
    plain, framed = (tokenizer.encode("a", add_special_tokens=adds) for adds in (False, True))
    suffix = framed[len(made.language.prefix) + len(plain) :]
    return dataclasses.replace(made, language=dataclasses.replace(made.language, suffix=suffix))
