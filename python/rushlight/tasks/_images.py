"""Models that take one image, and give its classes or its text."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from rushlight import _export, _model, _native
from rushlight._program import Program
from rushlight.llm._decoder import exporting
from rushlight.tasks import _seq2seq
from rushlight.tasks._inputs import image_of
from rushlight.tasks._recipe import (
    Recipe,
    Request,
    activation_of,
    labels_of,
    loaded,
    loaded_model,
    loaded_tokenizer,
)
from rushlight.tasks._sizing import Normalization, picture, sizing_of, tiles_of


class _Classifier(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, front: Normalization) -> None:
        super().__init__()
        self.model, self.front = model, front

    def forward(self, tile: Any) -> Any:
        return activation_of(self.model.config)(self.model(self.front(tile)).logits[0])


def _preparation(name: str) -> tuple[Normalization, dict[str, Any], Any]:
    """Also a tile to check the model on."""
    processor = loaded(transformers.AutoImageProcessor, name)
    front = Normalization(processor)
    sizing = sizing_of(processor, front)
    return front, sizing, tiles_of(_native.Image.of(picture(300, 400)), sizing)[0][-1]


def classifier(request: Request) -> Recipe:
    model = loaded_model(transformers.AutoModelForImageClassification, request.name)
    front, sizing, tile = _preparation(request.name)
    whole = _Classifier(model, front).eval()
    with exporting(model):
        exported = _export.export(whole, (tile,), None, None, True)

    def compare(program: Program) -> Iterator[tuple[Any, Any]]:
        yield _model.load(program)(tile), whole(tile)

    settings = {"kind": "image_classifier", "labels": labels_of(model.config)} | sizing
    return Recipe(
        {"forward": exported},
        settings,
        compare,
        sample=lambda image: (tiles_of(image_of(image), sizing)[0][-1],),
    )


def decoder(request: Request) -> Recipe:
    model = loaded_model(
        transformers.AutoModelForImageTextToText, request.name, "pooler.dense.weight", "pooler.dense.bias"
    )
    front, sizing, tile = _preparation(request.name)
    made = _seq2seq.recipe(request, model, loaded_tokenizer(request.name), front, tile, front(tile))
    return dataclasses.replace(made, settings={"kind": "image_decoder"} | sizing)
