"""Assembles minorants and closers into a lower bound."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import PSD, Free, Variable
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.linalg import symmetrise
from mtml_convex.formulations.problem import Problem
from mtml_convex.solvers.certificate.closers import Closer, Unregularised, closer, cone_multiplier
from mtml_convex.solvers.certificate.losses import LossMinorant, is_loss, loss_minorant, safe_minorant
from mtml_convex.solvers.certificate.minorants import ROUNDING, Minorant, minorant, through_prox
from mtml_convex.solvers.certificate.quadratic import QuadraticCloser
from mtml_convex.solvers.core.gradients import is_smooth
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.core.proximal import Proximal, proximal
from mtml_convex.solvers.core.quadratic_form import QuadraticForm
from mtml_convex.solvers.core.structure import neutral_values, primary_variables, varying_terms


def lower_bound(problem: Problem, multipliers: Multipliers | None, values: Values | None = None) -> float | None:
    """A number that the optimum is proven not to fall below, or None if there is none.

    Any multipliers give a true bound, and optimal ones a tight one. Terms without a multiplier are
    linearised at `values`.
    """
    return Certificate(problem).bound(multipliers or {}, values) if problem.convex else None


@dataclass(frozen=True, eq=False)
class _Plan:
    """The closers, and the names of the terms that they keep whole."""

    closers: list[Closer]
    whole: set[str]


class Certificate:
    """The lower bounds of one convex problem."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._primary, self._terms = primary_variables(problem), varying_terms(problem)
        self.form = QuadraticForm(problem, self._terms)
        self._neutral = problem.point(neutral_values(problem))
        settled = [term for name, term in problem.terms.items() if name not in self._terms]
        self._settled = sum(term.weighted_value(self._neutral) for term in settled)
        floors = [term.floor * term.weights(problem.tasks).sum() for term in self._terms.values()]
        #: The bound that needs no multipliers. It is exact if no term varies.
        self.floor = self._settled + sum(floors)
        # A loss with a variable of its own needs a minorant in that variable too.
        self._losses = {
            name: term
            for name, term in self._terms.items()
            if is_loss(term) and not any(isinstance(v, Free) and v.name in self._primary for v in term.variables)
        }
        self._others = {n: t for n, t in self._terms.items() if n not in self._losses and n not in self.form.terms}
        first, second = self._plan(prefer_quadratic=True), self._plan(prefer_quadratic=False)
        self._plans = [first] if first.whole == second.whole or self._is_sharpened(second) else [first, second]

    @property
    def obstacles(self) -> list[str]:
        """In words, the terms that keep the bound from being tight."""
        kept = set().union(*(plan.whole for plan in self._plans))
        return [
            f"the term {name!r} has no gradient, prox or conjugate"
            for name, term in self._others.items()
            if name not in kept
            and minorant.dispatch(type(term)) is minorant.dispatch(object)
            and not (is_smooth(term) or proximal(term, self.problem))
        ]

    def bound(
        self, multipliers: Multipliers, values: Values | None = None, known: Mapping[str, LossMinorant] | None = None
    ) -> float | None:
        """As `lower_bound`. `known` holds minorants that a solver has already summed, by the loss's name."""
        self._check_names(multipliers)
        point, known = self._point(values), known or {}
        parts = [known.get(n) or loss_minorant(term, point, multipliers.get(n)) for n, term in self._losses.items()]
        losses = sum(parts[1:], parts[0]) if parts else None
        with np.errstate(over="ignore", invalid="ignore"):
            bounds = [self._settled + self._follow(plan, losses, point, multipliers) for plan in self._plans]
        return max((float(bound) for bound in [self.floor, *bounds] if np.isfinite(bound)), default=None)

    def _follow(self, plan: _Plan, losses: LossMinorant | None, point: Point, multipliers: Multipliers) -> float:
        value, gradient = self.form.evaluate(self.form.stack(point.values))
        parts = [Minorant.tangent(value, self.form.unstack(gradient), point.values)]
        for name, term in self._others.items():
            if name not in plan.whole and name not in self._ridged:
                parts.append(minorant(term, self.problem, point, multipliers.get(name)))
        rest = sum(parts, Minorant(0.0, {name: np.zeros_like(point.values[name]) for name in self._primary}))
        for name in sorted(self._ridged.keys() - plan.whole):
            rest += self._best_subgradient(name, rest + self._in_variables(losses), point, multipliers)
        total = rest + self._in_variables(self._within_reach(plan, losses, rest, multipliers))
        slopes, summands = dict(total.slopes), [total.constant]
        if not np.isfinite(total.constant) or not all(np.isfinite(slope).all() for slope in slopes.values()):
            return -np.inf
        for step in plan.closers:
            # A slope that was handed on is not one that `reach` has vouched for.
            handed = any(variable in earlier.hands_on for earlier in plan.closers for variable in step.variables)
            if handed and step.is_limited and not np.all(step.reach(slopes, slopes, multipliers) == 1):
                return -np.inf
            summands.append(step.minimum(slopes, point, multipliers))
            if not np.isfinite(summands[-1]):
                return -np.inf
        summands += [float(np.vdot(s, point.values[n])) for n, s in slopes.items() if n not in self._primary]
        # Tangents taken far from the optimum cancel each other, so their rounding is taken off the bound.
        return sum(summands) - ROUNDING * (total.size + sum(map(abs, summands)))

    def _within_reach(
        self, plan: _Plan, losses: LossMinorant | None, rest: Minorant, multipliers: Multipliers
    ) -> LossMinorant | None:
        """The losses' minorant, drawn towards the safe one until every closer's minimum is finite."""
        limited = [step for step in plan.closers if step.is_limited]
        if not limited:
            return losses
        safe, given = (rest + self._in_variables(self._safe)).slopes, losses
        no_bound = LossMinorant(np.full(len(self.problem.tasks), -np.inf), 0 * self._safe.slopes)
        # Shares that differ by task can upset a limit that spans tasks; one share for all upsets none.
        for uniform in (False, True):
            wanted = (rest + self._in_variables(losses)).slopes
            reaches = [np.atleast_1d(step.reach(safe, wanted, multipliers)) for step in limited]
            shares = np.min(np.broadcast_arrays(np.ones(len(self.problem.tasks)), *reaches), axis=0)
            if (shares == 1).all():
                break
            if losses is None or np.isnan(shares).any():
                return no_bound
            shares = np.full_like(shares, shares.min()) if uniform else shares * (1 - 1e-12)
            losses = self._safe.towards(losses, shares)
            if np.ptp(shares) == 0:
                break
        if losses is given:
            return losses
        # Another term's slope can make the safe end the bad one, and then drawing back breaks a limit that held.
        reached = (rest + self._in_variables(losses)).slopes
        return losses if all(step.admits(safe) or step.admits(reached) for step in limited) else no_bound

    def _best_subgradient(self, name: str, rest: Minorant, point: Point, multipliers: Multipliers) -> Minorant:
        """Beside a plain ridge, one prox gives the best multiplier that a term can have."""
        shrinker, ridge = self._ridged[name]
        variable = shrinker.variable
        slope = rest.slopes[variable.name] - cone_multiplier(self.problem, variable, multipliers)
        return through_prox(shrinker, point[variable] - slope / (2 * ridge), 1 / (2 * ridge))

    def _in_variables(self, losses: LossMinorant | None) -> Minorant:
        if losses is None:
            return Minorant(0.0, {})
        offset = np.vdot(losses.slopes, self._metric_offset) if self._metric_offset.any() else 0.0
        return Minorant(float(losses.constants.sum() + offset), self._neutral.pull_back(losses.slopes))

    def _plan(self, prefer_quadratic: bool) -> _Plan:
        matrices = [variable for variable in self._primary.values() if isinstance(variable, PSD)]
        quadratic = QuadraticCloser(self.form, matrices)
        closed: set[Variable] = {variable for variable in matrices if prefer_quadratic and quadratic.holds(variable)}
        held, closers, whole = set(closed), [], set()
        offered = {name: found for name, term in self._others.items() if (found := closer(term, self.problem))}
        for name, found in sorted(offered.items(), key=lambda item: item[1].order):
            spent = closed - held
            if closed.isdisjoint(found.variables) and spent.isdisjoint(found.hands_on):
                closers.append(found)
                whole.add(name)
                closed.update(found.variables)
        left = [variable for variable in self._primary.values() if variable in held or variable not in closed]
        closers += [Unregularised(self.problem, variable) for variable in left if not isinstance(variable, PSD)]
        matrices_left = [variable for variable in left if isinstance(variable, PSD)]
        if matrices_left:
            closers.append(quadratic if matrices_left == matrices else QuadraticCloser(self.form, matrices_left))
        return _Plan(closers, whole)

    def _is_sharpened(self, plan: _Plan) -> bool:
        """Whether `_best_subgradient` already does as well as this plan can."""
        return plan.whole <= self._ridged.keys()

    @cached_property
    def _ridged(self) -> dict[str, tuple[Proximal, float]]:
        """The terms with a prox whose variable has one and the same ridge on every matrix, and no other coupling."""
        found = {}
        for name, term in self._others.items():
            shrinker = proximal(term, self.problem)
            if shrinker is not None and (slots := self.form.slots.get(shrinker.variable.name)) is not None:
                ridge = self.form.K[slots.start, slots.start]
                if ridge > 0 and np.array_equal(self.form.K[slots], ridge * np.eye(self.form.size)[slots]):
                    found[name] = (shrinker, float(ridge))
        alone = len({shrinker.variable for shrinker, _ in found.values()}) == len(found)
        return found if alone else {}

    @cached_property
    def _safe(self) -> LossMinorant:
        tasks = self.problem.tasks
        none = LossMinorant(np.zeros(len(tasks)), np.zeros((len(tasks), tasks.n_features, tasks.n_features)))
        return sum((safe_minorant(term, self._neutral) for term in self._losses.values()), none)

    @cached_property
    def _metric_offset(self) -> Floats:
        zeros = {name: np.zeros_like(value) for name, value in self._neutral.values.items()}
        return Point(self.problem.tasks, self.problem.metric, zeros).metrics

    def _point(self, values: Values | None) -> Point:
        given = self.problem.check_values({n: v for n, v in (values or {}).items() if n in self._primary})
        for name, value in given.items():
            variable = self._primary[name]
            if isinstance(variable, PSD):
                given[name] = variable.project(value, self.problem.tasks) if variable.by_view else symmetrise(value)
        # Auxiliary variables are at their best for the neutral point only, and no minorant reads them.
        return Point(self.problem.tasks, self.problem.metric, {**self._neutral.values, **given})

    def _check_names(self, multipliers: Multipliers) -> None:
        names = [*self.problem.terms, *self.problem.variables]
        unknown = [name for name in multipliers if name not in names]
        if unknown:
            raise ValueError(
                f"multipliers must be keyed by the terms and variables {checks.listing(names, len(names))}; "
                f"got {checks.listing(unknown)}."
            )
