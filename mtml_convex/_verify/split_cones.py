"""The split of whole metrics as a cone program. Importing this module loads CVXPY."""

import cvxpy as cp
import numpy as np

from mtml_convex.formulations.errors import UnsupportedError, silenced
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.problem import Problem
from mtml_convex.solvers.exact.translation import translate
from mtml_convex.solvers.exact.triangle import slope_matrix, upper


def constrained(problem: Problem, wanted: Floats, units: Floats, seconds: float) -> tuple[Values, Floats] | None:
    """Roughly the best variables that give the wanted metrics, and that constraint's multiplier.

    Nothing here is trusted: the caller projects the point and certifies the multiplier.
    """
    try:
        translation = translate(problem)
        model = translation.model
        metrics = (model.expression(problem.metric, index) for index in range(len(wanted)))
        ties = [upper(cp.multiply(m - w, 1 / u)) == 0 for m, w, u in zip(metrics, wanted, units, strict=True)]
        program = cp.Problem(translation.cvxpy.objective, [*translation.cvxpy.constraints, *ties])
        with silenced():  # of an inaccurate solution
            program.solve(cp.CLARABEL, time_limit=seconds)
    except (UnsupportedError, cp.SolverError):
        return None
    if program.status not in cp.settings.SOLUTION_PRESENT:
        return None
    slopes = np.array([slope_matrix(tie.dual_value, problem.tasks.n_features) for tie in ties])
    return translation.values(), slopes / units
