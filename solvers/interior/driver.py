"""Runs the interior-point method where it should be the quicker one, and has its points certified.

The first-order solver turns to it at three moments: `attempt` comes before the augmented Lagrangian method, a
`Finisher` watches that method's iterates, and `take_over` comes after it has stalled.

A working set and the spans are guesses, so the objective and the bound are taken on the program itself, over all its
comparisons. Those that were misjudged join the next working set.
"""

from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from mtml_convex.formulations.atoms.comparisons import comparison_sums
from mtml_convex.formulations.atoms.minorant import Minorant
from mtml_convex.formulations.metrics.base import Cone
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints, Values
from mtml_convex.formulations.numerics.linalg import EPSILON, diagonal_scale, project_in_units
from mtml_convex.formulations.program import Program
from mtml_convex.solvers.certificate import Certificate
from mtml_convex.solvers.core.candidates import Candidates
from mtml_convex.solvers.core.monitor import Monitor
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.core.working_set import Partition
from mtml_convex.solvers.interior import cost
from mtml_convex.solvers.interior.atoms import UnsuitableError, has_ramps, read_atoms
from mtml_convex.solvers.interior.blocks import Start
from mtml_convex.solvers.interior.conic import ConicForm
from mtml_convex.solvers.interior.cost import Factoring
from mtml_convex.solvers.interior.losses import ListedLoss, ReducedLoss
from mtml_convex.solvers.interior.maps import MetricMap
from mtml_convex.solvers.interior.method import InteriorPoint
from mtml_convex.solvers.interior.newton import ArrowSystem, NewtonSystem, WoodburySystem
from mtml_convex.solvers.interior.prediction import Prediction, Predictor, of_cones_and_constraints
from mtml_convex.solvers.interior.screening import Screening
from mtml_convex.solvers.interior.starts import even_point

_MOST_STEPS = 100
_MOST_WORKING_SETS = 4
_MOST_UNPROVEN = 4  # from a prediction: each counts as an iteration, which the other method could use
_STEPS_BETWEEN_CERTIFICATES = 12
_NEAR = 1.0  # the method's gap, in tolerances, from which every step is certified
_SETTLED = 1e-3  # that from which the constraints' multipliers are accurate
_FUTILE = 1e-3  # and that from which no further step can help
_INACTIVE = -0.05  # the residual below which a multiplier is only the barrier's
_FIRST_GAP = 15.0  # of a cold start, against its objective
_MOST_BARRIER_WEIGHT = 10.0
_FINISHING_ERROR = 2e-3  # of the objective, from which an iterate predicts which comparisons matter
_ERROR_PER_CHANGE = 0.3  # of an iterate, against how far its iteration moved it


def attempt(
    monitor: Monitor[Program], candidates: Candidates, certificate: Certificate, predictor: Predictor | None
) -> None:
    """Solve if that should pay. The monitor's status stays None if the augmented Lagrangian method has to go on."""
    has_start = monitor.options.start is not None
    prediction = predictor.predict(monitor.problem) if predictor and has_start else None
    _solve_if_cheaper(monitor, candidates, certificate, prediction, cost.difficulty(monitor.problem))


def take_over(monitor: Monitor[Program], candidates: Candidates, certificate: Certificate) -> None:
    """Solve if that is affordable, once the augmented Lagrangian method has stalled on a program that seemed easy."""
    if cost.difficulty(monitor.problem) == 1:
        _solve_if_cheaper(monitor, candidates, certificate, None, cost.STALLED)


class Finisher:
    """Follows the iterates of the augmented Lagrangian method, whose last digits come slowly.

    From the first that is near the optimum it takes interior-point steps, if those should be the quicker.
    """

    def __init__(self, monitor: Monitor[Program], candidates: Candidates, certificate: Certificate) -> None:
        self._monitor = monitor
        self._candidates = candidates
        self._certificate = certificate
        self._last: Values | None = None
        # Without a ridge its multipliers lie too near the dual cone's boundary to be certified.
        self._is_done = certificate.has_restricted_domain

    def ends_solve(self, values: Values, multipliers: Multipliers, error: float) -> bool:
        """Take an iterate whose objective is about `error` from the optimum, and say whether the solve has ended."""
        monitor = self._monitor
        last = self._last
        self._last = values
        if last is None or self._is_done or not error < _FINISHING_ERROR * abs(monitor.objective):
            return False
        self._is_done = True
        if not cost.could_finish(monitor.problem, monitor.options.digits):
            return False
        still_wrong = {name: _ERROR_PER_CHANGE * (value - last[name]) for name, value in values.items()}
        prediction = Prediction(values, of_cones_and_constraints(monitor.problem, multipliers), still_wrong)
        _solve_if_cheaper(monitor, self._candidates, self._certificate, prediction, cost.AFTER_FIRST_DIGITS)
        return monitor.status is not None


