"""The augmented Lagrangian method (Hestenes 1969; Rockafellar 1976), stopped by a certified duality gap.

With multipliers y and penalty parameter σ, let L_σ(x, y) be the function of `lagrangian`. One outer iteration is

    x ← an approximate minimiser of L_σ(·, y)
    y ← the gradients of L_σ's envelopes at x, which is a proximal step in the dual
    upper bound ← the objective at a feasible point near x
    lower bound ← the dual function at a feasible dual point near y
    σ ← as `schedule` says

The first iterations minimise over low-rank factors where the program allows it, and the rest by Newton's method.
If no ridge makes the dual point strictly feasible, the last ones solve a perturbed program, in which one is.
Once an iterate is near the optimum, the interior-point method may finish from it.
"""

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.program import Program
from mtml_convex.solvers.certificate import Certificate
from mtml_convex.solvers.core.candidates import Candidates
from mtml_convex.solvers.core.monitor import Monitor
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.core.pace import seconds_to_decompose
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.blocks.constraints import ConstraintBlock
from mtml_convex.solvers.first_order.factored import FactoredDescent
from mtml_convex.solvers.first_order.lagrangian import Lagrangian
from mtml_convex.solvers.first_order.newton import Newton
from mtml_convex.solvers.first_order.schedule import Progress, Schedule
from mtml_convex.solvers.first_order.settling import Settling
from mtml_convex.solvers.first_order.start import choose_start
from mtml_convex.solvers.first_order.workers import Workers
from mtml_convex.solvers.interior.driver import Finisher
from mtml_convex.solvers.reductions.perturbation import Perturb


