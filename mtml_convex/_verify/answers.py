"""`verify`: reads an answer in any of its forms and has it judged."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mtml_convex._verify import whole_metrics
from mtml_convex._verify.budget import Budget
from mtml_convex._verify.candidate import from_variables
from mtml_convex._verify.judge import Judge
from mtml_convex._verify.report import Verdict, VerifyReport
from mtml_convex._verify.tree import verify_tree
from mtml_convex.formulations.hierarchy import Hierarchy
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.problem import Problem, check_problem
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.core.result import Result


def verify(
    problem: Any,
    answer: Result | Mapping[Any, Any] | None = None,
    *,
    metrics: Any = None,
    factors: Any = None,
    multipliers: Multipliers | None = None,
    tol: float = 1e-4,
    atol: float = 1e-9,
    time_limit: float | None = None,
) -> VerifyReport:
    """Say whether an answer is feasible and how far it is from optimal, whoever produced it.

    The verdict is "optimal" if objective − lower_bound ≤ max(tol · |objective|, atol), and "suboptimal" if a
    feasible point is better by more than that. Both numbers are recomputed; a Result's own are not used.

    Args:
        problem: A `Problem`, or the `Hierarchy` that `hmml` gives.
        answer: A `Result`, or variables by name. The objective is minimised over any that are left out.
            For a hierarchy, its Result, or such an answer for each node.
        metrics: Instead of `answer`, each task's whole metric: by task name, in order, or one for all.
        factors: Instead of `metrics`, each task's L, whose metric is LᵀL.
        multipliers: Multipliers to compute a bound from; by default the answer's own, if it has any.
            Unless they prove the answer optimal, the problem is solved for better ones.
        tol: The relative distance from the optimum to accept.
        atol: The absolute distance that suffices, for an optimum near zero.
        time_limit: Seconds after which to stop solving and settle for "undecided".
    """
    budget = Budget(tol, atol, time_limit)
    forms = {"answer": answer, "metrics": metrics, "factors": factors}
    passed = [name for name, form in forms.items() if form is not None]
    if len(passed) != 1:
        raise ValueError(f"Pass exactly one of answer, metrics and factors; got {' and '.join(passed) or 'none'}.")
    if multipliers is not None and not isinstance(multipliers, Mapping):
        raise TypeError(f"multipliers must be a mapping like Result.multipliers; got {type(multipliers).__name__}.")
    form, verify_one = passed[0], partial(_verify_one, budget)
    if isinstance(problem, Hierarchy):
        return verify_tree(problem, form, forms[form], multipliers or {}, verify_one)
    return verify_one(check_problem(problem), form, forms[form], multipliers)


def _verify_one(
    budget: Budget, problem: Problem, form: str, answer: Any, multipliers: Multipliers | None
) -> VerifyReport:
    """`answer` came as the argument named `form`."""
    if getattr(answer, "whole_metrics", None) is not None:  # as `read_solution` gives for a file of metrics
        form, answer = "metrics", answer.whole_metrics
    if form == "answer":
        given = _read_variables(problem, answer)
        candidate = from_variables(problem, given, budget)
    else:
        whole = (
            whole_metrics.read_metrics(problem.tasks, answer)
            if form == "metrics"
            else np.array([L.T @ L for L in whole_metrics.read_factors(problem.tasks, answer)])
        )
        given, candidate = {}, whole_metrics.from_metrics(problem, whole, budget)
    judge = Judge(problem, candidate, budget)
    if multipliers is not None:
        judge.use_multipliers(multipliers)
    elif (own := getattr(answer, "multipliers", None)) is not None:
        try:
            judge.use_multipliers(own)
        except (ValueError, TypeError) as error:  # the answer may come from a different problem
            judge.notes.append(f"The answer's multipliers do not fit this problem and were not used: {error}")
    judge.search()
    report = judge.report(given)
    return report if report.ok else _allowing_for_digits(report, problem, answer, budget)


def _allowing_for_digits(report: VerifyReport, problem: Problem, answer: Any, budget: Budget) -> VerifyReport:
    """A solver's answer is not blamed for what the rounding in its file, as `read_solution` found it, could explain."""
    digits = getattr(answer, "digits", None)
    if digits is None:
        return report
    reach = 10.0 ** (2 - digits)  # twenty times the error of one number, which the terms add up and magnify
    if report.feasible:
        left = budget.seconds_left if math.isfinite(budget.seconds_left) else None
        loose = Budget(reach, budget.options.atol, left)
        stands = reach < report.tol or _verify_one(loose, problem, "answer", dict(answer), None).verdict == "suboptimal"
    else:
        stands = max(report.violations.values(), default=0.0) > reach
    if stands:
        return report
    note = f"The file's {digits} significant digits are too few to decide at this tolerance. {answer.more_digits}"
    return replace(report, verdict=Verdict.UNDECIDED, notes=(note, *report.notes))


def _read_variables(problem: Problem, answer: Any) -> dict[str, Floats]:
    if isinstance(answer, Result):
        if answer.nodes is not None:
            raise ValueError("The result is a hierarchy's. Verify it against result.problem, or pass one of its nodes.")
        if answer.variables is None:
            raise ValueError(f"The result has no variables to verify; its status is {answer.status.value!r}.")
        answer = answer.variables
    if not isinstance(answer, Mapping):
        raise TypeError(
            f"answer must be a Result, or map the names {checks.listing(problem.free)} to arrays; got "
            f"{type(answer).__name__}. Pass whole metrics as metrics=."
        )
    if answer and set(answer) == set(problem.tasks.names) and not set(answer) <= set(problem.variables):
        raise ValueError(
            f"answer must name the variables {checks.listing(problem.free)}; got the names of the tasks. "
            "Pass each task's whole metric as metrics=."
        )
    given = {name: value for name, value in problem.check_values(answer).items() if name in problem.free}
    if problem.free and not given:
        raise ValueError(f"answer must hold at least one of the variables {checks.listing(problem.free)}; got none.")
    return given
