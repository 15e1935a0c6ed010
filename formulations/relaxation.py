"""Convex problems whose optimum bounds that of a problem that is not convex."""

import warnings

from mtml_convex.formulations.errors import DataWarning, NotConvexError
from mtml_convex.formulations.metrics.expressions import Constant, Metric
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.term import Objective, Term
from mtml_convex.formulations.terms.likelihood_ratio import LikelihoodRatio
from mtml_convex.formulations.terms.quadratic import Frobenius


def relax(problem: Problem) -> Problem:
    """The same losses over full PSD matrices `M`, in place of the factors.

    Its optimum is a lower bound at every rank. A non-negative penalty on the factors is dropped, and fixed
    factors are set free; both keep the bound true. A closed-form estimate becomes the projection that it is.
    """
    metric = _relaxed_metric(problem)
    relaxed = (_relaxed_term(problem, name, term) for name, term in problem.terms.items())
    terms = tuple(term for term in relaxed if term is not None)
    if not terms:
        raise NotConvexError(f"{problem.name} has no convex relaxation: none of its terms is convex in the metric.")
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # given when `problem` was built
        relaxation = Problem(problem.tasks, metric, Objective(terms), f"{problem.name}_relaxation")
    return relaxation.fix(**{name: value for name, value in problem.fixed.items() if name in relaxation.variables})


def _relaxed_metric(problem: Problem) -> Metric:
    if problem.metric.convex:
        return problem.metric
    if not problem.metric.has_matrix:
        raise NotConvexError(
            f"{problem.name} has no convex relaxation: its metric ({type(problem.metric).__name__}) is not a matrix."
        )
    name = "M"
    while name in problem.variables:
        name += "_"
    return PSD(name, per_task=problem.metric.per_task)


def _relaxed_term(problem: Problem, name: str, term: Term) -> Term | None:
    """A convex term that is nowhere above `term`, or None for the constant 0."""
    if isinstance(term, LikelihoodRatio):
        return (term.weight * Frobenius(term.M, Constant(term.target, "K" if term.per_task else "K0"))).named(name)
    holds_factors = not problem.metric.convex and not set(term.variables).isdisjoint(problem.metric.variables)
    if term.convex and not holds_factors:
        return term.named(name)
    if term.floor >= 0:
        return None
    raise NotConvexError(f"{problem.name} has no convex relaxation: the term {name!r} is not convex in the metric.")
