"""Lowering: each term is replaced by what its `lower` gives, until only atoms are left."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, TypeVar

import numpy as np
from scipy import sparse

from mtml_convex.formulations.atoms.atom import Atom
from mtml_convex.formulations.atoms.indicators import terms_of
from mtml_convex.formulations.atoms.linear import Entries
from mtml_convex.formulations.atoms.opaque import Opaque
from mtml_convex.formulations.constraint import Constraint
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.declaration import is_built_in
from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.maps.local import canonical_metric
from mtml_convex.formulations.maps.measurements import NO_TASK
from mtml_convex.formulations.maps.mixed import aligned
from mtml_convex.formulations.metrics.base import Metric, Variable
from mtml_convex.formulations.metrics.expressions import MatrixInequality
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import Epigraph
from mtml_convex.formulations.naming import unused_name, variables_by_name
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.term import ScalarConstraint, Term, total
from mtml_convex.formulations.weight import Weight

_CHECKED_POINTS = 3
_AGREEMENT = 1e-8

_Kind_co = TypeVar("_Kind_co", bound=Term, covariant=True)


class Parts(Protocol[_Kind_co]):
    """What a problem is made of. Its terms are any as declared, and atoms once it is lowered."""

    @property
    def tasks(self) -> Tasks: ...

    @property
    def metric(self) -> Metric: ...

    @property
    def variables(self) -> Mapping[str, Variable]: ...

    @property
    def terms(self) -> Mapping[str, _Kind_co]: ...

    @property
    def constraints(self) -> Mapping[str, Constraint]: ...

    @property
    def all_terms(self) -> Mapping[str, _Kind_co]: ...


@dataclass(frozen=True, eq=False)
class Lowered:
    """The parts of a problem's canonical form."""

    tasks: Tasks
    metric: Metric
    variables: dict[str, Variable]
    terms: dict[str, Atom]
    constraints: dict[str, Constraint]

    @property
    def all_terms(self) -> dict[str, Atom]:
        return self.terms | {atom.name: atom for one in self.constraints.values() for atom in terms_of(one)}


def lowered_parts(problem: Parts[Term]) -> Lowered:
    lowering = Lowering(problem)
    atoms = [atom for term in problem.terms.values() for atom in lowering.atoms(term)]
    constraints = [lowering.constraint(constraint) for constraint in problem.constraints.values()]
    return Lowered(
        problem.tasks,
        lowering.metric,
        variables_by_name([*problem.variables.values(), *lowering.variables]),
        {atom.name: atom for atom in atoms},
        {constraint.name: constraint for constraint in (*constraints, *lowering.introduced)},
    )


def constraints_with_atoms(
    constraints: Mapping[str, Constraint], restate: Callable[[Atom], Atom]
) -> dict[str, Constraint]:
    """Lowered constraints, with another atom for each of the scalar ones'."""
    return {
        name: replace(one, terms=tuple(map(restate, terms_of(one)))) if isinstance(one, ScalarConstraint) else one
        for name, one in constraints.items()
    }


def least_levels(
    levels: Sequence[Epigraph], constraints: Mapping[str, Constraint], point_at: Callable[[Values], Point]
) -> dict[str, Floats]:
    """The least feasible value of each epigraph variable. `point_at` adds the other variables to values of these."""
    least: dict[str, Floats] = {level.name: np.zeros(()) for level in levels}
    for level in levels:  # an inner maximum comes before the one that holds it
        for constraint in constraints.values():  # a maximum with no weight has none
            if (
                isinstance(constraint, ScalarConstraint)
                and constraint.moved
                and level in constraint.terms[-1].variables
            ):
                excess = constraint.excess(point_at(least)).max()
                least[level.name] = np.array(np.nextafter(excess, np.inf))
                break
    return least


def values_by_origin(atoms: Mapping[str, Atom], point: Point, known: Mapping[str, float]) -> dict[str, float]:
    """The atoms' weighted values, summed for each declared term. Those that are `known` are not evaluated."""
    totals: dict[str, float] = {}
    for name, atom in atoms.items():
        key = name if atom.origin is None else atom.origin.name
        totals[key] = totals.get(key, 0.0) + (known[name] if name in known else atom.weighted_value(point))
    return totals


