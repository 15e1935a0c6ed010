"""Threads over tasks and matrices."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


class Workers:
    """Maps a function over items, on several threads if there is a pool."""

    def __init__(self, pool: ThreadPoolExecutor | None = None) -> None:
        self._pool = pool

    @property
    def parallel(self) -> bool:
        return self._pool is not None

    def map(self, function: Callable[[Item], Outcome], items: Iterable[Item]) -> list[Outcome]:
        return list(map(function, items) if self._pool is None else self._pool.map(function, items))


@contextmanager
def workers(threads: int | None, jobs: int, worthwhile: bool) -> Iterator[Workers]:
    """By default as many threads as the BLAS library may use, so that the usual limits apply to both.

    Products of this size gain little from BLAS's own threads, so these are kept only for a single job.
    """
    blas = _libraries().select(user_api="blas")
    if threads is None:
        threads = min((library["num_threads"] for library in blas.info()), default=1)
    threads = threads if worthwhile else 1
    with blas.limit(limits=threads if jobs == 1 else 1):
        if min(threads, jobs) == 1:
            yield Workers()
            return
        pool = ThreadPoolExecutor(min(threads, jobs))
        try:
            yield Workers(pool)
        finally:
            pool.shutdown(cancel_futures=True)


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
