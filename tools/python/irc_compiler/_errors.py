"""What irc raises and warns of."""

import os
import sys
import warnings


class Error(Exception):
    """Bad input. The text is the diagnostic as the `irc` command prints it."""

    __module__ = "irc_compiler"


class NeedsFixedExtent(Error):
    """A part of the model needs a number where it has an open extent."""

    __module__ = "irc_compiler"


class Note(UserWarning):
    """What is worth hearing but is no error, such as an operator that is left to PyTorch."""

    __module__ = "irc_compiler"


def error(message: str, hint: str = "") -> Error:
    return Error(f"error: {message}" + (f"\nhint: {hint}" if hint else ""))


def warn(text: str) -> None:
    """Issues a `Note` at the line that has called into this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__)):
        level, frame = level + 1, frame.f_back
    warnings.warn(text.rstrip(), Note, stacklevel=level)