def _solve_if_cheaper(
    monitor: Monitor[Program],
    candidates: Candidates,
    certificate: Certificate,
    prediction: Prediction | None,
    difficulty: float,
) -> None:
    """Solve from the prediction, or else from cold, if that costs less than the augmented Lagrangian method would.

    `difficulty` is that method's expected work, as a multiple of its usual work. A cold start pays only above 1.
    """
    program = monitor.problem
    options = monitor.options
    losses = comparison_sums(program.varying_terms).values()
    if (prediction is None and difficulty == 1) or not losses or not all(map(has_ramps, losses)):
        return
    counts = np.sum([[comparisons.count for comparisons in atom.sets] for atom in losses], axis=0)
    budget = difficulty * cost.first_order_work(program, int(counts.sum()), options.digits)
    budget -= cost.listing_work(int(counts.sum()))
    if not 0 < counts.sum() <= cost.MOST_COMPARISONS or cost.least_step_work(program) > budget / cost.WARM_STEPS:
        return
    # Rounding can end the steps, at a tolerance that is too fine.
    with suppress(UnsuitableError, np.linalg.LinAlgError), np.errstate(all="ignore"):
        solve = _Solve(monitor, candidates, certificate)
        if prediction is not None and solve.step_work(0 * counts) <= budget / cost.WARM_STEPS:
            solve.from_prediction(prediction, budget / cost.WARM_STEPS)
        if monitor.status is None and difficulty > 1 and solve.step_work(counts) <= budget / cost.COLD_STEPS:
            solve.from_cold()


