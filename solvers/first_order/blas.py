"""The BLAS libraries' threads. Their number is one setting for the whole process, which solves have to share."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from threading import RLock

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

#: What limits Apple's Accelerate, which threadpoolctl cannot see, and what users set to limit everything.
_VARIABLES = ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS")


class _Blas:
    def __init__(self) -> None:
        self._lock = RLock()
        self._restore = ExitStack()
        self._solves = 0
        self._allowed = 1

    @cached_property
    def _libraries(self) -> ThreadpoolController:
        return ThreadpoolController().select(user_api="blas")

    def allowed_threads(self) -> int:
        """The user's limit, whatever other solves have set."""
        with self._lock:
            if self._solves:
                return self._allowed
            # The most, since SCS, which CVXPY loads, brings a library that is built without threads.
            counts = [one["num_threads"] for one in self._libraries.info() if one.get("threading_layer") != "disabled"]
            given = [value for name in _VARIABLES if (value := os.environ.get(name, "")).isdecimal()]
            return max(1, max(counts) if counts else int(given[0]) if given else cpu_count(only_physical_cores=True))

    @contextmanager
    def limited(self, threads: int) -> Iterator[None]:
        """Of solves that overlap, the first sets the limit and the last restores the user's."""
        with self._lock:
            if not self._solves:
                self._allowed = self.allowed_threads()
                self._restore.enter_context(self._libraries.limit(limits=threads))
            self._solves += 1
        try:
            yield
        finally:
            with self._lock:
                self._solves -= 1
                if not self._solves:
                    self._restore.close()


BLAS = _Blas()
