"""Models that embed, rank or classify text."""

from collections.abc import Callable, Iterator
from inspect import signature
from typing import Any

import torch
import transformers

from rushlight import _export, _model, _native
from rushlight._errors import InputError, UnsupportedError
from rushlight._program import Program
from rushlight.llm._check import _PASSAGE
from rushlight.llm._decoder import exporting
from rushlight.llm._generate import _text
from rushlight.llm._language import Language, backend_of, listed_classes
from rushlight.llm._tokens import check_tokens
from rushlight.tasks import _task
from rushlight.tasks._recipe import (
    Recipe,
    Request,
    activation_of,
    labels_of,
    loaded,
    loaded_model,
    loaded_tokenizer,
)

TEXTS = (
    _PASSAGE,
    "When did the keeper light the lamp?",
    "Maria Keller moved from Zürich to Lisbon in 2019, and now works for Siemens.",
    "I hated this film; it was far too long!",
    "Le train pour Lyon part à midi. 今天天气很好。",
    "def add(a, b): return a + b",
    "Owls",
)
# Without `context`, a text is cut here at the latest.
_LONGEST = 8192


class _Encoder(torch.nn.Module):  # type: ignore[misc]
    """All texts of a batch are equally long, so attention needs no mask."""

    def __init__(self, model: Any, tokenizer: Any, finish: Callable[[Any, Any], Any]) -> None:
        super().__init__()
        self.model, self.finish = model, finish
        self.has_types = "token_type_ids" in tokenizer.model_input_names

    def forward(self, tokens: Any, types: Any, pooled: Any) -> Any:
        return self.finish(
            {"input_ids": tokens} | ({"token_type_ids": types} if self.has_types else {}), pooled
        )


def _sentence_transformers() -> Any:
    try:
        import sentence_transformers
    except ImportError as error:
        raise InputError(
            f"this model needs sentence-transformers; run: pip install 'rushlight[tasks]' ({error})"
        ) from error
    return sentence_transformers


def embedder(request: Request) -> Recipe:
    options = {"device": "cpu", "model_kwargs": {"dtype": torch.float32}}
    model = loaded(_sentence_transformers().SentenceTransformer, request.name, **options).eval()
    first, *others = model
    if not hasattr(first, "auto_model") or "input_ids" not in signature(first.auto_model.forward).parameters:
        raise UnsupportedError(
            f"'{request.name}' starts with a {type(first).__name__}, and not with a transformer for text"
        )
    if any(type(module).__name__ == "Router" for module in others):
        raise UnsupportedError(f"'{request.name}' has a Router, so queries and documents take other layers")
    model.max_seq_length = _longest(request, model.max_seq_length)
    for task in (None, "query", "document"):
        _expect_plain_reading(request.name, model, task=task)

    def finish(inputs: Any, pooled: Any) -> Any:
        features = first(inputs) | {"attention_mask": pooled}
        for module in others:
            features = module(features)
        return features["sentence_embedding"][:, : model.truncate_dim]

    prompts = {name: prompt or "" for name, prompt in model.prompts.items()}
    wanted = {
        name: model.encode(list(TEXTS), prompt_name=name) for name in [None, *filter(prompts.get, prompts)]
    }

    def compare(program: Program) -> Iterator[tuple[Any, Any]]:
        task = _task.load(program)
        for name, rows in wanted.items():
            yield from zip(task.embed(TEXTS, prompt=name), rows, strict=True)

    settings = {
        "kind": "embedder",
        "prompts": prompts | {"": prompts.get(model.default_prompt_name, "")},
        "skips_prompt": not all(getattr(module, "include_prompt", True) for module in others),
    }
    encoder = _Encoder(model, model.tokenizer, finish)
    return _recipe(encoder, first.auto_model, model.tokenizer, model.max_seq_length, settings, compare)


def text_classifier(request: Request) -> Recipe:
    model = loaded_model(transformers.AutoModelForSequenceClassification, request.name)
    tokenizer = loaded_tokenizer(request.name)
    if model.config.num_labels > 1:
        return _classifier(request, model, tokenizer, "text_classifier", activation_of(model.config))
    # Its makers may have chosen how a pair is read, and what becomes of the score.
    ranker = loaded(_sentence_transformers().CrossEncoder, request.name, device="cpu")
    prompt = ranker.prompts.get(ranker.default_prompt_name)
    ranker.max_seq_length = _longest(request, ranker.max_seq_length)
    _expect_plain_reading(request.name, ranker, TEXTS[1], prompt=prompt)
    tokenizer, activation = ranker.tokenizer, ranker.activation_fn
    del ranker
    return _classifier(request, model, tokenizer, "ranker", lambda logits: activation(logits))


