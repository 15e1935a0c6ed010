"""Constraints as terms that are zero where they hold. Given a multiplier, each has an affine function below it."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import cast

import numpy as np

from mtml_convex.formulations.constraint import Constraint
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.base import Cone, Expression, Metric, Variable
from mtml_convex.formulations.metrics.expressions import Affine, Order
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import (
    as_stack,
    compose,
    diagonal_scale,
    is_nearly_psd,
    project_in_units,
    project_psd,
    symmetrise,
)
from mtml_convex.formulations.numerics.rounding import is_psd, surely_psd
from mtml_convex.formulations.numerics.slopes import Slopes
from mtml_convex.formulations.term import Limit, Term
from mtml_convex.formulations.terms.offers import Conjugate, LinearMap, Minorant, Proximal


@dataclass(frozen=True, eq=False)
class Indicator(Term):
    """Feasibility is judged apart, so its value is 0. Any multiple of a minorant is one too."""

    constraint: Constraint
    floor = 0.0

    def value(self, point: Point) -> float:
        return 0.0

    @abstractmethod
    def affine_minorant(self, point: Point, multiplier: object, fixed: Point) -> Minorant: ...

    @abstractmethod
    def plain_multipliers(self, tasks: Tasks) -> list[Floats]: ...

    def safe_minorant(self, point: Point) -> Minorant:
        """A constraint that bounds the variables from above keeps their slopes in check. Any other is left out."""
        for multiplier in self.plain_multipliers(point.tasks):
            found = self.affine_minorant(point, multiplier, point)
            slopes = [(v, found.slopes[v.name]) for v in self.depends_on(point.metric) if v.name in found.slopes]
            if all(is_nearly_psd(slope) if v.is_matrix else slope.min() >= 0 for v, slope in slopes):
                return found
        return Minorant()

    def latex(self) -> str:
        return rf"\iota({self.constraint.latex()})"


@dataclass(frozen=True, eq=False)
class _LinearLimit(Indicator):
    """Its multiplier μ adds μ · excess."""

    constraint: Limit

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(variable for term in self.constraint.terms for variable in term.variables)

    def depends_on(self, metric: Metric) -> tuple[Variable, ...]:
        return tuple(variable for term in self.constraint.terms for variable in term.depends_on(metric))

    def affine_minorant(self, point: Point, multiplier: object, fixed: Point) -> Minorant:
        limit = self.constraint
        prices = limit.sign * checked_prices(limit, multiplier, point.tasks)
        origin = point.moved({name: np.zeros_like(value) for name, value in point.values.items()})
        lines = (term.affine_minorant(origin, None, fixed) for term in priced_terms(limit, prices))
        products = prices * limit.bounds(point.tasks)
        return sum(lines, Minorant(-float(products.sum()), size=float(np.abs(products).sum())))

    def plain_multipliers(self, tasks: Tasks) -> list[Floats]:
        ones = np.ones(len(self.constraint.bounds(tasks)))
        return [ones, -ones]


@dataclass(frozen=True, eq=False)
class _InOrder(Indicator):
    """Its multiplier is a PSD matrix Z, which adds −⟨Z, slack⟩."""

    constraint: Order

    @property
    def slack(self) -> Affine:
        return self.constraint.slack

    @property
    def arguments(self) -> tuple[Expression, ...]:
        return (self.slack,)

    def proximal_map(self, fixed: Point) -> Proximal:
        return _Projection(self.slack)

    def affine_minorant(self, point: Point, multiplier: object, fixed: Point) -> Minorant:
        return Minorant.linear(self.slack, -self._checked(multiplier, point.tasks), point.tasks)

    def plain_multipliers(self, tasks: Tasks) -> list[Floats]:
        return [0 * self.slack.at_zero(tasks) + np.eye(tasks.n_features)]

    def conjugate_map(self, fixed: Point) -> Conjugate | None:
        """A symmetric variable's slope has to vanish, so Z is changed by whatever is left of that."""
        tasks, multiples = fixed.tasks, self.slack.coefficients(fixed.values) or {}
        pivot = next((v for v, multiple in multiples.items() if multiple and v.cone is Cone.FREE), None)
        if pivot is None:
            return None

        def minimum(slopes: Slopes, point: Point, multiplier: object) -> Minorant | float:
            Z = slopes[pivot.name] / multiples[pivot]
            if self.slack.per_task and not pivot.per_task:
                given = self._checked(multiplier, tasks)
                Z = given + (Z - given.sum(axis=0)) / len(given)
            return Minorant.linear(self.slack, -Z, tasks) if is_psd(symmetrise(Z)) else -np.inf

        return Conjugate((pivot,), minimum, hands_on=tuple(v for v in multiples if v != pivot), is_limited=True)

    def _checked(self, multiplier: object, tasks: Tasks) -> Floats:
        zeros = np.zeros_like(self.slack.at_zero(tasks))
        given = zeros if multiplier is None else checks.finite_array(self._multiplier_name, multiplier, zeros.shape)
        return surely_psd(project_in_units(project_psd, given))


