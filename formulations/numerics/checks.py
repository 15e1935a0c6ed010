"""Checks of arguments. Each error names the argument, its value and what is allowed."""

import math
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mtml_convex.formulations.numerics.arrays import Floats, Ints

_ASYMMETRY = 1e-8


def listing(items: Iterable[object], most: int = 6, quote: bool = True) -> str:
    """The first few items for a message, and a count of the rest."""
    shown = [repr(item) if quote else str(item) for item in items]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def number(name: str, value: object, *, least: float | None = None, above: float | None = None) -> float:
    """A finite real number, optionally bounded below."""
    allowed = "a finite number"
    allowed += f" of at least {least:g}" if least is not None else ""
    allowed += f" above {above:g}" if above is not None else ""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be {allowed}; got {value!r}.")
    real = float(value)
    too_low = (least is not None and real < least) or (above is not None and real <= above)
    if not math.isfinite(real) or too_low:
        raise ValueError(f"{name} must be {allowed}; got {real!r}.")
    return real


def integer(name: str, value: object, *, least: int = 1) -> int:
    """A whole number of at least `least`."""
    message = f"{name} must be a whole number of at least {least}; got {value!r}."
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(message)
    if int(value) < least:
        raise ValueError(message)
    return int(value)


def sampling(sample: object, random_state: object) -> None:
    """The size of a sample of pairs, or None for all, and its seed."""
    integer("random_state", random_state, least=0)
    if sample is not None:
        integer("sample", sample)


def choice(name: str, value: object, options: Sequence[str]) -> str:
    """One of a few named options."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {listing(options, most=len(options))}; got {value!r}.")
    return value


def finite_array(name: str, value: Any, shape: tuple[int | None, ...] | None = None) -> Floats:
    """A float64 array with no NaN or infinity. None in `shape` stands for any length."""
    if np.iscomplexobj(value):
        raise TypeError(f"{name} must hold real numbers; got complex ones. Pass its real part if that is meant.")
    try:
        array = np.asarray(value, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a regular array of numbers; got {type(value).__name__}: {error}") from None
    if shape is not None and not _fits(array.shape, shape):
        wanted = ", ".join("any" if length is None else str(length) for length in shape)
        raise ValueError(f"{name} must have shape ({wanted}); got {array.shape}.")
    if not np.isfinite(array).all():
        where = tuple(np.argwhere(~np.isfinite(array))[0].tolist()) if array.ndim else ()
        raise ValueError(f"{name} must be finite; got {array[where]} at position {where}.")
    return array


def symmetric_matrix(name: str, value: ArrayLike, order: int | None = None) -> Floats:
    """A square matrix that is symmetric up to rounding, made exactly so."""
    matrix = finite_array(name, value, (order, order))
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be square; got shape {matrix.shape}.")
    skew = np.abs(matrix - matrix.T)
    if skew.max(initial=0.0) > _ASYMMETRY * np.abs(matrix).max(initial=0.0):
        a, b = np.unravel_index(skew.argmax(), skew.shape)
        raise ValueError(
            f"{name} must be symmetric; got {matrix[a, b]:g} at [{a}, {b}] and {matrix[b, a]:g} at [{b}, {a}]. "
            f"Pass ({name} + {name}.T) / 2 if the two directions mean the same."
        )
    return (matrix + matrix.T) / 2


def row_numbers(name: str, value: ArrayLike, rows: int, width: int) -> Ints:
    """An (m, width) array of row numbers of a table with `rows` rows."""
    array = finite_array(name, np.empty((0, width)) if np.size(value) == 0 else value, (None, width))
    bad = (array != np.round(array)) | (array < 0) | (array >= rows)
    if bad.any():
        where = np.argwhere(bad)[0]
        raise ValueError(
            f"{name} must hold whole row numbers from 0 to {rows - 1}; "
            f"got {array[tuple(where)]:g} in {name}[{where[0]}]."
        )
    return array.astype(np.int64)


def _fits(shape: tuple[int, ...], wanted: tuple[int | None, ...]) -> bool:
    return len(shape) == len(wanted) and all(w in (None, s) for s, w in zip(shape, wanted, strict=True))
