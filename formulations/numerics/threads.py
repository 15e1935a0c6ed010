"""Lends a solve's threads to the numerical routines that it calls. Outside a solve, they run one thing at a time."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import wraps
from typing import Protocol, TypeVar

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_LEAST_ORDER = 64  # a smaller matrix is done before another thread has woken


class Mapper(Protocol):
    def map(self, function: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]: ...


THREADS: ContextVar[Mapper | None] = ContextVar("threads", default=None)


def each(function: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
    threads = THREADS.get()
    return list(map(function, items)) if threads is None else threads.map(function, items)


def matrix_by_matrix(function: Callable[[Floats], Floats]) -> Callable[[Floats], Floats]:
    """Shares out a stack of large matrices, for a function that takes one or a stack and keeps the shape and type."""

    @wraps(function)
    def shared(matrices: Floats) -> Floats:
        if matrices.shape[-1] < _LEAST_ORDER or matrices.ndim != 3 or THREADS.get() is None:
            return function(matrices)
        found = np.empty(matrices.shape, matrices.dtype)
        each(lambda t: np.copyto(found[t], function(matrices[t])), range(len(found)))
        return found

    return shared