class _Solve:
    def __init__(self, monitor: Monitor[Program], candidates: Candidates, certificate: Certificate) -> None:
        self._monitor = monitor
        self._candidates = candidates
        self._certificate = certificate
        self._program = monitor.problem
        self._form = ConicForm(read_atoms(self._program, certificate.forms))
        self._equations = cost.cheapest_equations(self._form)

    def step_work(self, counts: Ints) -> float:
        """With so many comparisons of each task in the working set."""
        return cost.step_work(self._form, self._equations, counts)

    def from_cold(self) -> None:
        x = even_point(self._form, sum(float(loss.weights.sum()) for loss in self._losses))
        size = abs(self._offer(self._form.layout.unpack(x)))
        partitions = [loss.whole() for loss in self._losses]
        comparisons = sum(np.count_nonzero(partition.is_listed) for partition in partitions)
        if not comparisons or not 0 < size < np.inf or self._stops_at_start():
            return
        barrier_weight = float(np.clip(comparisons / len(x), 1.0, _MOST_BARRIER_WEIGHT))
        mu = _FIRST_GAP * size / (comparisons + len(x))
        self._iterate(partitions, Start(x, mu, None, self._form.curvatures), barrier_weight)

    def from_prediction(self, prediction: Prediction, most_work: float) -> None:
        form = self._form
        monitor = self._monitor
        screening = Screening(self._losses, self._program.fixed_point, prediction, form.layout.size)
        x = form.layout.pack(prediction.values)
        duals = form.duals(prediction.multipliers)
        for _ in range(_MOST_WORKING_SETS):
            counts = np.sum(list(map(ListedLoss.counts_by_task, self._losses, screening.partitions)), axis=0)
            if not counts.any() or self.step_work(counts) > most_work or self._stops_at_start():
                return
            mu = max(screening.mu, monitor.options.allowance(monitor.objective) / counts.sum())
            if not 0 < mu < np.inf:
                return
            misjudged = self._iterate(screening.partitions, Start(x, mu, duals, form.curvatures))
            if misjudged is None:
                return
            screening.widen(misjudged)

    @cached_property
    def _losses(self) -> list[ListedLoss]:
        return [ListedLoss(atom, self._program.fixed_point) for atom in self._form.atoms.losses.values()]

    @cached_property
    def _metric(self) -> MetricMap:
        return MetricMap(self._form.atoms.metric, self._form.layout, self._equations.factoring is not Factoring.DENSE)

    def _system(self) -> NewtonSystem:
        if self._equations.factoring is Factoring.WOODBURY:
            return WoodburySystem(self._metric, self._form.layout)
        return ArrowSystem(self._metric, self._equations.factoring is Factoring.COUPLED_ARROW)

    def _stops_at_start(self) -> bool:
        """Offer the warm start, so that the result is no worse than that, and record the first iterate."""
        monitor = self._monitor
        program = self._program
        start = self._monitor.options.start
        if monitor.history:
            return False
        monitor.offer_bound(self._certificate.floor, {})
        if start and start.keys() >= program.primary.keys():
            self._offer({name: one.project(start[name], program.tasks) for name, one in program.primary.items()})
        if monitor.values is None and (slater_point := self._candidates.feasibility.slater_point) is not None:
            self._offer(slater_point)
        return monitor.step()

    def _iterate(self, partitions: list[Partition], start: Start, barrier_weight: float = 1.0) -> list[Bools] | None:
        """Step until the solve ends or stalls; or else say which comparisons of each loss were misjudged."""
        monitor = self._monitor
        spans = self._form.layout.spans
        losses = [ReducedLoss(*parts, spans) for parts in zip(self._losses, partitions, strict=True)]
        method = InteriorPoint(self._form, self._metric, self._system(), losses, start, barrier_weight)
        unproven = 0  # steps that should have given a proof
        for steps in range(1, _MOST_STEPS + 1):
            try:
                method.step()
                has_stalled = steps == _MOST_STEPS
            except np.linalg.LinAlgError:
                has_stalled = True
            is_near = method.gap <= _NEAR * monitor.options.allowance(monitor.objective)
            if not (is_near or has_stalled or steps % _STEPS_BETWEEN_CERTIFICATES == 0 or monitor.seconds_left <= 0):
                continue
            values = self._certify(method, losses, is_near)
            allowance = monitor.options.allowance(monitor.objective)
            point = self._program.fixed_point.moved(values)
            needs_multipliers = bool(self._program.open_constraints)
            is_screened = start.duals is not None and (needs_multipliers or not monitor.proven)
            gaps = [loss.gaps(point) for loss in losses] if is_screened else []
            misjudged = sum(map(np.sum, gaps))
            # Comparisons that cost the gap nothing may still change a constraint's multiplier.
            accuracy = _SETTLED * allowance if needs_multipliers else allowance / 2
            has_settled = not needs_multipliers or max(method.gap, misjudged) <= accuracy
            if monitor.step(has_settled or has_stalled) or has_stalled:
                return None
            if misjudged > max(method.gap, accuracy):
                return [of_loss > 0 for of_loss in gaps]
            unproven += is_near and not monitor.proven
            if method.gap <= _FUTILE * allowance or (start.duals is not None and unproven >= _MOST_UNPROVEN):
                return None
        return None

    def _certify(self, method: InteriorPoint, losses: list[ReducedLoss], is_near: bool) -> Values:
        """Offer the iterate's bound and its point. The result is that point."""
        form = self._form
        monitor = self._monitor
        # Without a ridge, setting a small multiplier to zero could cost the bound.
        drops_inactive = is_near and not self._certificate.has_restricted_domain
        multipliers = form.multipliers(method.duals(drops_inactive))
        minorants: dict[str, Minorant] = {}
        for reduced, box, residuals in zip(losses, method.boxes, method.arguments, strict=False):
            alpha = reduced.alpha(box)
            if drops_inactive:
                alpha[reduced.chosen[residuals < _INACTIVE]] = 0.0
            name = reduced.loss.atom.name
            multipliers[name], minorants[name] = reduced.loss.dual_point(alpha)
        values = self._in_cones(method.point_in_cones(purify=is_near))
        if is_near or not self._certificate.has_restricted_domain:  # a dual point far from feasible is costly to repair
            monitor.offer_bound(self._certificate.bound(multipliers, values, minorants), multipliers)
        self._candidates.offer(values, multipliers, self._objective)
        if is_near and not monitor.proven and form.layout.subspaces:  # dropping small eigenvalues may cost too much
            self._candidates.offer(self._in_cones(method.point_in_cones(purify=False)), multipliers, self._objective)
        return values

    def _in_cones(self, x: Floats) -> Values:
        """The variables, with matrices that are PSD in the units of each feature.

        An eigenvalue that is negative only by the rounding of the largest would lower the loss in a large feature.
        """
        tasks = self._program.tasks
        values = self._form.layout.unpack(x)
        for name, variable in self._program.primary.items():
            if variable.cone is Cone.SEMIDEFINITE:
                matrices = values[name]
                if np.linalg.eigvalsh(matrices / diagonal_scale(matrices)).min() < -EPSILON * matrices.shape[-1]:
                    values[name] = project_in_units(partial(variable.project, tasks=tasks), matrices)
        return values

    def _offer(self, values: Values) -> float:
        return self._candidates.offer(values, None, self._objective)

    def _objective(self, values: Values) -> float:
        point = self._program.fixed_point.moved(values)
        others = (atom for name, atom in self._program.terms.items() if name not in self._form.atoms.losses)
        return sum(atom.weighted_value(point) for atom in others) + sum(loss.value(point) for loss in self._losses)
