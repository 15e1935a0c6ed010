"""Finding a Slater point must not hang on rounding, on the order of the rows or on the bounds' scale."""

import numpy as np
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.solvers.core.feasibility import Feasibility
from mtml_convex.solvers.first_order import seek_slater_point
from tests import known_models as known
from tests.support import swept

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning", "ignore::mtml_convex.ConvergenceWarning")
CONSTRAINED = [known.budget, known.unit_trace, known.bounded_distortion, known.must_and_cannot_link]
CONSTRAINED += [known.authors_mt_lmnn, known.smallest_metric_that_fits, known.no_feasible_point]
LINKED_ROWS = [0, 1, 2, 3, 20, 25, 40, 41]


def shaken(seed):
    """The known data, a few ulps off, with the rows that no constraint names permuted within their tasks."""
    rng = np.random.default_rng(seed)
    order = np.arange(len(known.y))
    for task in np.unique(known.task):
        free = np.setdiff1d(np.flatnonzero(known.task == task), LINKED_ROWS)
        order[free] = rng.permutation(free)
    X = known.X + rng.integers(-4, 5, known.X.shape) * np.spacing(known.X)
    return mc.Tasks.from_arrays(X[order], known.y[order], known.task)


@pytest.mark.parametrize("seed", swept([0, 1], [0]))
@pytest.mark.parametrize("model", swept(CONSTRAINED, [known.must_and_cannot_link]))
def test_a_constrained_model_stays_certified_when_its_data_are_shaken(model, seed, monkeypatch):
    monkeypatch.setattr(known, "tasks", shaken(seed))
    result = mc.solve(model(), "first-order")
    if model is known.no_feasible_point:
        assert result.status == "infeasible"
    else:
        assert result.status == "optimal"
        assert result.objective == pytest.approx(known.CASES[model], rel=2e-4)


@pytest.mark.parametrize("scale", swept([1e-6, 1e-3, 1.0, 1e3, 1e6], [1.0, 1e3]))
def test_a_slater_point_is_found_whatever_the_scale_of_the_bounds(scale):
    near = F.Distances([[0, 1], [20, 25]])
    far = F.Distances([[2, 3], [40, 41]])
    links = [near <= 0.5 * scale, far >= [6 * scale, 4 * scale]]
    feasibility = Feasibility(F.Problem(known.tasks, known.M0 + known.M, known.ridges, constraints=links))
    assert seek_slater_point(feasibility, np.inf) is None
    assert feasibility.has_slater_point
    point = feasibility.problem.point(feasibility.slater_point)
    assert all((limit.excess(point) < 0).all() for limit in feasibility.problem.scalar_constraints.values())


def test_multipliers_that_overflow_end_the_search():
    """The variable cancels, so no step helps, and the rounding of its gradient leaves the conflict unproven."""
    M = F.PSD("M")
    tasks = mc.Tasks.from_arrays([[0.0], [1.0], [3.0], [4.0]], [0, 0, 1, 1], [0] * 4)
    problem = F.Problem(tasks, M, F.Trace(M), constraints=[F.sqdist([0], [2], F.identity + M - M) <= 1e-6])
    result = mc.solve(problem, "first-order", max_iter=1)
    assert result.variables is None
