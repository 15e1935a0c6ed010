"""Closed-form minima of a term plus a linear function, over a variable's set."""

from abc import ABC, abstractmethod
from functools import singledispatch

import numpy as np

from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import PSD, NonNegative, Variable
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import diagonal_scale, project_psd, symmetrise
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.sparsity import GroupSparsity
from mtml_convex.formulations.terms.views import ViewWeighting, p_norm
from mtml_convex.solvers.core.gradients import Slopes
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.core.structure import as_stack, primary_variables

#: A matrix with a unit diagonal counts as PSD down to this eigenvalue, which is rounding.
_ROUNDING = 1e-13


class Closer(ABC):
    """Minimises over some variables. Closers run in ascending `order`."""

    order = 1
    #: Whether `minimum` is finite only for some slopes, so that `reach` has to be asked first.
    is_limited = False
    #: The variables whose slopes `minimum` changes.
    hands_on: tuple[Variable, ...] = ()

    def __init__(self, problem: Problem, *variables: Variable) -> None:
        self.problem, self.variables = problem, variables

    @abstractmethod
    def minimum(self, slopes: Slopes, point: Point, multipliers: Multipliers) -> float:
        """At most the least value of the weighted term + Σ ⟨slopes, variables⟩.

        It may replace the slopes of `hands_on`, which later closers deal with.
        """

    def reach(self, safe: Slopes, wanted: Slopes, multipliers: Multipliers) -> Floats | float:
        """How far, from 0 to 1, the slopes may go from `safe` towards `wanted`: for each task, or for all.

        NaN says that no share will do. A smaller share does too only if the closer `admits` the safe slopes.
        """
        return 1.0

    def admits(self, slopes: Slopes) -> bool:
        """Whether `minimum` holds for these slopes."""
        return bool(np.all(self.reach(slopes, slopes, {}) == 1))


@singledispatch
def closer(term: Term, problem: Problem) -> Closer | None:
    """The closer that keeps this term whole, if there is one."""
    primary = primary_variables(problem)
    free = [variable for variable in term.variables if variable.name in primary]
    usable = term.offers("conjugate") and not term.uses_metric and len(free) == 1
    usable = usable and not any(variable.name in problem.fixed for variable in term.auxiliary)
    return _Conjugate(term, problem, free[0]) if usable else None


def cone_multiplier(problem: Problem, variable: Variable, multipliers: Multipliers) -> Floats:
    """The multiplier given for a variable's cone, moved into that cone; zero if there is none."""
    shape, given = variable.shape(problem.tasks), multipliers.get(variable.name)
    if given is None or not isinstance(variable, PSD | NonNegative):
        return np.zeros(shape)
    given = checks.finite_array(f"multipliers[{variable.name!r}]", given, shape)
    scale = diagonal_scale(given) if isinstance(variable, PSD) else 1.0
    return variable.project(given / scale, problem.tasks) * scale


def psd_reach(safe: Floats, wanted: Floats) -> Floats:
    """For each pair of matrices in two stacks, the largest θ ≤ 1 with (1 − θ)·safe + θ·wanted PSD, or NaN."""
    scale, rounding = diagonal_scale(np.abs(safe) + np.abs(wanted)), _ROUNDING * np.eye(safe.shape[-1])
    safe, wanted = symmetrise(safe) / scale + rounding, symmetrise(wanted) / scale + rounding
    values, vectors = np.linalg.eigh(safe)
    whiten = vectors / np.sqrt(np.where(values > 0, values, 1.0))[:, None, :]
    least = np.linalg.eigvalsh(whiten.mT @ wanted @ whiten)[:, 0]
    # Whitening by a nearly singular matrix magnifies rounding, so the outcome is checked without it.
    shares = (1 / (1 - np.minimum(least, 0.0)))[:, None, None]
    holds = np.linalg.eigvalsh((1 - shares) * safe + shares * wanted)[:, 0] >= -_ROUNDING
    return np.where(holds, shares[:, 0, 0], np.where(values[:, 0] > 0, 0.0, np.nan))


