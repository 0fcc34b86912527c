from contextlib import AbstractContextManager, closing

from rushlight import _native


def step(text: str) -> AbstractContextManager[object]:
    """Shows a terminal what is being done, until the block ends. Inner steps are shown after it."""
    return closing(_native.Heading(text))
