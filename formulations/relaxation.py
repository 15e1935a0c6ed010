"""The convex relaxation of a problem on factors, or of one with a closed-form estimate."""

from collections.abc import Container, Mapping
from itertools import count

from mtml_convex.formulations.errors import NotConvexError
from mtml_convex.formulations.metrics.base import Metric
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.term import Objective, Term


def relaxed_parts(
    name: str, metric: Metric, terms: Mapping[str, Term], variables: Container[str]
) -> tuple[Metric, Objective]:
    """The metric and the objective of `Problem.relaxation`, for the problem of this name."""
    refusal = f"{name} has no convex relaxation: "
    if not (metric.has_matrix or metric.convex):
        raise NotConvexError(f"{refusal}its metric ({type(metric).__name__}) is not a matrix.")
    factors = set() if metric.convex else set(metric.variables)
    if factors:
        candidates = ("M" + "_" * length for length in count())
        metric = PSD(next(free for free in candidates if free not in variables), per_task=metric.per_task)
    kept = []
    for term_name, term in terms.items():
        if (relaxed := term.convex_relaxation()) is not None and factors.isdisjoint(term.variables):
            kept.append(relaxed.named(term_name))
        elif term.floor < 0:
            raise NotConvexError(f"{refusal}the term {term_name!r} is not convex in the metric.")
    if not kept:
        raise NotConvexError(f"{refusal}none of its terms is convex in the metric.")
    return metric, Objective(tuple(kept))
