"""`solve`, which chooses a solver and runs it, and `path`, which does so for several weights."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from inspect import signature
from typing import Any, NamedTuple

import numpy as np

from mtml_convex.formulations.errors import ConvergenceWarning, warn
from mtml_convex.formulations.hierarchy import Hierarchy
from mtml_convex.formulations.metrics.spanned import Compact, held
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.types import Seed
from mtml_convex.formulations.problem import Problem, check_problem
from mtml_convex.solvers.core import interrupts
from mtml_convex.solvers.core.options import DEFAULT_ATOL, Options
from mtml_convex.solvers.core.result import Result
from mtml_convex.solvers.core.solution import Iterate, Status
from mtml_convex.solvers.dispatch import advice, automatic, hierarchy, table
from mtml_convex.solvers.dispatch.cluster_error import raise_if_lost
from mtml_convex.solvers.reductions.chain import objective_unit

SOLVERS = ("auto", *table.CONVEX_SOLVERS)


class _OnPath(NamedTuple):
    """The warm start of a value of a path, with what the solver has kept of the earlier ones."""

    start: Result | Mapping[str, object] | None
    memory: dict[str, Any]


def solve(
    problem: Problem | Hierarchy,
    solver: str = "auto",
    tol: float = 1e-4,
    *,
    atol: float | None = None,
    max_iter: int | None = None,
    time_limit: float | None = None,
    warm_start: Result | Mapping[str, object] | None = None,
    random_state: Seed | np.random.Generator = 0,
    callback: Callable[[Iterate], object] | None = None,
    progress: bool | None = None,
    device: str | None = None,
    solver_options: Mapping[str, object] | None = None,
) -> Result:
    """Solve a problem, and say how far the answer is from optimal.

    The status is "optimal" only if objective − lower_bound ≤ max(tol · |objective|, atol). A time or iteration limit,
    or Ctrl-C, gives the best feasible point so far with its true gap, and a `ConvergenceWarning`.

    Args:
        problem: A `Problem`, or the `Hierarchy` that `hmml` gives.
        solver: "auto" uses "first-order" if it supports the problem, and otherwise "clarabel". If "first-order" stalls,
            and Clarabel is expected to finish within the limits, Clarabel takes over; `result.solver` says which gave
            the answer. For a non-convex problem "auto" uses "gradient". The others are "scs", "mosek", "copt" and
            "qics"; "highs", "gurobi", "cplex" and "xpress", for diagonal and basis metrics; and the papers' own
            "projected-gradient", "alternating", "online" and "dual-averaging".
        tol: The relative gap to prove.
        atol: The absolute gap that suffices, for an optimum near zero. By default it is 1e-9, or that share of the
            objective at the starting point if this is below 1.
        max_iter: The most iterations, as the solver counts them.
        time_limit: Seconds after which to stop at the next opportunity.
        warm_start: An earlier result, or values for some variables, to start from.
        random_state: The seed of a stochastic solver.
        callback: Called with an `Iterate` after each iteration. Returning True stops the solve.
        progress: Whether to show a bar with the gap. By default it shows on a terminal.
        device: The PyTorch device of a neural metric.
        solver_options: Settings of the chosen solver. `{"client": client}` runs "first-order" on a Dask cluster.

    Returns:
        A `Result`, with the variables, the objective, a proven lower bound and the status.

    Raises:
        ConnectionError: If the Dask cluster is lost. The error's `result` has the best point so far.

    Examples:
        >>> import mtml_convex as mc
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, n_features=3)
        >>> result = mc.solve(mc.formulations.mt_lmnn(train))
        >>> result.status.value, result.gap <= 1e-4
        ('optimal', True)
    """
    checks.choice("solver", solver, SOLVERS)
    options = Options(
        solver,
        tol,
        DEFAULT_ATOL if atol is None else atol,
        max_iter,
        time_limit,
        random_state=random_state,
        callback=callback,
        progress=progress,
        device=device,
        solver_options={} if solver_options is None else solver_options,
    )
    if isinstance(problem, Hierarchy):
        with interrupts.held() as request:
            result = hierarchy.solve(problem, options, warm_start, solve_quietly, request)
    else:
        unit = cache(partial(objective_unit, problem)) if atol is None and check_problem(problem).convex else None
        result = solve_quietly(check_problem(problem), replace(options, unit=unit), warm_start)
    raise_if_lost(result)
    if (warning := advice.warning_for(result, options)) is not None:
        warn(warning, ConvergenceWarning)
    return result


def solve_quietly(
    problem: Problem, options: Options, warm_start: Result | Mapping[str, object] | _OnPath | None = None
) -> Result:
    """Solve one problem, leaving any warning to the caller."""
    if isinstance(warm_start, _OnPath):
        options = replace(options, memory=warm_start.memory)
        warm_start = warm_start.start
    if warm_start is not None:
        is_result = isinstance(warm_start, Result)
        values = warm_start.variables if isinstance(warm_start, Result) else warm_start
        if not isinstance(values, Mapping):
            raise TypeError(f"warm_start must be a Result with variables, or a dict of them; got {warm_start!r}.")
        free = {name: value for name, value in held(values).items() if name not in problem.fixed}
        start = problem.check_held(Compact(free) if isinstance(values, Compact) else free)
        multipliers = getattr(warm_start, "multipliers", None) if is_result else None
        options = replace(options, start=start, start_multipliers=multipliers)
    return automatic.solve(problem, options)


def path(problem: Problem, /, **settings: Any) -> list[Result]:
    """Solve a problem for a list of values of a named weight, as in `path(problem, gamma=[100, 10, 1], tol=1e-5)`.

    Each solve keeps the neighbours, and starts from the last one's variables and multipliers, so values in order go
    fastest. A problem with few unknowns also predicts each solution from the last two. Each result has its own
    certificate, and its own problem. After Ctrl-C the list ends with that solve.

    Args:
        problem: A `Problem`.
        settings: For a named `Weight`, its values; one of these may be a number for each task. Several weights move
            together, and a single number holds throughout. All else goes to `solve`, whose limits hold for each value.

    Returns:
        A `Result` for each value, in order.

    Examples:
        >>> import mtml_convex as mc
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, n_features=3)
        >>> results = mc.path(mc.formulations.mt_lmnn(train), gamma=[100, 10, 1])
        >>> [result.status.value for result in results]
        ['optimal', 'optimal', 'optimal']
    """
    declared_weights = check_problem(problem).weights
    options = set(signature(solve).parameters) - {"problem"}
    weights = {name: settings.pop(name) for name in list(settings) if name in declared_weights or name not in options}
    lists = {
        name: list(values)
        for name, values in weights.items()
        if np.iterable(values) and not isinstance(values, Mapping)
    }
    if len({len(values) for values in lists.values()}) != 1:
        problem.reweight(**{name: declared_weights.get(name, 1.0) for name in weights})  # names an unknown weight
        raise ValueError(
            "path needs a list of values for a weight, as in path(problem, gamma=[10, 1]), and lists of one length if "
            f"there are several; got the lengths { {name: len(values) for name, values in lists.items()} }."
        )
    steps = (weights | dict(zip(lists, values, strict=True)) for values in zip(*lists.values(), strict=True))
    results: list[Result] = []
    memory: dict[str, Any] = {}
    settings["warm_start"] = _OnPath(settings.get("warm_start"), memory)
    for step in [problem.reweight(**step) for step in steps]:  # a bad value is refused before any solve
        result = solve(step, **settings)
        results.append(result)
        if result.status is Status.INTERRUPTED:
            break
        settings["warm_start"] = _OnPath(result if result.variables is not None else None, memory)
    return results