class OuterLoop:
    """One solve. Its points and bounds go to the monitor, which holds the outcome."""

    def __init__(self, monitor: Monitor, candidates: Candidates, certificate: Certificate, pool: Workers) -> None:
        self._finisher = None if pool.cluster else Finisher(monitor, candidates, certificate)
        self._monitor = monitor
        self._candidates = candidates
        self._certificate = certificate
        self._lagrangian = Lagrangian(monitor.problem, self._certificate.forms, pool)
        self._settling = Settling(monitor.problem)
        self._last_bound: tuple[float | None, Multipliers] = None, {}

    def run(self) -> None:
        """Iterate until the monitor has a status. If it is left with none, the method has stalled."""
        lagrangian = self._lagrangian
        monitor = self._monitor
        options = self._monitor.options
        monitor.offer_bound(self._certificate.floor, {})
        start, estimate = self._start()
        known = monitor.multipliers or options.start_multipliers  # interior-point steps may have come first
        schedule = self._first_schedule(is_cold=known is None)
        lagrangian.size = abs(estimate) if 0 < abs(estimate) < np.inf else 1.0
        started = monitor.seconds
        if not self._is_out_of_time():
            lagrangian.begin(start, known, schedule.penalty)
        self._offer_point(start)  # after `begin`, whose working sets give the objective without another search
        # A warm start's evaluation is the first, and may have waited for the compiler.
        work = (monitor.seconds - started) * (options.start is None) + _decomposition_seconds(monitor)
        monitor.reserve = (tuning.OPENING_WORK + tuning.CLOSING_WORK) * work
        if monitor.step():
            return
        monitor.reserve = tuning.CLOSING_WORK * work
        if schedule.starts_on_factors:
            self._factored_iterations(schedule)
            if monitor.status is not None:
                return
            if self._has_diverged:
                schedule = self._restart(monitor.problem, monitor.values or lagrangian.space.views(start))
            else:
                lagrangian.advance(schedule.penalty, schedule.rho)
        else:
            lagrangian.penalise_cones(schedule.rho)
        self._newton_iterations(schedule, may_perturb=self._certificate.has_restricted_domain)
        if monitor.status is None and monitor.values is not None and self._certificate.has_restricted_domain:
            self._perturbed_iterations(monitor.values)

    def declared_on_workers(self, values: Values) -> dict[str, float]:
        """By name, the declared terms that a cluster can evaluate at these values."""
        x = self._lagrangian.space.flatten(values)
        return {name: value for loss in self._lagrangian.losses for name, value in loss.declared_on_workers(x).items()}

    def _first_schedule(self, is_cold: bool) -> Schedule:
        """It starts over factors if the program allows them, unless a task's rows make their searches too costly."""
        lagrangian = self._lagrangian
        features = max(lagrangian.space.orders.values(), default=1)
        rows = max(len(task.rows) for task in lagrangian.space.tasks)
        is_tall = rows > max(tuning.COSTLY_ROWS * features**2, tuning.TALL_ROWS) and not lagrangian.is_smooth
        return Schedule(
            is_cold,
            on_factors=lagrangian.allows_factors and not is_tall,
            features=features,
            is_smooth=lagrangian.is_smooth,
            is_tall=is_tall and lagrangian.allows_factors,
        )

    def _perturbed_iterations(self, best: Values) -> None:
        monitor = self._monitor
        problem = Perturb(best, monitor.options.allowance(monitor.objective)).apply(monitor.problem).program
        self._newton_iterations(self._restart(problem, best), may_perturb=False)

    @property
    def _has_diverged(self) -> bool:
        """Whether the iterates have overflowed, or run so far off that their multipliers would only mislead."""
        lagrangian = self._lagrangian
        if not np.isfinite(lagrangian.value):
            return True
        size = max(abs(self._monitor.history[0].objective), lagrangian.size)
        return not abs(lagrangian.plain_value) <= tuning.DIVERGED * size

    def _restart(self, problem: Program, best: Values) -> Schedule:
        """Set up Newton's method on this program. It goes on from the last iterate, or afresh from the best point."""
        before = self._lagrangian
        is_cold = self._has_diverged
        self._lagrangian = lagrangian = Lagrangian(problem, self._certificate.forms, before.workers)
        schedule = Schedule(is_cold, on_factors=False, features=problem.tasks.n_features)
        lagrangian.size = before.size
        if is_cold:
            lagrangian.begin(lagrangian.space.flatten(best), None, schedule.penalty)
        else:
            lagrangian.begin(before.x, before.multipliers(), schedule.penalty)
        lagrangian.penalise_cones(schedule.rho)
        return schedule

    def _factored_iterations(self, schedule: Schedule) -> None:
        lagrangian = self._lagrangian
        monitor = self._monitor
        descent = FactoredDescent(lagrangian, self._is_out_of_time, schedule.is_cold)
        while True:
            late_gain = descent.minimise(schedule.steps, schedule.shifts)
            if not np.isfinite(lagrangian.value):
                return
            multipliers = lagrangian.multipliers()
            x = lagrangian.on_active_faces(lagrangian.x)
            error = abs(self._offer_point(x, multipliers) - lagrangian.plain_value)
            allowed = monitor.options.allowance(monitor.objective)
            is_far = schedule.is_early and error > tuning.HOPELESS_ERROR * allowed
            if not is_far or monitor.may_stop_unproven:  # a bound costs as much as many steps
                self._offer_sharpened(multipliers)
            if self._end_iteration() or self._has_diverged or self._is_finished_from(x, multipliers, error):
                return
            bound = -np.inf if monitor.lower_bound is None else monitor.lower_bound
            gap = tuning.GAP_PER_ERROR * error if is_far else monitor.objective - bound
            unfinished = late_gain / max(lagrangian.movement, 1e-300)
            excess = gap / allowed if 0 < allowed < np.inf else np.inf
            progress = Progress(lagrangian.plain_value, error, gap, unfinished, excess)
            if not schedule.stays_on_factors(progress, descent.is_costly):
                return
            descent.suit_gap(gap)
            lagrangian.advance_blocks(schedule.penalty)

    def _newton_iterations(self, schedule: Schedule, may_perturb: bool) -> None:
        lagrangian = self._lagrangian
        monitor = self._monitor
        newton = Newton(lagrangian, self._is_out_of_time)
        unproven = 0  # outer iterations that ended at the optimum, with the bound still far from it
        # Rounding can put a start outside an atom's domain, where there is no Hessian.
        while np.isfinite(lagrangian.value) and not schedule.has_stalled:
            steps = newton.minimise(schedule.looseness)
            x = lagrangian.feasible_point()
            if not np.isfinite(x).all():  # a perturbed problem may be unbounded
                return
            multipliers = lagrangian.multipliers()
            x = lagrangian.on_active_faces(x)
            objective = self._offer_point(x, multipliers)
            allowed = monitor.options.allowance(min(monitor.objective, objective))
            self._offer_polished(newton, allowed, multipliers)
            error = abs(objective - lagrangian.plain_value)
            if self._end_iteration() or self._is_finished_from(x, multipliers, error):
                return
            unproven += error + lagrangian.movement <= tuning.SETTLED_SHARE * allowed
            if may_perturb and unproven >= tuning.UNPROVEN_ITERATIONS:
                return
            schedule.follow_newton(steps, lagrangian.plain_value, error, lagrangian.movement, allowed)
            for block in lagrangian.blocks:
                block.raise_barrier(schedule.barrier_gap)
            lagrangian.advance(schedule.penalty, schedule.rho)

    def _end_iteration(self) -> bool:
        """End an outer iteration, and say whether to stop. Settled multipliers are the ones to report."""
        monitor = self._monitor
        bound, multipliers = self._last_bound
        slacks = np.concatenate(
            [[], *(block.slacks for block in self._lagrangian.blocks if isinstance(block, ConstraintBlock))]
        )
        self._settling.follow(multipliers, slacks, monitor.proven)
        has_settled = self._settling.has_settled
        if has_settled and monitor.proves(monitor.objective, bound):
            monitor.offer_bound(bound, multipliers, overrule=bool(monitor.problem.open_constraints))
            return monitor.step()
        are_best_settled = has_settled and self._settling.agrees_with(monitor.multipliers or {})
        return monitor.step(are_best_settled or self._settling.has_waited_enough)

    def _is_finished_from(self, x: Floats, multipliers: Multipliers, error: float) -> bool:
        finisher = self._finisher
        return finisher is not None and finisher.ends_solve(self._lagrangian.space.views(x), multipliers, error)

    def _start(self) -> tuple[Floats, float]:
        """The best point known, which is feasible if possible, and an estimate of its objective."""
        monitor = self._monitor
        space = self._lagrangian.space
        feasibility = self._candidates.feasibility
        chosen, estimate = choose_start(self._lagrangian, monitor, feasibility)
        if monitor.objective < estimate or (chosen is None and monitor.values is not None):
            return space.flatten(monitor.values or {}), monitor.objective
        if chosen is None:
            return space.flatten(feasibility.slater_point or monitor.problem.start()), estimate
        monitor.offer_point(chosen, np.inf)  # to fall back on, should there be no time to evaluate it
        return space.flatten(chosen), estimate

    def _offer_point(self, x: Floats, multipliers: Multipliers | None = None) -> float:
        """Offer a feasible point near `x`, and give its objective in the program that is being minimised.

        With multipliers `x` ends an iteration, and the size that the constraints' penalties go by is revised.
        """
        lagrangian = self._lagrangian
        space = lagrangian.space
        is_perturbed = space.problem is not self._monitor.problem
        if is_perturbed:
            objective = self._candidates.offer(space.views(x), multipliers)
            objective = objective + lagrangian.exact_value(x) - self._monitor.problem.objective(space.views(x))
        else:
            objective = self._candidates.offer(
                space.views(x), multipliers, lambda feasible: lagrangian.exact_value(space.flatten(feasible))
            )
        if multipliers is not None and np.isfinite(objective):
            best = self._monitor.objective if np.isfinite(self._monitor.objective) else objective
            lagrangian.size = max(abs(best), tuning.LEAST_SIZE_KEPT * lagrangian.size)
        return objective

    def _offer_bound(self, multipliers: Multipliers) -> float | None:
        """Offer the bound of these multipliers, and keep both for `_end_iteration`."""
        lagrangian = self._lagrangian
        objective = self._monitor.objective
        is_near = not abs(objective - lagrangian.plain_value) > self._monitor.options.allowance(objective)
        values = lagrangian.space.views(lagrangian.x)
        bound = self._certificate.bound(multipliers, values, lagrangian.minorants(), is_near)
        self._monitor.offer_bound(bound, multipliers)
        self._last_bound = bound, multipliers
        return bound

    def _offer_sharpened(self, multipliers: dict[str, object]) -> None:
        """Offer the bound, and again with better multipliers for the cones while that might suffice."""
        lagrangian = self._lagrangian
        monitor = self._monitor
        views = self._lagrangian.space.views
        cones = {cone.variable.name: cone.multiplier for cone in lagrangian.cones}
        bound = self._offer_bound(multipliers)
        allowed = monitor.options.allowance(monitor.objective)
        for reach in tuning.SHARPENINGS:
            plain = lagrangian.plain_value
            if (
                monitor.proven
                or bound is None
                or monitor.objective - plain > allowed
                or plain - bound > reach * allowed
            ):
                return
            better = self._certificate.better_cones(views(lagrangian.gradient), views(lagrangian.x), cones)
            if not better:
                return
            cones |= better
            multipliers = multipliers | better
            bound = self._offer_bound(multipliers)

    def _is_out_of_time(self) -> bool:
        return self._monitor.seconds_left <= 0

    def _offer_polished(self, newton: Newton, allowed: float, multipliers: Multipliers) -> None:
        """Offer the bound. If only the gradient's not being zero keeps it from sufficing, step on until it does."""
        lagrangian = self._lagrangian
        monitor = self._monitor
        for _ in range(tuning.POLISHING_STEPS):
            bound = self._offer_bound(multipliers)
            within_reach = abs(monitor.objective - lagrangian.plain_value) <= (1 - tuning.POLISHING_GAP) * allowed
            lags = bound is None or lagrangian.plain_value - bound > tuning.POLISHING_GAP * allowed
            if monitor.proven or not (within_reach and lags and newton.step()):
                return
            multipliers = lagrangian.multipliers()


def _decomposition_seconds(monitor: Monitor) -> float:
    """For one eigendecomposition of every matrix, if there is a time limit."""
    tasks = monitor.problem.tasks
    return sum(
        variable.count(tasks) * seconds_to_decompose(block.stop - block.start)
        for variable in monitor.problem.primary.values()
        if variable.is_matrix and monitor.options.time_limit is not None
        for block in variable.blocks(tasks)
    )
