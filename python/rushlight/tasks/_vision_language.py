"""Language models whose messages hold pictures."""

import base64
import dataclasses
import io
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from rushlight import _export, _model, _native
from rushlight._errors import UnsupportedError
from rushlight._program import Program
from rushlight.llm import _compile, _decoder
from rushlight.tasks import _task
from rushlight.tasks._recipe import IN_BLOCKS, Recipe, Request, loaded, loaded_model
from rushlight.tasks._seq2seq import compare_logits
from rushlight.tasks._sizing import Normalization, in_pillow, picture, sizing_of, tiles_of

_QUESTION = "What is in this picture? Describe its colours and its shapes."
# Of the logits. It is the 50 dB that a program must reach in float32.
_MOST_ERROR = 3e-3


class _NoPadding(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """A model may look for tiles of zeros, which only pad a batch. Ours is one real tile."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (
            function is torch.Tensor.__getitem__
            and getattr(args[1], "dtype", None) == torch.bool
            and args[1].shape == (1,)
        ):
            return args[0]
        if function is torch.Tensor.tolist and args[0].shape == (1,):
            return [1]
        return function(*args, **kwargs or {})


class _Encoder(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any, front: Normalization) -> None:
        super().__init__()
        self.model, self.front = model, front

    def forward(self, tile: Any) -> Any:
        with _NoPadding():
            return (
                self.model.get_image_features(pixel_values=self.front(tile)).pooler_output[0].flatten(0, -2)
            )


def _layouts(processor: Any, sizing: dict[str, Any]) -> list[dict[str, Any]]:
    """What the processor makes of a placeholder, for each grid of tiles."""
    count = -(-sizing["longest"] // sizing["width"]) or 1
    layouts = {}
    for size in {
        each for side in range(1, count + 1) for each in ((4 * side, 4 * count), (4 * count, 4 * side))
    }:
        pixels = picture(*size)
        _, rows, columns = tiles_of(_native.Image.of(pixels), sizing)
        made = processor(text=[processor.image_token], images=[[in_pillow(pixels)]], add_special_tokens=False)
        layouts[rows, columns] = {
            "rows": rows,
            "columns": columns,
            "tokens": list(map(int, made["input_ids"][0])),
        }
    return [layouts[grid] for grid in sorted(layouts)]


def _messages(pixels: Any) -> list[Any]:
    in_pillow(pixels).save(file := io.BytesIO(), "PNG")
    image = {"type": "image", "url": f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"}
    return [{"role": "user", "content": [image, {"type": "text", "text": _QUESTION}]}]


def _expect_plain_rows(model: Any, tokens: Any, is_picture: Any, rows: Any, wanted: Any) -> None:
    """A picture's rows are read as tokens are. Rounding would hide it if the model did more with them."""
    embeddings = model.get_input_embeddings()(tokens.masked_fill(is_picture, 0))
    embeddings[is_picture] = rows
    if not torch.dist(model(inputs_embeds=embeddings).logits[0], wanted) <= _MOST_ERROR * wanted.norm():
        raise UnsupportedError(
            f"the architecture {model.config.model_type} reads a picture otherwise than it reads tokens, "
            "such as by letting its parts see the later ones, which is not supported"
        )


def recipe(request: Request) -> Recipe:
    try:
        return _recipe(request)
    except UnsupportedError as error:
        raise UnsupportedError(f"{error}; for its text alone, try rushlight.llm.compile") from error


def _recipe(request: Request) -> Recipe:
    model = loaded_model(transformers.AutoModelForImageTextToText, request.name)
    processor = loaded(transformers.AutoProcessor, request.name)
    if not all(
        getattr(processor, name, None) for name in ("image_processor", "image_token", "chat_template")
    ):
        raise UnsupportedError(
            f"its {type(processor).__name__} has no chat template with a token for an image"
        )
    front, tokenizer = Normalization(processor.image_processor), processor.tokenizer
    sizing = sizing_of(processor.image_processor, front)
    tokenizer.chat_template = processor.chat_template
    exported_context = (
        _compile._EXPORTED_CONTEXT if request.is_for_cpu else request.context or _compile._EXPORTED_CONTEXT
    )
    language = _compile._describe(model, tokenizer, request.context, exported_context, False)
    filler = model.config.image_token_id
    settings = sizing | {
        "kind": "vision_language",
        "placeholder": tokenizer.convert_tokens_to_ids(processor.image_token),
        "filler": filler,
        "layouts": _layouts(processor, sizing),
    }

    # A strip has the fewest tiles.
    pixels = picture(60, 400)
    tiles, encoder = tiles_of(_native.Image.of(pixels), sizing)[0], _Encoder(model, front).eval()
    with _decoder.exporting(model):
        inputs = processor.apply_chat_template(
            _messages(pixels),
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        )
        inputs["pixel_values"] = torch.cat(list(map(front, tiles)), -4)
        wanted, tokens = model(**inputs).logits[0], inputs["input_ids"]
        _expect_plain_rows(model, tokens, tokens == filler, torch.cat(list(map(encoder, tiles))), wanted)
        rows = torch.zeros(2, model.get_input_embeddings().embedding_dim)
        decoder, is_recurrent = _decoder.export(
            model, language.context, language.chunk, request.is_for_cpu, rows
        )
        methods = {"forward": decoder, "encode": _export.export(encoder, (tiles[0],), None, None)}

    def compare(program: Program) -> Iterator[tuple[Any, Any]]:
        if _task.load(program).language_model.prompt_of(_messages(pixels)) != tokens[0].tolist():
            raise UnsupportedError(
                f"its {type(processor).__name__} puts pictures into a prompt in a way that is not supported"
            )
        net, embeddings = _model.load(program), torch.zeros(tokens.shape[1], rows.shape[1])
        embeddings[tokens[0] == filler] = torch.cat([net.method("encode")(tile).clone() for tile in tiles])
        marked = torch.where(tokens == filler, -1, tokens)
        yield from compare_logits(
            net, marked, wanted, language.chunk, lambda first, count: embeddings[first : first + count]
        )

    return Recipe(
        methods,
        settings,
        compare,
        (IN_BLOCKS,),
        language=dataclasses.replace(language, is_recurrent=is_recurrent),
    )
