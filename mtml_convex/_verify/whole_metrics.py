"""Finds the variables behind each task's whole metric: shared and own parts, basis weights or factors."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from mtml_convex._verify import feasibility
from mtml_convex._verify.budget import Budget
from mtml_convex._verify.candidate import Candidate
from mtml_convex._verify.split import Split, mismatch, nearest
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.metrics.factored import Chained, Factored
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import BasisMetric
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.linalg import square_root, symmetrise
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.indicators import terms_of, violations


def read_metrics(tasks: Tasks, metrics: Any) -> Floats:
    d = tasks.n_features
    return np.array([checks.finite_array(label, m, (d, d)) for label, m in _by_task("metrics", tasks, metrics)])


def read_factors(tasks: Tasks, factors: Any) -> Floats:
    """LᵀL for each task's L, which may have any number of rows."""
    given = [
        checks.finite_array(label, L, (None, tasks.n_features)) for label, L in _by_task("factors", tasks, factors)
    ]
    return np.array([L.T @ L for L in given])


def _by_task(name: str, tasks: Tasks, given: Any) -> list[tuple[str, Any]]:
    if isinstance(given, Mapping):
        if set(given) != set(tasks.names):
            raise ValueError(f"{name} must name the tasks {checks.listing(tasks.names)}; got {checks.listing(given)}.")
        given = [given[task] for task in tasks.names]
    elif not isinstance(given, list | tuple) and np.ndim(given) == 0:
        raise TypeError(f"{name} must map task names to matrices, or list one for each task; got {given!r}.")
    elif getattr(given, "ndim", None) == 2 or (len(given) and np.ndim(given[0]) == 1):
        given = [given] * len(tasks)
    if len(given) != len(tasks):
        raise ValueError(f"{name} must be one matrix, or one for each of {len(tasks)} tasks; got {len(given)}.")
    return [(f"{name}[{task!r}]", one) for task, one in zip(tasks.names, given, strict=True)]


def from_metrics(problem: Problem, whole: Floats, budget: Budget) -> Candidate:
    """The cheapest point of the problem that has these metrics."""
    metric, units = problem.metric, feasibility.matrix_units(problem.tasks, whole)
    parts = _free_parts(problem)
    if isinstance(metric, Affine):
        values = _affine_values(problem, parts, whole, units)
    else:
        values = _factors(problem, whole, units)
    distances = mismatch(problem, values, whole, units)
    candidate = Candidate(violations=feasibility.labelled("metrics", distances, problem.tasks))
    if candidate.violated:
        candidate.notes.append(f"No feasible {checks.listing(values or problem.fixed)} gives these metrics.")
    elif _is_ambiguous(parts) and set(problem.free) > {*values, *problem.auxiliary}:
        candidate.below = np.inf  # other variables are open too, so this split says nothing against the metrics
    elif _is_ambiguous(parts):
        split = Split(problem, values, units, parts[-1], budget)
        split.search()
        if split.objective == np.inf and _depends_on_split(problem, split.values):
            candidate.notes.append(
                f"No {checks.listing(values)} were found that give these metrics within the constraints."
            )
            return candidate
        values, candidate.above, candidate.below = split.values, split.drift, max(split.objective - split.bound, 0.0)
        candidate.notes.append(f"The metrics are expressed by the {checks.listing(values)} that cost least.")
    candidate.complete(problem, values, budget)
    return candidate


def _depends_on_split(problem: Problem, values: Values) -> bool:
    """Whether every constraint that is missed might be met by another split of the same metrics."""
    point, metric = problem.point(values), cast(Affine, problem.metric)
    own = metric.coefficients(problem.fixed)

    def sees_only_metric(term: Term) -> bool:
        signed = (
            c for a in term.arguments if isinstance(a, Affine) and a.variables for c in [a.coefficients(problem.fixed)]
        )
        return all(c is not None and own is not None and own in (c, {v: -m for v, m in c.items()}) for c in signed)

    missed = [one for one in problem.open_constraints.values() if violations(one, point).max() > feasibility.ROUNDING]
    return bool(missed) and not any(all(map(sees_only_metric, terms_of(one))) for one in missed)


def _free_parts(problem: Problem) -> list[Affine]:
    """The metric's summands that hold a free variable, ending with the one that has most freedom."""
    summands = problem.metric.summands if isinstance(problem.metric, Affine) else ()
    parts = [part for part in summands if any(variable.name in problem.free for variable in part.variables)]
    return sorted(
        parts,
        key=lambda part: (
            part.per_task,
            part.variables[0].is_matrix and bool(part.variables[0].present(problem.tasks).all()),
            not part.is_psd,
        ),
    )


def _affine_values(problem: Problem, parts: list[Affine], whole: Floats, units: Floats) -> Values:
    """Zero for every part but the last, which takes up the rest as nearly as it can."""
    tasks = problem.tasks
    zeros = {variable.name: np.zeros(variable.shape(tasks)) for part in parts for variable in part.variables}
    rest = whole - Point(tasks, problem.metric, problem.fixed | zeros).metrics
    return zeros | nearest(parts[-1], rest, units, tasks) if parts else {}


def _factors(problem: Problem, whole: Floats, units: Floats) -> Values:
    """The factors of the problem's rank that come nearest."""
    metric = problem.metric
    if isinstance(metric, Factored) and not problem.fixed:
        if not metric.L.per_task:
            whole, units = whole.mean(axis=0), units.max(axis=0)
        return {metric.L.name: _leading_factor(whole, units, metric.L.dimensions[0])}
    if isinstance(metric, Chained) and not problem.fixed and metric.R.per_task and not metric.L.per_task:
        common = units.max(axis=0)
        scale = np.sqrt(np.diag(common))
        axes = np.linalg.eigh(symmetrise(whole).sum(axis=0) / common)[1][:, -metric.L.dimensions[0] :]
        return {metric.L.name: axes.T * scale, metric.R.name: square_root(axes.T @ (whole / common) @ axes)}
    raise UnsupportedError(
        f"Whole metrics do not determine the variables of this problem. Pass {checks.listing(problem.free)} by name"
        + (", or check the metrics against problem.relaxation()." if metric.has_matrix else ".")
    )


def _leading_factor(matrices: Floats, units: Floats, rank: int) -> Floats:
    values, vectors = np.linalg.eigh(symmetrise(matrices) / units)
    scale = np.sqrt(np.diagonal(units, axis1=-2, axis2=-1))
    return (scale[..., None] * vectors * np.sqrt(np.maximum(values, 0.0))[..., None, :]).mT[..., -rank:, :]


def _is_ambiguous(parts: list[Affine]) -> bool:
    """Whether different values of the variables can give the same metrics."""
    if len(parts) == 1 and isinstance(core := parts[0].unscaled[1], BasisMetric):
        basis = core.basis
        return bool(np.linalg.matrix_rank(np.square(basis @ basis.T), hermitian=True) < len(basis))
    return len(parts) > 1
