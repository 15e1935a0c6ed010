"""Perturbation of the objective, to get a strictly feasible dual point.

Without a ridge, a bound needs the Lagrangian's gradient in each matrix to be PSD, and the optimal gradient is singular.
If a small multiple of each matrix's trace is subtracted from the objective, the multipliers of that perturbed problem
leave the true gradients positive definite by as much. The bound loses what was subtracted.
"""

from dataclasses import dataclass
from typing import TypeGuard

import numpy as np

from mtml_convex.formulations.atoms.linear import Trace
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.base import Variable
from mtml_convex.formulations.metrics.expressions import Affine, Constant
from mtml_convex.formulations.numerics.arrays import Values
from mtml_convex.formulations.program import Program
from mtml_convex.solvers.certificate.spans import Spans
from mtml_convex.solvers.reductions.reduction import Reduced, Reduction

_SHARE = 0.3  # of the tolerance


@dataclass(frozen=True, eq=False)
class Perturb(Reduction):
    """The two programs have the same points and multipliers. Bounds must be computed on the original.

    Attributes:
        values: A nearly optimal point.
        allowance: The gap that would do.
    """

    values: Values
    allowance: float

    def apply(self, program: Program) -> Reduced:
        tasks = program.tasks
        point = program.point(self.values)
        variables = [variable for variable in program.primary.values() if _is_psd_over(variable, tasks)]
        matrices = [*([] if program.metric.is_local else [point.affine]), *variables]
        rows = [tasks.centred(t) / np.sqrt(max(len(task.rows), 1)) for t, task in enumerate(tasks)]
        if _has_idle_directions(program):
            # A plain trace would fall without limit along those. The rows' covariance is zero there.
            by_task = np.array([part.T @ part for part in rows])
            pooled = by_task.mean(axis=0)
        else:
            by_task = pooled = np.diag(np.mean([np.square(part).sum(axis=0) for part in rows], axis=0))
        traces = [Trace(-one, Constant(by_task if one.per_task else pooled)) for one in dict.fromkeys(matrices)]
        subtracted = -sum(trace.weighted_value(point) for trace in traces)
        rate = _SHARE * self.allowance / max(subtracted, 1.0)
        terms = program.newly_named("perturbation", [rate * trace for trace in traces])
        return Reduced(program, program.with_parts(program.terms | terms, program.constraints))


def _has_idle_directions(program: Program) -> bool:
    """Whether some PSD matrix is seen only through distances between rows, some of whose columns depend on others."""
    spans = Spans(program, program.with_parts(program.all_terms, {}).varying_terms.values())
    variables = program.primary.values()
    return any(not spans.tests_all_of(one) and _is_psd_over(one, program.tasks) for one in variables if one.is_matrix)


def _is_psd_over(variable: Variable, tasks: Tasks) -> TypeGuard[Affine]:
    """Whether it is a PSD matrix in the tasks' coordinates. Any other is perturbed through the metric alone."""
    return isinstance(variable, Affine) and variable.is_psd and variable.shape(tasks)[-1] == tasks.n_features
