"""Turns a page of PyTorch's errors into the user's line, the cause and what to write instead."""

import contextlib
import io
import os
import re
import sys
import traceback
from collections.abc import Iterator

from rushlight._errors import Error

_MOST_LINES = 12
_MOST_LETTERS = 300
# From these on, PyTorch's text is about its own tools.
_ASIDES = re.compile(
    r"\s*(For more information, run with|The error above occurred|consider using data-dep).*"
)
_ADVICE = {
    "data-dependent expression": "Python cannot branch on a tensor's numbers, or loop or take `len` by them. "
    "Write torch.where, torch.cond or torch.while_loop, and x.shape[0] for len(x).",
    "specialized it to be a constant": "`int`, `len` and `range` fix a size. "
    "Compute with x.shape[i] itself, or give that axis Dim.STATIC.",
    r"\.numpy\(\)": "Export follows only PyTorch's own functions. Write that part with them.",
}


@contextlib.contextmanager
def failing_as(message: str) -> Iterator[None]:
    # A failed export prints all of its graph so far.
    printed = io.StringIO()
    try:
        with contextlib.redirect_stderr(printed):
            yield
    except Error:
        raise
    except Exception as error:
        raise Error(_described(message, error)) from error
    sys.stderr.write(printed.getvalue())


def _described(message: str, error: Exception) -> str:
    text = str(error).partition("Original exception Traceback")[0].strip() or type(error).__name__
    if "data-dependent expression" in text:
        text = text.partition(" (unhinted")[0]
    lines = [line for each in text.splitlines() if (line := _ASIDES.sub("", each)[:_MOST_LETTERS])]
    advice = [advice for cause, advice in _ADVICE.items() if re.search(cause, text)]
    return f"{message}: " + "\n".join([*lines[:_MOST_LINES], *_places(error), *advice])


def _places(error: Exception) -> list[str]:
    """The innermost line outside PyTorch, and the user's own if that one is a library's."""
    inner = tuple(
        os.path.dirname(str(sys.modules[name].__file__)) + os.sep
        for name in ("torch", "sympy", "rushlight")
        if name in sys.modules
    )
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.line and not frame.filename.startswith(inner) and frame.filename != contextlib.__file__
    ]
    own = [frame for frame in frames[:-1] if "-packages" not in frame.filename]
    shown = own[-1:] + frames[-1:] if frames and "-packages" in frames[-1].filename else frames[-1:]
    return [f"  at {frame.filename}:{frame.lineno}: {frame.line}" for frame in shown]
