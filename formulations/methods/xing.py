"""Distance metric learning with side information (Xing, Ng, Jordan and Russell, 2002)."""

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.distances import SimilarDistances
from mtml_convex.formulations.terms.separation import BudgetedPSD, Separation


def xing(tasks: Tasks, *, sample: int | None = None, random_state: int = 0) -> Problem:
    """Σ_t −Σ_D √d_t(i, j), over PSD `M` with Σ_S d_t(i, j) ≤ 1: each task on its own. Our reading.

    The paper maximises, so the objective here is negative. It is unbounded when the similar pairs do not
    span the dissimilar ones. `sample` caps the pairs from which each task's dissimilar ones are taken; the
    budget always covers every similar pair.
    """
    spread = Separation(sample=sample, random_state=random_state).named("separation")
    return Problem(tasks, BudgetedPSD("M"), spread, "xing", constraints=[(SimilarDistances() <= 1).named("budget")])