def terms_of(constraint: Constraint) -> tuple[Term, ...]:
    """A limit's terms, or an order as a term."""
    return constraint.terms if isinstance(constraint, Limit) else (indicator(constraint),)


def indicator(constraint: Constraint) -> Term:
    """An order, or a limit on linear terms."""
    kind = _LinearLimit if isinstance(constraint, Limit) else _InOrder
    return kind(constraint).named(constraint.name)  # type: ignore[arg-type]


def checked_prices(limit: Limit, multiplier: object, tasks: Tasks) -> Floats:
    """A limit's multiplier as one number for each bound, with none negative unless it is an equality."""
    count = len(limit.bounds(tasks))
    given = np.zeros(count) if multiplier is None else np.ravel(checks.finite_array(limit.name, multiplier))
    prices = checks.finite_array(f"multipliers[{limit.name!r}]", given, (count,))
    return prices if limit.sense == "==" else np.maximum(prices, 0.0)


def priced_terms(limit: Limit, prices: Floats) -> list[Term]:
    return [term.priced(prices) for term in limit.terms]


def as_multiplier(limit: Limit, prices: Floats) -> Floats | float:
    """One number, unless the limit is one for each task or pair."""
    first = limit.terms[0]
    return prices if not limit.is_total and (first.per_task or first.offers("bounds_from")) else float(prices[0])


def violations(constraint: Constraint, point: Point) -> Floats:
    """How far each part of a constraint is missed, relative to the size of its two sides. It is 0 where it is met."""
    if isinstance(constraint, Limit):
        excess, bounds = constraint.excess(point), constraint.bounds(point.tasks)
        excess = np.abs(excess) if constraint.sense == "==" else np.maximum(excess, 0.0)
        return np.nan_to_num(excess / np.where(bounds != 0, np.abs(bounds), 1.0), nan=np.inf, posinf=np.inf)
    slack = cast(Order, constraint).slack
    sizes = sum(np.abs(np.diagonal(point[part], axis1=-2, axis2=-1)) for part in slack.summands)
    units = diagonal_scale(np.asarray(sizes)[..., None] * np.eye(point.tasks.n_features))
    return np.maximum(-np.linalg.eigvalsh(as_stack(point[slack] / units))[:, 0], 0.0)


class _Projection(Proximal):
    multiplier_sign = -1.0
    is_constraint = True

    def __init__(self, slack: Affine) -> None:
        super().__init__(slack, np.ones(1))
        self.couples_tasks = False

    def values(self, at: Floats) -> Floats:
        return np.zeros(1)

    def linearised(self, value: Floats, step: float) -> tuple[Floats, LinearMap]:
        values, vectors = np.linalg.eigh(value)
        # Few eigenvalues are negative, so the projection and its derivative are made from those alone.
        count = int((values < 0).sum(axis=-1).max())
        below, low = np.minimum(values[..., :count], 0.0), vectors[..., :count]

        @cache
        def lost() -> Floats:  # most callers want only the projection
            sizes = np.abs(values) + 1e-300
            shares = -(np.minimum(values, 0.0)[..., :, None] + below[..., None, :])
            shares /= sizes[..., :, None] + sizes[..., None, :count]
            shares[..., :count, :] /= 2  # that corner is met twice
            return shares

        def derivative(direction: Floats) -> Floats:
            half = vectors @ (lost() * (vectors.mT @ (direction @ low))) @ low.mT
            return direction - half - half.mT

        return value - compose(below, low), derivative
