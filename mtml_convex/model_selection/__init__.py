"""A splitter and scorers for scikit-learn's cross-validation that know about tasks."""

from mtml_convex.model_selection._scorers import scorer
from mtml_convex.model_selection._splitter import StratifiedTaskKFold

__all__ = ["StratifiedTaskKFold", "scorer"]
