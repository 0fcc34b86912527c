"""Finds out what an image processor does, by trying what the device can do until the results are the same."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from rushlight import _native
from rushlight._errors import UnsupportedError

# Pillow and PyTorch round differently, by so many levels at the most and on average.
_MOST_DIFFERENCE, _MOST_MEAN_DIFFERENCE = 3, 0.2
_FILTERS = range(3)
# Pillow's numbers for them.
_NEAREST, _BICUBIC = 0, 3


def in_pillow(pixels: Any) -> Any:
    # The command compiles language models too, which need no Pillow.
    import PIL.Image

    return PIL.Image.fromarray(pixels)


def picture(height: int, width: int) -> Any:
    """Patches of colour in several sizes."""
    random = np.random.default_rng(height)
    layers = (
        np.asarray(
            in_pillow(random.integers(0, 256, (count, count, 3), np.uint8)).resize((width, height), mode)
        )
        for count, mode in ((3, _BICUBIC), (7, _NEAREST), (40, _NEAREST))
    )
    return np.average(list(layers), 0, [3, 2, 1]).astype(np.uint8)


class Normalization(torch.nn.Module):  # type: ignore[misc]
    """From uint8 [height, width, 3] to the model's input."""

    def __init__(self, processor: Any) -> None:
        super().__init__()
        black, white, red = (
            processed(processor, np.full((64, 64, 3), rgb, np.uint8)) for rgb in (0, 255, (255, 0, 0))
        )
        self.shape, self.rank = tuple(black.shape[-2:]), black.ndim
        if black.shape[-3] != 3:
            raise UnsupportedError(f"its {type(processor).__name__} does not give three channels")
        black, white, red = (x.flatten(0, -4)[0, :, :1, :1].clone() for x in (black, white, red))
        self.flips = bool(red[0] == black[0])
        self.register_buffer("scale", (white - black) / 255)
        self.register_buffer("shift", black)

    def forward(self, tile: Any) -> Any:
        planes = tile.permute(2, 0, 1).float()
        return ((planes.flip(0) if self.flips else planes) * self.scale + self.shift)[
            (None,) * (self.rank - 3)
        ]


def processed(processor: Any, pixels: Any) -> Any:
    return processor(images=in_pillow(pixels), return_tensors="pt")["pixel_values"]


def tiles_of(image: _native.Image, settings: dict[str, Any]) -> tuple[Any, int, int]:
    """Also the rows and the columns of their grid."""
    content, rows, columns = image.tiles(json.dumps(settings))
    return (
        torch.frombuffer(content, dtype=torch.uint8).reshape(-1, settings["height"], settings["width"], 3),
        rows,
        columns,
    )


def _candidates(processor: Any, height: int, width: int) -> Iterator[dict[str, Any]]:
    plain = {"height": height, "width": width, "resized_height": height, "resized_width": width, "longest": 0}
    if longest := getattr(getattr(processor, "size", None), "longest_edge", None):
        yield from (
            plain | {"longest": longest, "splits": splits} for splits in (True, False) if height == width
        )
    for more in range(height // 2 + 1):
        larger = plain | {"resized_height": height + more, "resized_width": width + more}
        yield larger
        yield from (
            larger | {"keeps_aspect": True, "rounds_crop": rounds}
            for rounds in (False, True)
            if height == width
        )


def sizing_of(processor: Any, normalization: Normalization) -> dict[str, Any]:
    """The settings that docs/format.md describes."""
    # Their crops start at several fractions of a pixel.
    pictures = [picture(*size) for size in ((97, 131), (301, 203), (613, 777), (110, 100), (100, 123))]
    wanted: dict[int, Any] = {}

    def is_same(settings: dict[str, Any], index: int) -> bool:
        if index not in wanted:
            planes = (
                processed(processor, pictures[index]).flatten(0, -4) - normalization.shift
            ) / normalization.scale
            wanted[index] = (
                (planes.flip(1) if normalization.flips else planes).permute(0, 2, 3, 1).contiguous()
            )
        got = tiles_of(_native.Image.of(pictures[index]), settings)[0]
        if got.shape != wanted[index].shape:
            return False
        difference = (got - wanted[index]).abs()
        return bool(difference.max() <= _MOST_DIFFERENCE and difference.mean() <= _MOST_MEAN_DIFFERENCE)

    for geometry, kind in itertools.product(_candidates(processor, *normalization.shape), _FILTERS):
        if all(is_same(geometry | {"filter": kind}, index) for index in range(len(pictures))):
            return {**geometry, "filter": kind}
    raise UnsupportedError(
        f"its {type(processor).__name__} prepares images in a way that is not supported; those that are "
        "resize to a fixed size, or resize and cut out the middle, or split into square tiles"
    )
