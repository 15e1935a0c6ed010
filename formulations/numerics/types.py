"""Names for what users may pass. Each is checked where it is read."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from mtml_convex.formulations.numerics.arrays import Floats

_Value = TypeVar("_Value")

#: A name is any hashable, but a mapping is invariant in its key, so `Hashable` would refuse a `dict[str, ...]`.
ByName: TypeAlias = Mapping[Any, _Value]
#: A table of pandas, polars, pyarrow or another library that narwhals knows. They share no base class.
Frame: TypeAlias = Any
#: A row per sample.
Features: TypeAlias = ArrayLike | pd.DataFrame | sparse.sparray | sparse.spmatrix
#: A label or a task's name for each row.
Column: TypeAlias = ArrayLike | Sequence[Hashable] | pd.Series
#: One column of labels, or one for each task.
LabelColumns: TypeAlias = Column | ByName[Column] | pd.DataFrame
#: A task for each row, one name for all, or None where the table says.
TaskIds: TypeAlias = Column | Hashable
#: A boolean for each row, or None for no row.
Mask: TypeAlias = ArrayLike | None
#: Further columns of labels, by name.
Auxiliary: TypeAlias = Mapping[str, Column] | None
#: One number, or one for each task: in their order, or by name.
PerTask: TypeAlias = float | Sequence[float] | Floats | ByName[float] | pd.Series
#: One array for all tasks, or one for each by name.
ArraysByTask: TypeAlias = ArrayLike | ByName[ArrayLike]
#: Pairs (anchor, target) of row numbers, by task; None for the nearest.
Neighbours: TypeAlias = ByName[ArrayLike] | None
#: A seed as scikit-learn takes it.
Seed: TypeAlias = int | np.random.RandomState | None
