"""Estimates of what each method would cost, in the time of one operation of a matrix product.

They read only the program's sizes and its pattern of couplings, and choose how Newton's equations are solved.
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from mtml_convex.formulations.atoms.comparisons import comparison_sums
from mtml_convex.formulations.data.comparison_sets import ListedComparisons
from mtml_convex.formulations.metrics.base import Cone
from mtml_convex.formulations.numerics.arrays import Ints
from mtml_convex.formulations.program import Program
from mtml_convex.solvers.interior.conic import ConicForm
from mtml_convex.solvers.interior.maps import Sparse

COLD_STEPS = 25
WARM_STEPS = 20  # these count double, since a warm start halves the first-order method's work too
MOST_COMPARISONS = 1_000_000  # all of which are listed
_MOST_NUMBERS = 1e8  # that the equations may hold

# One step of the interior-point method. Python's overhead comes once, and again for each task.
_STEP_OVERHEAD = 5e6
_TASK_OVERHEAD = 2e6
_PER_COMPARISON = 1500
_PER_SCATTERED_ENTRY = 100
_PER_LISTED = 1500  # for all the passes of a solve over a comparison outside the working set

# The augmented Lagrangian method takes so many passes over the data for each cube of the digits asked for.
_PASSES = 5
_PASS_OVERHEAD = 1e6
_PASS_PER_COMPARISON = 20
# It takes so many times more where the program is nearly a linear one, and where it has stalled.
_POLYHEDRAL = 20.0
STALLED = 30.0
AFTER_FIRST_DIGITS = 0.7  # the share of its work that is left once it has nearly three digits
_COMPARISONS_PER_UNKNOWN = 20  # with more, their corners smooth each other out
_LEAST_MASS = 4.0
_MOST_MASS = 100.0


class Factoring(Enum):
    ARROW = auto()
    COUPLED_ARROW = auto()
    DENSE = auto()
    WOODBURY = auto()


class Equations(NamedTuple):
    """The cheapest way to solve Newton's equations, what one factor costs, and how many numbers it holds."""

    factoring: Factoring
    work: float
    numbers: float


def difficulty(program: Program) -> float:
    """How many times more passes than usual the augmented Lagrangian method is expected to take.

    A comparison of great mass is nearly a hard constraint. An interior-point method hardly minds any of this.
    """
    sets = [one for atom in comparison_sums(program.varying_terms).values() for one in atom.sets]
    lists = [one for one in sets if isinstance(one, ListedComparisons)]
    mass = sum(float(one.masses.sum()) for one in lists) / max(sum(one.count for one in lists), 1)
    factor = min(mass, _MOST_MASS) if mass >= _LEAST_MASS else 1.0
    variables = program.primary.values()
    if all(variable.cone is Cone.NON_NEGATIVE for variable in variables):
        unknowns = sum(int(np.prod(variable.shape(program.tasks))) for variable in variables)
        if sum(one.count for one in sets) <= _COMPARISONS_PER_UNKNOWN * unknowns:
            return factor * _POLYHEDRAL
    return factor


def first_order_work(program: Program, comparisons: int, digits: float) -> float:
    """That of a whole solve of usual difficulty."""
    tasks = program.tasks
    rows = sum(len(task.rows) for task in tasks)
    vectors = sum(int(np.prod(v.shape(tasks))) for v in program.primary.values() if not v.is_matrix)
    one_pass = _PASS_OVERHEAD + _PASS_PER_COMPARISON * comparisons + 4 * (rows + vectors) * tasks.n_features**2
    return _PASSES * digits**3 * one_pass


def could_finish(program: Program, digits: float) -> bool:
    """Whether it is worth finding the exact cost of finishing a solve, if the rows have about their full rank."""
    tasks = program.tasks
    orders = np.minimum([len(task.rows) for task in tasks], tasks.n_features).astype(np.float64)
    factoring = float(np.sum((orders * (orders + 1) / 2) ** 3)) / 3
    return factoring * WARM_STEPS <= first_order_work(program, MOST_COMPARISONS, digits)