class Lowering:
    """Gathers the constraints and variables that terms introduce, and keeps all names distinct."""

    def __init__(self, problem: Parts[Term]) -> None:
        self._problem = problem
        self._tasks = problem.tasks
        self._taken = {*problem.all_terms, *problem.constraints, *problem.variables}
        self.metric = canonical_metric(problem.metric, problem.tasks)
        self.introduced: list[Constraint] = []
        self.variables: list[Variable] = []

    def atoms(self, term: Term) -> list[Atom]:
        """Those of a bound term, under its weight and its name."""
        parts = list(self._flattened(term, term.name))
        atoms = []
        for place, part in enumerate(parts):
            name = self._new_name(f"{term.name}.{place + 1}") if place else term.name
            atoms.append(part._with(_name=name, origin=term, is_whole_term=len(parts) == 1))
        return atoms

    def constraint(self, constraint: Constraint) -> Constraint:
        tasks = self._tasks
        if isinstance(constraint, MatrixInequality):
            (slack,) = aligned(tasks, constraint.slack)
            return constraint if slack is constraint.slack else MatrixInequality(None, slack, name=constraint.name)
        assert isinstance(constraint, ScalarConstraint)
        bounds = constraint.bounds(tasks)
        atoms = [atom for term in constraint.terms for atom in self.atoms(term)]
        is_total = constraint.is_total or (not constraint.is_vector and any(atom.is_vector for atom in atoms))
        if constraint.is_vector:
            atoms = [_repeated(atom, constraint.terms[0], tasks) for atom in atoms]
        lowered = replace(constraint, terms=tuple(atoms), is_total=is_total)
        is_free = np.isinf(bounds)
        if is_free.any() and not is_free.all():  # a free value gets no weight, and a bound that 0 meets
            lowered = replace(lowered, terms=tuple(atom.scaled(1.0 * ~is_free) for atom in atoms))
            return lowered.with_bounds(np.where(is_free, 0.0 if constraint.sense == "==" else constraint.sign, bounds))
        return lowered if isinstance(constraint.bound, Weight) else lowered.with_bounds(bounds)

    def _flattened(self, term: Term, name: str) -> Iterator[Atom]:
        if not term.offers("lower"):
            atom = term if isinstance(term, Atom) else _weighted_as(Opaque(term), term)
            yield atom.canonical(self._tasks, self.metric)
            return
        parts = self._parts(term, name)
        simpler = []
        for part in parts:
            if isinstance(part, Constraint):
                self._introduce(part, name, is_needed=bool(term.weights(self._tasks).any()))
            else:
                simpler += [one if term.lowers_to_bound_terms else one.bind(self._tasks) for one in total(part).terms]
        if not is_built_in(type(term)):
            _check_lowering(term, parts, simpler, self._problem)
        for place, one in enumerate(simpler):
            for atom in self._flattened(one, f"{name}.{place + 1}" if place else name):
                self.variables += atom.variables
                yield _weighted_as(atom, term)

    def _parts(self, term: Term, name: str) -> list[Term | Constraint]:
        """What a term lowers to. Epigraph variables are named after the term, and no two terms may share one."""
        parts = list(term.named(name).lower(self._tasks))
        variables = (variable for part in parts if isinstance(part, Term) for variable in part.variables)
        levels = {v.name for v in variables if isinstance(v, Epigraph) and v not in term.variables}
        if not levels.isdisjoint(self._taken):
            return self._parts(term, f"{name}_")
        self._taken |= levels
        return parts

    def _introduce(self, constraint: Constraint, owner: str, is_needed: bool) -> None:
        name = self._new_name(f"{owner}.{constraint.name}")
        if isinstance(constraint, ScalarConstraint):
            terms = (term.named(self._new_name(f"{name}.{term.name}")) for term in constraint.terms)
            constraint = replace(constraint, terms=tuple(terms))
        if is_needed:
            self.introduced.append(self.constraint(constraint.named(name)))

    def _new_name(self, wish: str) -> str:
        name = unused_name(wish, self._taken)
        self._taken.add(name)
        return name


def _weighted_as(atom: Atom, term: Term) -> Atom:
    """The atom times the term's weight, whose named factors it keeps."""
    factors = (*atom._factors, *term._factors)
    return atom._with(weight=atom.weight.times(term.weight), _factors=factors, _scale=atom._scale * term._scale)


def _repeated(atom: Atom, like: Term, tasks: Tasks) -> Atom:
    """A scalar in a constraint on several values, repeated for each."""
    if not isinstance(atom, Entries) or atom.is_vector:
        return atom
    size = like.size(tasks)
    r = atom.r.combined(sparse.csr_array(np.ones((size, 1))), np.full(size, NO_TASK))
    return atom._with(r=r, per_task=like.per_task, is_vector=True)


def _check_lowering(term: Term, parts: Sequence[object], simpler: list[Term], problem: Parts[Term]) -> None:
    """A user's `lower` that disagrees with `value` would give a false bound, so the two are compared at random."""
    tasks = problem.tasks
    rng = np.random.default_rng(0)
    if any(isinstance(part, Constraint) for part in parts) or not simpler:
        raise UnsupportedError(f"The lowering of {term.name!r} must be a list of at least one term, and of terms only.")
    declared = set(term.depends_on(problem.metric))
    for part in simpler:
        if not declared.issuperset(part.depends_on(problem.metric)):
            raise ValueError(
                f"The term {term.name!r} lowers to {part.name!r}, which reads a variable that it does not declare. "
                "Keep the variable as an attribute, or set uses_metric = True for distances under the problem's metric."
            )
        if (term.per_task and not part.per_task) or (term.is_linear and not part.is_linear) or not part.convex:
            raise ValueError(
                f"The term {term.name!r} lowers to {part.name!r}, which must be convex, and per task or linear if "
                "that term is."
            )
    for scale in np.logspace(-1, 1, _CHECKED_POINTS):
        values = {v.name: scale * _random_value(v, tasks, rng) for v in problem.variables.values()}
        point = Point(tasks, problem.metric, values)
        stated = np.atleast_1d(term.value(point))
        summands = [
            part.weighted_values(point) if term.per_task else np.array([part.weighted_value(point)]) for part in simpler
        ]
        lowered = np.sum(summands, axis=0)
        if not np.isclose(
            stated, lowered, rtol=0.0, atol=_AGREEMENT * np.nan_to_num(np.abs(summands), posinf=0.0).sum()
        ).all():
            raise ValueError(
                f"The term {term.name!r} and its lowering disagree: at a random point its value is {stated.sum():.9g}, "
                f"and the terms of `lower` add up to {lowered.sum():.9g}. Neither should include the term's weight."
            )


def _random_value(variable: Variable, tasks: Tasks, rng: np.random.Generator) -> Floats:
    return (
        variable.project(variable.start(tasks) / 2 + rng.standard_normal(variable.shape(tasks)), tasks)
        + variable.start(tasks) / 10
    )
