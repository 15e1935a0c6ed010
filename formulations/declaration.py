"""Refuses declarations that the solvers would take for another problem, and so prove false bounds of."""

from collections.abc import Mapping

import numpy as np

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.metrics.expressions import Metric, Variable
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.term import Term


def check_terms(tasks: Tasks, metric: Metric, terms: Mapping[str, Term], variables: Mapping[str, Variable]) -> None:
    for name, term in terms.items():
        _check_auxiliary(name, metric, terms)
        if not _is_built_in(type(term).value):
            _check_base(type(term))
            _check_weight(name, term)
            _check_reads(name, term, tasks, metric, variables)


def _is_built_in(definition: object) -> bool:
    return definition.__module__.startswith("mtml_convex.")


def _check_auxiliary(owner: str, metric: Metric, terms: Mapping[str, Term]) -> None:
    """The closed form of Ω or b is best for its own term only."""
    others = {f"the term {name!r}": term.variables for name, term in terms.items() if name != owner}
    for variable in terms[owner].auxiliary:
        for other, held in (others | {"the metric": metric.variables}).items():
            if variable in held:
                raise UnsupportedError(
                    f"The variable {variable.name!r} is set in closed form by the term {owner!r}, so nothing else may "
                    f"hold it; {other} does. Give that a variable of its own, or write the two as one term."
                )


def _check_base(kind: type[Term]) -> None:
    """A built-in term's gradient, prox and kernels would not follow another `value`."""
    for base in kind.__mro__:
        if _is_built_in(base) and base is not Term:
            raise UnsupportedError(
                f"{kind.__name__} changes the value of the built-in {base.__name__}, but would be solved as that. "
                "Derive it from Term instead."
            )


def _check_weight(name: str, term: Term) -> None:
    offered = [method for method in ("gradient", "prox", "conjugate") if term.offers(method)]
    if offered and term.weight.per_task:
        raise UnsupportedError(
            f"The term {name!r} has one {offered[0]} for all tasks, so it takes one weight; got one per task. "
            "Apply the tasks' weights inside the term."
        )


def _check_reads(name: str, term: Term, tasks: Tasks, metric: Metric, variables: Mapping[str, Variable]) -> None:
    """A term is taken to be constant in whatever it does not declare, so it must do without those values."""
    declared = {*term.variables, *(metric.variables if term.uses_metric else ())}
    if len(declared) == len(variables):
        return
    values = {variable.name: variable.start(tasks) for variable in declared}
    try:
        with np.errstate(all="ignore"):
            term.value(Point(tasks, metric, values))
    except KeyError as error:
        if not any(key in variables for key in error.args):
            raise
        raise ValueError(
            f"The term {name!r} reads the variable {error.args[0]!r} without declaring it. Keep the variable as an "
            "attribute of the term, or set uses_metric = True if it reads point.metrics or point.distances."
        ) from None
