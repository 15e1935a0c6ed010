"""Other libraries' frames, columns and tensors, as those of pandas and NumPy."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd


def familiar(data: Any) -> Any:
    """A frame or a column as pandas holds it, and a tensor as an array. Anything else is left as it is."""
    if _is_tensor(data):
        # NumPy has no bfloat16, and every float is exact as a double.
        array = (data.double() if data.is_floating_point() else data).detach().cpu().to_dense().numpy()
        return array if array.ndim else array.item()
    if isinstance(data, list | tuple):
        # Tensors hash by identity, so each would be a class of its own.
        return [familiar(entry) for entry in data] if any(map(_is_tensor, data)) else data
    if isinstance(data, pd.Series) and data.dtype == object:
        return data.map(familiar) if any(map(_is_tensor, data)) else data
    if isinstance(data, np.ndarray | pd.DataFrame | pd.Series):
        return data
    wrapped = nw.from_native(data, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.LazyFrame):
        wrapped = wrapped.collect()
    return wrapped.to_pandas() if isinstance(wrapped, nw.DataFrame | nw.Series) else data


def _is_tensor(data: object) -> bool:
    return hasattr(type(data), "is_floating_point")  # asks without importing torch
