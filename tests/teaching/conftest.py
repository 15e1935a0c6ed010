import numpy as np
import pandas as pd
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from tests.support import base_data

#: Markup, mathtext that does not parse, and a name that Matplotlib's legends would drop.
AWKWARD = ["<script>", "a_b$", r"_$\nope$"]


@pytest.fixture(scope="session")
def awkward_names():
    return AWKWARD


@pytest.fixture(scope="session")
def awkward_tasks():
    X, y, _ = base_data()
    frame = pd.DataFrame(X[:, :3], columns=[f"{name} cm" for name in AWKWARD])
    return mc.Tasks.from_arrays(frame, y, np.take(AWKWARD, np.arange(60) % 3))


@pytest.fixture(scope="session")
def awkward_result(awkward_tasks):
    return mc.solve(F.mt_lmnn(awkward_tasks, gamma0=1.0, gamma=1.0))


@pytest.fixture(scope="session")
def awkward_comparison(awkward_tasks):
    return mc.compare(awkward_tasks, ("mt-lmnn", {"gamma": [10.0]}), cv=2, suspects=0)
