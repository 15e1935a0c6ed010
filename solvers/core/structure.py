"""What is left of a problem once fixed and auxiliary variables and unweighted terms are set aside."""

import numpy as np

from mtml_convex.formulations.errors import NotConvexError
from mtml_convex.formulations.metrics.variables import PSD, Variable
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.term import Term


def require_convex(problem: Problem, route: str) -> None:
    if not problem.convex:
        raise NotConvexError(
            f"{route} needs a convex problem; {problem.name!r} is not one, because of "
            f"{' and '.join(problem.nonconvex_parts)}. Solve it with solver='auto', or take problem.relaxation() "
            "for a lower bound."
        )


def primary_variables(problem: Problem) -> dict[str, Variable]:
    """The free variables that do not follow in closed form from others."""
    auxiliary = problem.auxiliary
    return {name: variable for name, variable in problem.free.items() if name not in auxiliary}


def varying_terms(problem: Problem) -> dict[str, Term]:
    """The terms that have some weight and depend on a primary variable."""
    primary = primary_variables(problem)

    def varies(term: Term) -> bool:
        used = term.variables + (problem.metric.variables if term.uses_metric else ())
        return any(variable.name in primary for variable in used) and bool(term.weights(problem.tasks).any())

    return {name: term for name, term in problem.terms.items() if varies(term)}


def neutral_values(problem: Problem) -> dict[str, Floats]:
    """A plain point inside the sets of the primary variables: identities and ones."""
    values: dict[str, Floats] = {}
    for name, variable in primary_variables(problem).items():
        item = np.eye(problem.tasks.n_features) if isinstance(variable, PSD) else np.ones(())
        values[name] = np.array(np.broadcast_to(item, variable.shape(problem.tasks)))
    return values


def as_stack(matrices: Floats) -> Floats:
    """One matrix or a stack of them, as a stack."""
    return matrices.reshape(-1, *matrices.shape[-2:])
