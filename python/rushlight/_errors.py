class Error(Exception):
    """Every failure. The message names the cause."""


class UnsupportedError(Error):
    """A valid model or file that needs something this release lacks."""

    operators: tuple[str, ...] = ()
    """The operators that are lacking, if that is the cause."""


class FormatError(Error):
    """A damaged file, or one of another kind."""


class InputError(Error):
    """Arguments that the function or the model does not accept."""


for _class in (Error, UnsupportedError, FormatError, InputError):
    _class.__module__ = "rushlight"
