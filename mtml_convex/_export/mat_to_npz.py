"""A program that turns the .mat file on its standard input into an .npz file on its standard output.

SciPy's parser can crash the interpreter on a damaged file, so it gets a process of its own. The items of a cell
array become NAME/0, NAME/1 and so on. This file imports nothing from the package, so that it starts quickly.
"""

import io
import sys
import warnings
from typing import Any

import numpy as np
from scipy import sparse
from scipy.io import loadmat


def _numbers(name: str, value: Any) -> np.ndarray:
    array = value.toarray() if sparse.issparse(value) else np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise ValueError(f"{name} must hold numbers, or a cell array of matrices. Save only the matrices")
    return array


def _convert(content: bytes) -> bytes:
    arrays: dict[str, Any] = {}
    for name, value in loadmat(io.BytesIO(content)).items():
        if name.startswith("__"):
            continue
        if value.dtype == object:
            arrays |= {f"{name}/{place}": _numbers(name, item) for place, item in enumerate(value.ravel(order="F"))}
        else:
            arrays[name + "/"] = _numbers(name, value)
    packed = io.BytesIO()
    np.savez(packed, **arrays)
    return packed.getvalue()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    try:
        sys.stdout.buffer.write(_convert(sys.stdin.buffer.read()))
    except Exception as error:  # whatever it was, the user gets its message
        sys.exit(str(error))
