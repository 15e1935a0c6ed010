"""Compiles the solvers' inner loops."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiler(**options: Any) -> Callable[[_Function], _Function]:
    """Numba's `njit`, which keeps the machine code for the next process if there is a folder to write it to."""

    def compile_(function: _Function) -> _Function:
        try:
            return cast(_Function, njit(cache=True, **options)(function))
        except RuntimeError:  # a read-only install, and no home folder
            return cast(_Function, njit(**options)(function))

    return compile_
