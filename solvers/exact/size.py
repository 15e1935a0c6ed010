"""How large a problem's cone program would be, worked out without building it."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from mtml_convex.formulations.atoms.comparisons import ComparisonSum
from mtml_convex.formulations.atoms.metric_loss import MetricLoss
from mtml_convex.formulations.atoms.opaque import Opaque
from mtml_convex.formulations.atoms.vector_atom import VectorAtom
from mtml_convex.formulations.atoms.von_neumann import VonNeumann
from mtml_convex.formulations.data.comparison_sets import ListedComparisons
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import TooLargeError
from mtml_convex.formulations.maps.local import LocalMetric
from mtml_convex.formulations.metrics.base import Cone
from mtml_convex.formulations.metrics.expressions import Affine, MatrixInequality
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.program import Program, lower
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.exact.pair_rows import dense_entries
from mtml_convex.solvers.exact.user_forms import nonzeros_of_form
from mtml_convex.solvers.exact.working_set import Selection, WorkingSet, as_working_set

#: In gigabytes.
MEMORY_LIMIT = 4.0
# Rough peaks, over CVXPY's copies of the data and a solver's factorisation.
_BYTES_PER_NONZERO = 150
_BYTES_PER_COMPARISON = 1500
_BYTES_PER_DENSE_ENTRY = 50
# Rough times of a whole solve by Clarabel.
_SECONDS_PER_NONZERO = 1e-5
_SECONDS_PER_FACTORING = 1e-8
_QUADRATURE_CONES = 6
#: For CVXPY to compile a user's form and for a solver to set it up, neither of which can be stopped.
_SETUP_SECONDS_PER_NONZERO = 1e-6

_AS_BUILT_IN = "Write your term with built-in ones such as F.Sum and F.sqdist, which solver='first-order' takes"


@dataclass(frozen=True)
class Size:
    """Estimates, on the high side.

    Attributes:
        comparisons: The pairs, triplets and entries of affine vectors.
        nonzeros: The entries of the constraint matrix.
        dense_entries: Those of the blocks, one per PSD cone, that an interior-point solver factorises.
        of_users: The non-zeros that come from the CVXPY forms of users' terms.
    """

    comparisons: int
    nonzeros: int
    dense_entries: int
    of_users: int = 0

    def gigabytes(self, *, interior_point: bool = False) -> float:
        model = _BYTES_PER_NONZERO * self.nonzeros + _BYTES_PER_COMPARISON * self.comparisons
        return (model + interior_point * _BYTES_PER_DENSE_ENTRY * self.dense_entries) / 1e9

    def check(self, needed: float, memory_limit: float) -> None:
        """Refuse if the gigabytes `needed` are too many."""
        if needed > memory_limit:
            advice = (
                _AS_BUILT_IN
                if 2 * self.of_users > self.nonzeros
                else "Use solver='first-order', which lists none of this"
            )
            raise TooLargeError(
                f"As a cone program this problem has {self.comparisons:,} pairs or triplets and about "
                f"{self.nonzeros:,} non-zeros, and would need about {needed:.3g} GB; memory_limit is "
                f"{memory_limit:g} GB. {advice}; or use fewer features or rows; or raise memory_limit (in "
                "solver_options, for solve)."
            )

    def check_time(self, time_limit: float | None) -> None:
        """Refuse if users' forms alone would overrun the limit before the solver's first iteration."""
        seconds = _SETUP_SECONDS_PER_NONZERO * self.of_users
        if time_limit is not None and seconds > max(time_limit, 1.0):
            raise TooLargeError(
                f"The CVXPY forms of your own terms have about {self.of_users:,} non-zeros. Compiling them takes about "
                f"{seconds:.2g} seconds and cannot be stopped, and time_limit is {time_limit:g}. {_AS_BUILT_IN}; or "
                "raise time_limit."
            )


def estimate(problem: Problem, working_set: WorkingSet | Multipliers | None = None, each_at_least: int = 0) -> Size:
    """The size of `translate(problem, working_set)`, once each reduced set lists `each_at_least` comparisons."""
    program = lower(problem)
    tasks = program.tasks
    chosen = as_working_set(program, working_set)
    width = metric_width(program)
    comparisons = dense_rows = of_users = 0
    for name, atom in program.all_terms.items():
        weighted = np.flatnonzero(atom.weights(tasks)).tolist()
        if isinstance(atom, MetricLoss):
            for index in weighted:
                count, pairs = _counts(atom, tasks, index, chosen.get((name, index)), each_at_least)
                comparisons += count
                dense_rows += pairs * (width + 1)
        elif isinstance(atom, VectorAtom) and weighted:
            comparisons += len(atom.r) * bool(atom.r.blocks)
            dense_rows += dense_entries(atom.r, tasks)
        elif isinstance(atom, Opaque):
            of_users += nonzeros_of_form(atom, program.fixed_point)
    cones = [
        _triangle(block.stop - block.start)
        for variable in program.free.values()
        if variable.cone is Cone.SEMIDEFINITE
        for block in variable.blocks(tasks) * variable.count(tasks)
    ]
    for constraint in program.constraints.values():
        if isinstance(constraint, MatrixInequality) and not constraint.slack.is_diagonal(tasks):
            cones += [_triangle(tasks.n_features)] * constraint.slack.count(tasks)
    entries = sum(cones) or len(tasks) * width
    nonzeros = dense_rows + of_users + 4 * comparisons + entries * (1 + 2 * len(program.all_terms))
    return Size(comparisons, nonzeros, sum(cone**2 for cone in cones), of_users)


def expected_seconds(problem: Problem) -> float:
    """Roughly what Clarabel takes, on the high side. It is infinite if the cone program would not fit in memory."""
    size = estimate(problem)
    if size.gigabytes(interior_point=True) > MEMORY_LIMIT:
        return np.inf
    dense_entries = size.dense_entries + _quadrature_entries(lower(problem))
    return 0.1 + _SECONDS_PER_NONZERO * size.nonzeros + _SECONDS_PER_FACTORING * dense_entries**1.5


def _quadrature_entries(program: Program) -> int:
    """CVXPY writes each von Neumann divergence between two variables with several cones of order 2d²."""
    tasks = program.tasks

    def is_free(side: Affine) -> bool:
        return any(variable.name in program.free for variable in side.variables)

    joint = (
        atom
        for atom in program.all_terms.values()
        if isinstance(atom, VonNeumann) and all(map(is_free, (atom.A, atom.B)))
    )
    count = sum(np.count_nonzero(atom.weights(tasks)) for atom in joint)
    return int(count) * _QUADRATURE_CONES * _triangle(2 * tasks.n_features**2) ** 2


def metric_width(program: Program) -> int:
    """How many unknowns a distance depends on, at most."""
    metric = program.metric
    if not isinstance(metric, LocalMetric):
        return program.fixed_point.affine.width(program.tasks)
    # The two directions of a pair may be measured with different matrices.
    local = (
        2 * int(np.count_nonzero(part.weights, axis=1).max()) * cast(Affine, part.variable).width(program.tasks)
        for part in metric.parts
    )
    return metric.base.width(program.tasks) + sum(local)


def _counts(atom: MetricLoss, tasks: Tasks, index: int, selection: Selection | None, least: int) -> tuple[int, int]:
    """A task's comparisons, and the distinct pairs of rows in them, each of which is one dense row."""
    rows = len(tasks.members[index].rows)
    count = atom.comparison_count(index) if selection is None else max(len(selection.triples), least)
    pairs = min(2 * count, _triangle(rows))
    if isinstance(atom, ComparisonSum) and isinstance(listed := atom.sets[index], ListedComparisons):
        # Triplets of near neighbours share most of their pairs.
        i = listed.triples[:, :1]
        others = listed.triples[:, 1:]
        pairs = min(pairs, len(np.unique((np.minimum(i, others) * rows + np.maximum(i, others))[i != others])))
    return count, pairs


def _triangle(order: int) -> int:
    return order * (order + 1) // 2
