"""Sets a solve up: its reductions, its threads or cluster, its first feasible point, and which method goes first."""

from math import prod

import numpy as np

from mtml_convex.formulations.errors import TooLargeError
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.program import Program
from mtml_convex.solvers.certificate import Certificate
from mtml_convex.solvers.certificate.bound import unbounded_because
from mtml_convex.solvers.core.candidates import Candidates
from mtml_convex.solvers.core.lost_cluster import ClusterLost
from mtml_convex.solvers.core.monitor import Monitor
from mtml_convex.solvers.core.options import Options
from mtml_convex.solvers.core.result import Result
from mtml_convex.solvers.core.solution import Status
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.cluster import cluster_for
from mtml_convex.solvers.first_order.outer_loop import OuterLoop
from mtml_convex.solvers.first_order.phase_one import seek_slater_point
from mtml_convex.solvers.first_order.workers import Workers, workers
from mtml_convex.solvers.interior import driver as interior
from mtml_convex.solvers.interior.prediction import Predictor
from mtml_convex.solvers.reductions import chain

_NO_ITERATION = (
    "No iteration fitted in the time, so this is the starting point. Fewer rows or features make one shorter."
)


def solve(problem: Program, options: Options) -> Result:
    """`max_iter` counts outer iterations. The options are `threads`, by default BLAS's, and a Dask `client`."""
    return chain.solve_reduced(problem, options, _solve, chain.PRESOLVE)


def _solve(problem: Program, options: Options) -> Result:
    settings = options.settings(threads=None, client=None)
    threads = None if settings["threads"] is None else checks.integer("threads", settings["threads"])
    _check_size(problem)
    if reason := unbounded_because(problem.declared):
        return Monitor(problem, options, 0).result(Status.UNBOUNDED, notes=(reason,))
    tasks = problem.tasks
    work = max(len(task.rows) for task in tasks) * tasks.n_features**2
    declared: dict[str, float] = {}
    lost: ClusterLost | None = None
    with (
        Monitor(problem, options, tuning.OUTER_ITERATIONS) as monitor,
        cluster_for(monitor.problem, settings["client"]) as cluster,
        workers(threads, len(tasks), work > tuning.THREADED_WORK, monitor.problem.context) as pool,
        np.errstate(over="ignore", invalid="ignore"),  # a trial step may overflow, and is then refused
    ):
        candidates = Candidates(monitor)
        if conflict := seek_slater_point(candidates.feasibility, monitor.seconds_left, pool):
            return monitor.infeasible(*conflict)
        pool.cluster = cluster
        try:
            declared = _run(monitor, candidates, pool)
        except ClusterLost as error:
            monitor.status = Status.INTERRUPTED
            lost = ClusterLost(str(error))  # without the traceback, which would keep the solver's arrays
    is_unstarted = monitor.status is Status.TIME_LIMIT and monitor.iteration == 0
    notes = (lost.sentence,) if lost else (_NO_ITERATION,) if is_unstarted else ()
    return monitor.result(known_terms=declared, notes=notes, lost_cluster=lost)


def _check_size(problem: Problem) -> None:
    tasks = problem.tasks
    shapes = [variable.shape(tasks) for variable in problem.primary.values() if variable.is_matrix]
    stacks = {(len(tasks), tasks.n_features, tasks.n_features), *(shape for shape in shapes if len(shape) == 3)}
    entries = sum(prod(shape) for shape in shapes if len(shape) == 2) + sum(map(prod, stacks))
    needed = tuning.BYTES_PER_ENTRY * entries
    if needed > tuning.MOST_BYTES:
        raise TooLargeError(
            f"The first-order solver takes problems of up to {tuning.MOST_BYTES / 1e9:.0f} GB; these matrices "
            f"need about {needed / 1e9:.0f} GB. With few rows, a model that rotations leave unchanged is solved in "
            "their span and needs far less. Otherwise reduce the features with PCA, or use a low-rank method "
            "(mtmlcs, cp_mtml)."
        )


def _run(monitor: Monitor, candidates: Candidates, pool: Workers) -> dict[str, float]:
    """Run the methods in turn, until the monitor has a status.

    The interior-point method goes first where it should be the quicker, and last if the outer loop has stalled.
    Returns those of the best point's terms that a cluster has evaluated.
    """
    certificate = Certificate(monitor.problem)
    memory = monitor.options.memory
    loop = None
    predictor = None if memory is None or pool.cluster else memory.setdefault("predictor", Predictor())
    try:
        if not pool.cluster:
            interior.attempt(monitor, candidates, certificate, predictor)
        if monitor.status is None:
            loop = OuterLoop(monitor, candidates, certificate, pool)
            loop.run()
        if monitor.status is None and not pool.cluster:
            interior.take_over(monitor, candidates, certificate)
        if predictor:
            predictor.record(monitor)
    finally:
        candidates.fall_back()
    return loop.declared_on_workers(monitor.values) if loop and pool.cluster and monitor.values else {}
