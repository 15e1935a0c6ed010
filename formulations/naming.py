"""Gives a problem's variables, terms and constraints the distinct names by which results and multipliers are keyed."""

from collections.abc import Container
from dataclasses import replace

from mtml_convex.formulations.constraint import Constraint
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.base import Variable
from mtml_convex.formulations.term import ScalarConstraint, Term


def terms_by_name(terms: list[Term], reserved: set[str]) -> dict[str, Term]:
    """Multipliers are keyed by the names of terms and of variables, so the two must not collide."""
    named: dict[str, Term] = {}
    for term in terms:
        name = unused_name(term.name, {*named, *reserved})
        named[name] = term if name == term.name else term.named(name)
    return named


def constraints_by_name(given: list[Constraint], tasks: Tasks, reserved: set[str]) -> dict[str, Constraint]:
    """A scalar constraint's terms have multipliers too, so they are named after it."""
    named: dict[str, Constraint] = {}
    for constraint in given:
        name = unused_name(constraint.name, reserved)
        reserved.add(name)
        named[name] = constraint = constraint.named(name)
        if isinstance(constraint, ScalarConstraint):
            terms = terms_by_name(
                [term.bind(tasks).named(f"{name}.{term.name}") for term in constraint.terms], reserved
            )
            reserved.update(terms)
            named[name] = replace(constraint, terms=tuple(terms.values()))
    return named


def variables_by_name(variables: list[Variable]) -> dict[str, Variable]:
    named: dict[str, Variable] = {}
    for variable in variables:
        if named.setdefault(variable.name, variable) != variable:
            raise ValueError(f"Variables must have distinct names; got {named[variable.name]} and {variable}.")
    return named


def unused_name(wish: str, taken: Container[str]) -> str:
    name = wish
    repeat = 1
    while name in taken:
        repeat += 1
        name = f"{wish}_{repeat}"
    return name
