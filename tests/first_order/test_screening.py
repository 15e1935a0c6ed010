"""Long lists of comparisons that are screened."""

import pytest

import mtml_convex as mc
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.blocks import block
from mtml_convex.solvers.first_order.per_task import screened_set
from tests.interior.test_paths import check, tasks_of, triplets

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")


@pytest.mark.parametrize("on_factors", [True, False])
@pytest.mark.parametrize("shape", [{}, {"shape": "huber", "width": 0.05}])
def test_a_screened_list_gives_the_same_optimum(shape, on_factors, monkeypatch):
    folded = []
    renew = screened_set.ScreenedSet.renew
    with monkeypatch.context() as patch:
        patch.setattr(tuning, "SCREENED_FROM", 1)
        patch.setattr(block.Block, "allows_factors", on_factors)
        patch.setattr(
            screened_set.ScreenedSet,
            "renew",
            lambda screened, *at: folded.append(screened.folded) or renew(screened, *at),
        )
        results = mc.path(triplets(tasks_of(), **shape), gamma=[30, 10], tol=1e-5)
    assert max(folded) > 0
    for result in results:
        check(result, 1e-5)