def listing_work(comparisons: int) -> float:
    return _PER_LISTED * comparisons


def least_step_work(program: Program) -> float:
    """At most `step_work`, from the sizes alone: the rank of a task's rows is not known yet."""
    return _STEP_OVERHEAD + _TASK_OVERHEAD * len(program.tasks)


def step_work(form: ConicForm, equations: Equations, counts: Ints) -> float:
    """That of one step with so many comparisons in each task. It is infinite if the memory would not do."""
    sizes = np.array([span.size for span in form.layout.spans], dtype=np.float64)
    if equations.numbers + counts @ sizes > _MOST_NUMBERS:
        return np.inf
    return least_step_work(form.atoms.program) + equations.work + float(counts @ (sizes**2 + _PER_COMPARISON))


def cheapest_equations(form: ConicForm) -> Equations:
    layout = form.layout
    metrics = np.array([span.size for span in layout.spans], dtype=np.float64)
    specific = np.array([place.stop - place.start for place in layout.of_tasks], dtype=np.float64)
    shared = float(layout.shared.stop)
    size = float(layout.size)
    patterns = [block.couplings for block in form.blocks]
    scattered = sum(float(np.square(np.bincount(pattern.rows), dtype=np.float64).sum()) for pattern in patterns)
    entries = np.arange(len(form.hessian.rows))
    patterns.append(Sparse.joined([(entries, form.hessian.rows, 1.0), (entries, form.hessian.columns, 1.0)], (0, 0)))
    neighbours = np.hstack([_neighbours(pattern) for pattern in patterns])
    first, second = layout.owners[neighbours]
    options = [
        Equations(Factoring.DENSE, size**3 / 3 + 2 * metrics.sum() * size**2, size**2 + 2 * metrics.sum() * size)
    ]
    reads_others = any(
        layout.owners[layout.places[summand.item].start] not in (-1, index)
        for index, summands in enumerate(form.atoms.metric.summands)
        for summand in summands
    )
    # In an arrow no two tasks are linked. The shared variables come first, so they are the lower of a pair.
    if not reads_others and ((first == second) | (first < 0)).all():
        is_coupled = bool((first != second).any())
        seen = shared if is_coupled else metrics * (shared > 0)
        by_task = specific**3 / 3 + specific * seen * (specific + seen) + 2 * metrics * shared * (metrics + shared)
        by_task += 2 * metrics * specific * (metrics + specific) * (specific != metrics)
        numbers = shared**2 + (specific * (2 * specific + 2 * seen) + 2 * metrics * (specific + shared)).sum()
        factoring = Factoring.COUPLED_ARROW if is_coupled else Factoring.ARROW
        options.append(Equations(factoring, float(by_task.sum()) + shared**3 / 3, float(numbers)))
    width = int(specific[0])
    # Woodbury's identity needs vectors alone, all per task, and tied only at the same place in each task.
    if not (reads_others or shared or layout.subspaces or (np.diff(neighbours % width, axis=0) != 0).any()):
        order = float(metrics.sum())
        work = order**3 / 3 + width * (order**2 + 2 * float(metrics @ metrics) + len(metrics) ** 3)
        options.append(Equations(Factoring.WOODBURY, work, order**2 + width * (2 * order + len(metrics) ** 2)))
    best = min(options, key=lambda option: option.work)
    return Equations(best.factoring, best.work + _PER_SCATTERED_ENTRY * scattered, best.numbers + 3 * scattered)


def _neighbours(pattern: Sparse) -> Ints:
    """The pairs of columns that follow each other in a row, the lower one first. They link all columns of the row."""
    order = np.lexsort((pattern.columns, pattern.rows))
    rows = pattern.rows[order]
    columns = pattern.columns[order]
    follows = rows[1:] == rows[:-1]
    return np.array([columns[:-1][follows], columns[1:][follows]])