def token_classifier(request: Request) -> Recipe:
    model = loaded_model(transformers.AutoModelForTokenClassification, request.name)
    tokenizer = loaded_tokenizer(request.name)
    return _classifier(request, model, tokenizer, "token_classifier", lambda logits: logits.softmax(-1))


def _expect_plain_reading(name: str, model: Any, *before: str, **options: Any) -> None:
    """Of a model of sentence-transformers. Rounding could hide a few other tokens in the results."""
    for text in (TEXTS[2], " ".join([_PASSAGE] * (model.max_seq_length // 50 + 1))):
        plain = model.tokenizer(*before, text, truncation=True, max_length=model.max_seq_length)["input_ids"]
        try:
            read = model.preprocess([(*before, text) if before else text], **options)["input_ids"]
        except Exception as error:
            raise InputError(f"sentence-transformers cannot give '{name}' a text: {error}") from error
        if read[0].tolist() != plain:
            raise UnsupportedError(
                f"sentence-transformers gives '{name}' other tokens than its tokenizer does, as with a chat "
                "template, a prompt for pairs, or a limit for queries alone; that is not supported"
            )


def _classifier(
    request: Request, model: Any, tokenizer: Any, kind: str, activation: Callable[[Any], Any]
) -> Recipe:
    # Some number their positions from after the padding token.
    skipped = [
        each.padding_idx + 1
        for name, each in model.named_modules()
        if "position" in name and getattr(each, "padding_idx", None)
    ]
    positions = getattr(model.config, "max_position_embeddings", _LONGEST) - max(skipped, default=0)
    longest = _longest(request, min(tokenizer.model_max_length, positions))
    inputs = [(TEXTS[1], text) if kind == "ranker" else (text,) for text in TEXTS]
    batches = (tokenizer(*each, truncation=True, max_length=longest, return_tensors="pt") for each in inputs)
    wanted = torch.cat([activation(model(**batch).logits).flatten() for batch in batches])

    def compare(program: Program) -> Iterator[tuple[Any, Any]]:
        task, net = _task.load(program), _model.load(program)
        rows = [
            torch.tensor([[read.tokens], [read.types], [[1] * len(read.types)]])
            for read in (task.tokenize(*each) for each in inputs)
        ]
        yield torch.cat([net(*each).flatten() for each in rows]), wanted

    encoder = _Encoder(model, tokenizer, lambda given, _: activation(model(**given).logits))
    return _recipe(
        encoder, model, tokenizer, longest, {"kind": kind, "labels": labels_of(model.config)}, compare
    )


def _longest(request: Request, limit: int | None) -> int:
    if request.context and limit and request.context > limit:
        raise InputError(f"the context is {request.context}, but this model reads at most {limit} tokens")
    return request.context or min(limit or _LONGEST, _LONGEST)


def _frame(tokenizer: Any, *texts: str) -> list[dict[str, int]]:
    """The model's own tokens around the texts, which stand as -1 and -2."""
    encoding = tokenizer(*texts).encodings[0]
    slots: list[dict[str, int]] = []
    for token, kind, text in zip(encoding.ids, encoding.type_ids, encoding.sequence_ids, strict=True):
        slot = {"token": token if text is None else -1 - text, "type": kind}
        if text is None or slot not in slots:
            slots.append(slot)
    return slots


def _recipe(
    encoder: Any, model: Any, tokenizer: Any, longest: int, settings: dict[str, Any], compare: Any
) -> Recipe:
    backend = backend_of(tokenizer)
    check_tokens(
        _native.Tokenizer(Language(backend.to_str(), [], [], 2, 1, classes=listed_classes(backend))),
        tokenizer,
        False,
    )
    spaced = tokenizer("a b", add_special_tokens=False).encodings[0].offsets
    settings |= {
        "single": _frame(tokenizer, "a"),
        "pair": _frame(tokenizer, "a", "b"),
        "longest": longest,
        "cuts_start": tokenizer.truncation_side == "left",
        "trims_offsets": all(begin != 1 for begin, _ in spaced),
    }

    def inputs_of(texts: list[str], length: int) -> tuple[Any, ...]:
        read = tokenizer(
            texts, truncation=True, max_length=length, return_token_type_ids=True, return_tensors="pt"
        )
        return read["input_ids"], read["token_type_ids"], torch.ones_like(read["input_ids"])

    # The accuracy guard measures on these.
    example = inputs_of([" ".join(TEXTS[i:] + TEXTS[:i]) for i in range(len(TEXTS))], min(longest, 24))
    sizes = {0: torch.export.Dim("texts", min=1), 1: torch.export.Dim("length", min=1, max=longest)}
    with exporting(model):
        exported = _export.export(encoder.eval(), example, None, (sizes,) * 3, True)
    return Recipe(
        {"forward": exported},
        settings,
        compare,
        tokenizer=backend,
        sample=lambda text: inputs_of([_text("each text", text)], longest),
    )
