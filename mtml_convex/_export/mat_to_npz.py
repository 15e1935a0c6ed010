"""A program that turns the .mat file on its standard input into an .npz file on its standard output.

SciPy's parser can crash the interpreter on a damaged file, so it gets a process of its own. This file imports
nothing from the package, so that it starts quickly.
"""

import io
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import loadmat


def flattened(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """An array as NAME/, a list's items as NAME/0 and so on, and a dict's fields under NAME.FIELD.

    Whatever is not numbers becomes an array of text, for the reader to refuse or to pass over.
    """
    if isinstance(value, list) and value and all(isinstance(v, dict) and v.keys() == value[0].keys() for v in value):
        value = {field: [item[field] for item in value] for field in value[0]}
    if isinstance(value, dict):
        for field, item in value.items():
            yield from flattened(f"{name}.{field}", item)
        return
    for place, item in enumerate(value) if isinstance(value, list) else [("", value)]:
        is_numeric = isinstance(item, np.ndarray) and item.dtype.kind in "biufc"
        yield f"{name}/{place}", item if is_numeric else np.array("other")


def _plain(value: Any) -> Any:
    """SciPy's cell arrays as lists, and its structs as dicts."""
    array = value.toarray() if sparse.issparse(value) else np.asarray(value)
    if array.dtype.names:
        structs = [{field: _plain(item[field]) for field in array.dtype.names} for item in array.ravel(order="F")]
        return structs[0] if len(structs) == 1 else structs
    if array.dtype == object and array.ndim:
        return [_plain(item) for item in array.ravel(order="F")]
    return array


def _convert(content: bytes) -> bytes:
    arrays: dict[str, Any] = {}
    for name, value in loadmat(io.BytesIO(content)).items():
        if not name.startswith("__"):
            arrays.update(flattened(name, _plain(value)))
    packed = io.BytesIO()
    np.savez(packed, **arrays)
    return packed.getvalue()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    try:
        sys.stdout.buffer.write(_convert(sys.stdin.buffer.read()))
    except Exception as error:  # whatever it was, the user gets its message
        sys.exit(str(error))
