from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from operator import index
from typing import Any

from rushlight._errors import InputError
from rushlight._program import Path, path_text


@dataclass(frozen=True)
class Shader:
    """A compute shader for `custom_ops`, which runs an operator on the targets "vgf" and "vulkan".

    Its bindings, in order, get the operator's tensors and then its results. Its `constant_id`s, from 0, get
    the operator's numbers. An option of the samplers is one name for all, or a list with one for each.
    """

    source: bytes | Path
    """GLSL as text, SPIR-V as bytes, or the path of either."""
    _: KW_ONLY
    entry_point: str = "main"
    filter: str | Sequence[str] = "nearest"
    """Or "linear"."""
    address_mode: str | Sequence[str] = "clamp_to_edge"
    """Or "clamp_to_border", "repeat" or "mirrored_repeat"."""
    border_color: str | Sequence[str] = "transparent_black"
    """Or "opaque_black" or "opaque_white"."""
    invocations: Callable[..., int | Sequence[int]] | None = None
    """How many run along x, y and z, given each output's shape. By default, one for each element or texel."""


def in_plain_form(shader: Shader) -> tuple[Any, ...]:
    source = shader.source
    if isinstance(source, str) and ("\n" in source or "{" in source):
        source = source.encode()
    is_code = isinstance(source, bytes | bytearray | memoryview)
    samplers = [
        [str(name) for name in (names if isinstance(names, list | tuple) else [names])]
        for names in (shader.filter, shader.address_mode, shader.border_color)
    ]
    return (
        bytes(source) if is_code else b"",  # type: ignore[arg-type]
        "" if is_code else path_text(source, "a shader"),
        str(shader.entry_point),
        *samplers,
        None if shader.invocations is None else _in_three_axes(shader.invocations),
    )


def _in_three_axes(invocations: Callable[..., Any]) -> Callable[[list[list[int]]], list[int]]:
    if not callable(invocations):
        raise InputError("a shader's invocations must be a function of its outputs' shapes")

    def count(shapes: list[list[int]]) -> list[int]:
        given = invocations(*map(tuple, shapes))
        counts = list(given) if isinstance(given, Sequence) else [given]
        if not 1 <= len(counts) <= 3 or not all(hasattr(each, "__index__") for each in counts):
            raise InputError(f"a shader's invocations must give one to three integers, and not {given!r}")
        return [*map(index, counts), 1, 1][:3]

    return count
