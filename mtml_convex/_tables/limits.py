"""How large a table may be. Each limit is checked before the memory is spent."""

from mtml_convex.formulations.errors import TooLargeError

MOST = {"bytes": 2_000_000_000, "rows": 5_000_000, "columns": 100_000, "cells": 100_000_000}


def check_size(source: str, **sizes: int) -> None:
    if "rows" in sizes and "columns" in sizes:
        sizes["cells"] = sizes["rows"] * sizes["columns"]
    for what, size in sizes.items():
        if size > MOST[what]:
            raise TooLargeError(
                f"{source} has {size:,} {what} or more; a table may have {MOST[what]:,}. "
                "Use part of it, or load it yourself and call Tasks.from_arrays."
            )
