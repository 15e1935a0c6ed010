"""The outer loop: minimise, certify, update the multipliers, tighten the penalties."""

import numpy as np

from mtml_convex.formulations import checks
from mtml_convex.formulations.arrays import Floats
from mtml_convex.formulations.errors import NotConvexError, UnsupportedError
from mtml_convex.formulations.problem import Problem
from mtml_convex.solvers.certificate import Certificate
from mtml_convex.solvers.first_order.lagrangian import Lagrangian, obstacles
from mtml_convex.solvers.first_order.newton import Newton
from mtml_convex.solvers.first_order.start import choose_start
from mtml_convex.solvers.first_order.workers import workers
from mtml_convex.solvers.monitor import Monitor
from mtml_convex.solvers.options import Options
from mtml_convex.solvers.result import Result

_ROUNDS = 200
_PATIENCE = 15


def solve(problem: Problem, options: Options) -> Result:
    """One iteration is one update of the multipliers. The one option, `threads`, defaults to BLAS's limit."""
    threads = options.settings(threads=None)["threads"]
    threads = None if threads is None else checks.integer("threads", threads)
    _check(problem)
    tasks = problem.tasks
    work = max(len(task.rows) for task in tasks) * tasks.n_features**2
    with Monitor(problem, options, _ROUNDS) as monitor, workers(threads, len(tasks), work > 2e6) as pool:
        certificate = Certificate(problem)
        _run(Lagrangian(problem, certificate.form, pool), certificate, monitor)
    return monitor.result()


def _check(problem: Problem) -> None:
    if not problem.convex:
        raise NotConvexError(
            f"The first-order solver needs a convex problem; this one has {' and '.join(problem.nonconvex_parts)}. "
            "Use solver='gradient', or solve problem.relaxation()."
        )
    if found := obstacles(problem):
        raise UnsupportedError(
            f"The first-order solver cannot take this problem: {'; '.join(found)}. Use solver='clarabel' or 'scs'."
        )


def _run(lagrangian: Lagrangian, certificate: Certificate, monitor: Monitor) -> None:
    space, options = lagrangian.space, monitor.options

    def offer(x: Floats) -> float:
        objective = lagrangian.exact_value(x)
        monitor.offer_point(space.views(x), objective)
        return objective

    choose_start(lagrangian, options.start, offer)
    monitor.offer_bound(certificate.floor, {})
    if monitor.step():
        return
    newton = Newton(lagrangian, lambda: monitor.seconds_left <= 0)
    penalty, rho = TUNE["s0"], TUNE["rho"]
    lagrangian.begin(space.flatten(monitor.values), options.start_multipliers, penalty, rho)

    def certify() -> float:
        multipliers = lagrangian.multipliers()
        bound = certificate.bound(multipliers, space.views(lagrangian.x), lagrangian.minorants())
        monitor.offer_bound(bound, multipliers)
        return -np.inf if bound is None else bound

    best, stalled = np.inf, 0
    while True:
        s0 = newton.steps
        converged = newton.minimise()
        objective, bound = offer(lagrangian.feasible_point()), certify()
        allowed = options.allowance(objective)
        s1 = newton.steps
        # Once the multipliers are good enough, the bound lags only because the gradient is not yet zero.
        for _ in range(TUNE["polish"]):
            plain = lagrangian.plain_value
            if monitor.proven or abs(monitor.objective - plain) > TUNE["near"] * allowed or plain - bound < 0.05 * allowed:
                break
            if not newton.step():
                break
            bound = certify()
        plain = lagrangian.plain_value
        primal, dual = abs(objective - plain), plain - bound
        if TUNE["v"]: print(f"{monitor.iteration:3d} t {monitor.seconds:.2f} obj {objective:.8g} primal {primal/abs(objective):.1e} dual {dual/abs(objective):.1e} mov {lagrangian.movement/abs(objective):.1e} cone {sum(c.movement for c in lagrangian.cones)/abs(objective):.1e} sig {penalty:.3g} rho {rho:.3g} newton {s1-s0}+{newton.steps-s1} ev {lagrangian.evaluations} cg {newton.finder.products} fac {newton.finder.factorisations} mu {np.median(newton._damping):.1e} curved {sum(len(p.curved[0]) for l in lagrangian.losses for p in l.parts if hasattr(p,'grid'))} listed {sum(len(p.triples) for l in lagrangian.losses for p in l.parts if hasattr(p,'grid'))}")
        TUNE["stats"] = (monitor.iteration + 1, newton.steps, lagrangian.evaluations, newton.finder.products, newton.finder.factorisations)
        if monitor.step():
            return
        progress = min(primal + lagrangian.movement, np.inf)
        best, stalled = (progress, 0) if progress < 0.9 * best and primal > 0.01 * allowed else (best, stalled + 1)
        if stalled > _PATIENCE:
            return
        if s1 - s0 > 2.5 * TUNE['easy'] and penalty > 0.2:
            penalty, rho = penalty / TUNE['grow'], rho / TUNE['rgrow']
        elif s1 - s0 <= TUNE['easy'] and primal > 0.3 * allowed:
            penalty, rho = min(penalty * TUNE["grow"], 1e7), min(rho * TUNE["rgrow"], TUNE["rmax"])
        lagrangian.advance(penalty, rho)
