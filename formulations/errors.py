"""The package's own warnings and errors. Plain bad input raises ValueError or TypeError."""

import os
import warnings
from inspect import currentframe

_ROOT = os.path.dirname(os.path.dirname(__file__)) + os.sep


class DataWarning(UserWarning):
    """The data are usable, but probably not as the user expects."""


class ConvergenceWarning(UserWarning):
    """A solver stopped before it could prove the tolerance asked for."""


class UnsupportedError(ValueError):
    """A solver or file format cannot take this problem; the message names one that can."""


class NotConvexError(UnsupportedError):
    """A route for convex problems was given one that is not."""


class TooLargeError(UnsupportedError):
    """A problem is too large for the route asked for."""


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Warn at the first caller outside the package, however deep the call is."""
    frame, level = currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_ROOT):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
