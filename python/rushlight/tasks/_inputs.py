"""Sound, images and texts, as people have them in Python."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from rushlight import _native
from rushlight._errors import InputError
from rushlight._model import checked_integer
from rushlight._program import path_text
from rushlight.llm._generate import _text

_MOST_CHANNELS = 256


def texts_of(given: Any) -> list[str]:
    if not isinstance(given, Iterable) or isinstance(given, bytes | Mapping):
        raise InputError(f"texts must be a str or a list of them, and not a {type(given).__name__}")
    return [_text("each text", text) for text in ([given] if isinstance(given, str) else given)]


def _content(given: Any) -> bytes | None:
    given = given.read() if hasattr(given, "read") else given
    return bytes(given) if isinstance(given, bytes | bytearray | memoryview) else None


def _array(given: Any, wanted: str) -> Any:
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{wanted}, and this {type(given).__name__} is none: {error}") from None
    if array.dtype.kind not in "fiu" or array.ndim == 0:
        raise InputError(f"{wanted}, and not a {type(given).__name__}")
    return array


def audio_of(given: Any, rate: int | None) -> _native.Audio:
    is_path = isinstance(given, str | os.PathLike)
    if is_path or (content := _content(given)) is not None:
        if rate is not None:
            raise InputError("a file says its own rate, so give `rate` only with samples")
        return (
            _native.Audio.open(path_text(given, "the sound"))
            if is_path
            else _native.Audio.decode(content or b"")
        )
    samples = _array(given, "sound must be a path, a file's bytes or an array of samples")
    if samples.dtype.kind != "f":
        if samples.dtype not in (np.uint8, np.int16, np.int32):
            raise InputError(f"the samples are {samples.dtype}, and must be floats, uint8, int16 or int32")
        samples = samples.astype(np.float32) / 2 ** (8 * samples.itemsize - 1) - (samples.dtype == np.uint8)
    if samples.ndim > 2 or (samples.ndim == 2 and min(samples.shape) > _MOST_CHANNELS):
        raise InputError(
            f"the samples have the shape {list(samples.shape)}, "
            "and must have one axis, or another for channels"
        )
    if samples.ndim == 1 or samples.size == 0:
        samples = samples.reshape(-1, 1)
    elif samples.shape[0] < samples.shape[1]:
        samples = samples.T
    return _native.Audio.of(
        np.ascontiguousarray(samples, np.float32), 0 if rate is None else checked_integer("rate", rate, 32)
    )


def is_one_image(given: Any) -> bool:
    return getattr(given, "ndim", 0) < 4 and (
        not isinstance(given, Iterable)
        or isinstance(given, str | bytes | bytearray | memoryview)
        or hasattr(given, "ndim")
        or hasattr(given, "read")
    )


def image_of(given: Any) -> _native.Image:
    if isinstance(given, str) and given.startswith(("data:", "http://", "https://")):
        return _native.Image.at(given)
    if isinstance(given, str | os.PathLike):
        return _native.Image.open(path_text(given, "the image"))
    if hasattr(given, "getexif"):
        given = _pixels_of_pillow(given)
    elif (content := _content(given)) is not None:
        return _native.Image.decode(content)
    pixels = _array(given, "an image must be a path, a file's bytes, an image of Pillow's or an array")
    if pixels.dtype != np.uint8:
        raise InputError(f"the pixels are {pixels.dtype}, and must be uint8, from 0 to 255")
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    elif pixels.ndim == 3 and pixels.shape[2] > 4 >= pixels.shape[0]:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3:
        raise InputError(
            f"the pixels have the shape {list(pixels.shape)}, and must be [height, width, channels]"
        )
    return _native.Image.of(np.ascontiguousarray(pixels))


def _pixels_of_pillow(image: Any) -> Any:
    from PIL import ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        return (np.asarray(image) >> 8).astype(np.uint8)
    if image.mode in ("I", "F"):
        raise InputError(f"an image of the mode {image.mode} has no fixed range; scale it to bytes")
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def without_pictures(messages: Any, images: list[Any]) -> Any:
    """Takes the pictures out of the messages. A part that names none takes the next of `images`."""
    given, images[:] = images[::-1], []

    def bare(part: Any) -> Any:
        if not isinstance(part, Mapping) or part.get("type") not in ("image", "image_url"):
            return part
        own = next((part[key] for key in ("image", "url", "path", "image_url") if key in part), None)
        if own is None and not given:
            raise InputError("a message has a place for an image, and `images` has none left for it")
        # Messages may come from others, so a text in them opens no file.
        own = own.get("url") if isinstance(own, Mapping) else own
        if isinstance(own, str) and not own.startswith("data:"):
            raise InputError(
                "a picture in a message must be a data: URL, a Path, bytes, an image or an array"
            )
        images.append(given.pop() if own is None else own)
        return {"type": "image"}

    def plain(message: Any) -> Any:
        parts = message.get("content") if isinstance(message, Mapping) else None
        return {**message, "content": list(map(bare, parts))} if isinstance(parts, list | tuple) else message

    result = list(map(plain, [messages] if isinstance(messages, Mapping) else messages))
    images += given[::-1]
    return result
