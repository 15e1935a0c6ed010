"""Files that are too large, which is checked before the memory is spent, or damaged."""

from collections.abc import Iterator
from contextlib import contextmanager

from mtml_convex.formulations.errors import TooLargeError

MOST = {"bytes": 2_000_000_000, "rows": 5_000_000, "columns": 100_000, "cells": 100_000_000}


def check_size(source: str, **sizes: int) -> None:
    if "rows" in sizes and "columns" in sizes:
        sizes["cells"] = sizes["rows"] * sizes["columns"]
    for what, size in sizes.items():
        if size > MOST[what]:
            advice = "Use part of it, or load it yourself and call Tasks.from_arrays."
            raise TooLargeError(f"{source} has {size:,} {what} or more; a table may have {MOST[what]:,}. {advice}")


@contextmanager
def library_errors(source: str, kind: str) -> Iterator[None]:
    """Other libraries raise errors of many types on bad bytes; this turns them into one that names the file."""
    try:
        yield
    except (TooLargeError, MemoryError, KeyboardInterrupt):
        raise
    except BaseException as error:  # a panic in Rust is no Exception
        raise ValueError(f"{source} is not a readable {kind}: {error}. Copy or save it again.") from error