class Unregularised(Closer):
    """A vector that no term holds in check: its slope must lie in the dual of its cone."""

    is_limited = True

    def minimum(self, slopes: Slopes, point: Point, multipliers: Multipliers) -> float:
        return 0.0

    def reach(self, safe: Slopes, wanted: Slopes, multipliers: Multipliers) -> float:
        (variable,) = self.variables
        start, end = safe[variable.name], wanted[variable.name]
        if not isinstance(variable, NonNegative):
            return np.nan if start.any() else float(not end.any())
        if (start < 0).any():
            return np.nan if (end < 0).any() else 1.0
        return float(np.min(start[end < 0] / (start - end)[end < 0], initial=1.0))


class _Conjugate(Closer):
    is_limited = True

    def __init__(self, term: Term, problem: Problem, variable: Variable) -> None:
        super().__init__(problem, variable)
        self._term, self._weight, self._name = term, float(term.weight), variable.name
        self._cone = np.zeros(())

    def minimum(self, slopes: Slopes, point: Point, multipliers: Multipliers) -> float:
        given = cone_multiplier(self.problem, self.variables[0], multipliers)
        return max(self._at(slopes[self._name] - cone) for cone in (given, self._cone))

    def reach(self, safe: Slopes, wanted: Slopes, multipliers: Multipliers) -> float:
        """The cone's multiplier moves along with the slope, from one that absorbs all it can of the safe slope."""
        (variable,) = self.variables
        given = cone_multiplier(self.problem, variable, multipliers)
        absorbed = cone_multiplier(self.problem, variable, safe)
        start, end = safe[self._name] - absorbed, wanted[self._name] - given
        low, high = (1.0, 1.0) if np.isfinite(self._at(end)) else (0.0, 1.0)
        while high - low > 1e-12:
            middle = (low + high) / 2
            low, high = (middle, high) if np.isfinite(self._at(start + middle * (end - start))) else (low, middle)
        share = low if low == 1 else max(low - 1e-12, 0.0)
        if share < 1:
            self._cone = absorbed + share * (given - absorbed)
        return share

    def admits(self, slopes: Slopes) -> bool:
        return True  # elsewhere the conjugate itself is infinite

    def _at(self, slope: Floats) -> float:
        return -self._weight * self._term.conjugate(-slope / self._weight)


@closer.register(GroupSparsity)
class _Groups(Closer):
    is_limited = True

    def __init__(self, term: GroupSparsity, problem: Problem) -> None:
        super().__init__(problem, term.W)
        self._name, self._weight = term.W.name, float(term.weight)

    def minimum(self, slopes: Slopes, point: Point, multipliers: Multipliers) -> float:
        return 0.0

    def reach(self, safe: Slopes, wanted: Slopes, multipliers: Multipliers) -> float:
        start, end = (
            np.linalg.norm(np.atleast_2d(np.minimum(slopes[self._name], 0.0)), axis=0).max() / self._weight
            for slopes in (safe, wanted)
        )
        return 1.0 if end <= 1 else np.nan if start > 1 else float((1 - start) / (end - start))


@closer.register(ViewWeighting)
class _Views(Closer):
    def __init__(self, term: ViewWeighting, problem: Problem) -> None:
        super().__init__(problem, term.M)
        self._term = term

    def minimum(self, slopes: Slopes, point: Point, multipliers: Multipliers) -> float:
        term, tasks = self._term, self.problem.tasks
        weights, slope = term.weights(tasks), as_stack(slopes[term.M.name])
        squares = [np.square(project_psd(-slope[:, v, v])).sum(axis=(1, 2)) for v in term.M.blocks(tasks)]
        gains = np.stack(squares, axis=1) / (2 * term.gammas(tasks) * weights**2)[:, None]
        if term.b.name in self.problem.fixed:
            b = point[term.b].reshape(gains.shape)
            return float(weights @ (term.eta / 2 * p_norm(b, term.p) ** 2 - (b * gains).sum(axis=1)))
        return -float(weights @ p_norm(gains, term.p / (term.p - 1)) ** 2) / (2 * term.eta)
