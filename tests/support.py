"""Data and problems that many tests share."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F

_KNOWN = json.loads((Path(__file__).parent / "known_optima.json").read_text())
KNOWN_CASES = _KNOWN["cases"]
#: The known optima are rounded to nine digits.
ROUNDING = 1e-8

known_cases = pytest.mark.parametrize("case", KNOWN_CASES, ids=lambda case: case["method"])


def swept(values, quick):
    """Test parameters, all behind the marker `sweep` but those in `quick`."""
    assert all(value in values for value in quick), f"{quick} must be among {list(values)}"
    return [value if value in quick else pytest.param(value, marks=pytest.mark.sweep) for value in values]


def for_known_cases(quick):
    """`known_cases`, with those of other methods than `quick` in the sweep."""
    cases = [case for case in KNOWN_CASES if case["method"] in quick]
    assert {case["method"] for case in cases} == set(quick)
    return pytest.mark.parametrize("case", swept(KNOWN_CASES, cases), ids=lambda case: case["method"])


def known_tasks(data="main", views=None, unlabelled=None):
    X, y, task = (np.array(_KNOWN["data"][data][key]) for key in ("X", "y", "task"))
    mask = None if unlabelled is None else np.isin(np.arange(len(y)), unlabelled)
    return mc.Tasks.from_arrays(X, y, task, views=views, unlabelled=mask)


def known_problem(case):
    tasks = known_tasks(case["data"], case.get("views"), case.get("unlabelled"))
    return getattr(F, case["method"])(tasks, **case["args"])


def base_data(seed=0):
    """60 × 5 standard normal rows in three classes and two tasks, with the class showing in column 0."""
    y = np.repeat([0, 1, 2], 20)
    X = np.random.default_rng(seed).standard_normal((60, 5))
    X[:, 0] += 2 * y
    return X, y, np.arange(60) % 2


def shared_file(name):
    """A file of the data folder (MTML_SHARED, or ../shared), or a skip where there is none."""
    path = Path(os.environ.get("MTML_SHARED", Path(__file__).parents[2] / "shared")) / name
    if not path.exists():
        pytest.skip(f"needs {name} from the data folder; set MTML_SHARED to where that is")
    return path
