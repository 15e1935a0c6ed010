"""The canonical form of a convex problem.

    minimise  Σ_k w_k · f_k(A_k x + b_k)   subject to   Σ_k g_k(C_k x + e_k) ≤ c,   S(x) ⪰ 0,   x in a product of cones

Each f and g is an atom, each A and C a structured linear map, and each S an aligned matrix expression.
"""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

from mtml_convex.formulations.atoms.atom import Atom
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.lowering import (
    Lowering,
    constraints_with_atoms,
    least_levels,
    lowered_parts,
    values_by_origin,
)
from mtml_convex.formulations.metrics.expressions import Affine, MatrixInequality
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import Epigraph
from mtml_convex.formulations.naming import unused_name
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.rotated import Rotation, rotation_for, values_on_principal_axes
from mtml_convex.formulations.term import Term


class Program(Problem):
    """A problem whose terms are all atoms, with canonical arguments. `lower` makes one.

    An atom that is all of a term, or the first part of it, has that term's name.

    Attributes:
        source: The declared problem. It is None once anything has been changed, as by a reduction.
    """

    terms: dict[str, Atom]  # type: ignore[assignment]
    source: Problem | None = None

    if TYPE_CHECKING:

        @property
        def all_terms(self) -> dict[str, Atom]: ...  # type: ignore[override]

        @cached_property
        def varying_terms(self) -> dict[str, Atom]: ...  # type: ignore[override]

    @property
    def declared(self) -> Problem:
        """The problem that a result is reported for."""
        return self.source or self

    def with_atoms(self, restate: Callable[[Atom], Atom]) -> Self:
        """The program with another atom for each of its objective and of its scalar constraints."""
        changed = copy(self)
        changed.terms = {name: restate(atom) for name, atom in self.terms.items()}
        changed.constraints = constraints_with_atoms(self.constraints, restate)
        return changed

    def with_tasks(self, tasks: Tasks, errors: Floats) -> Self:
        """The same atoms on the same rows in other coordinates, which rounding has changed by at most `errors`."""
        changed = self.with_atoms(lambda atom: atom.in_table(tasks.X, errors))
        changed.tasks = tasks
        return changed

    def with_matrices(self, restate: Callable[[Affine], Affine]) -> Self:
        """The program with another expression for its affine metric, and for each matrix argument of its atoms."""
        changed = self.with_atoms(lambda atom: atom.with_matrices(restate))
        changed.metric = restate(self.fixed_point.affine)
        changed.constraints = changed.constraints | {
            name: MatrixInequality(None, restate(constraint.slack), name=name)
            for name, constraint in self.constraints.items()
            if isinstance(constraint, MatrixInequality)
        }
        return changed

    def newly_named(self, wish: str, atoms: Sequence[Atom]) -> dict[str, Atom]:
        """Further atoms, by names that nothing in the program has."""
        named: dict[str, Atom] = {}
        for atom in atoms:
            name = unused_name(wish, {*self.all_terms, *self.constraints, *self.variables, *named})
            named[name] = atom.named(name)
        return named

    def term_values(self, values: Mapping[str, object]) -> dict[str, float]:
        """Each weighted atom, in the program's own coordinates."""
        point = self.point(values)
        return {name: atom.weighted_value(point) for name, atom in self.terms.items()}

    def lifted(self, values: Mapping[str, object]) -> dict[str, Floats]:
        """Values of the declared variables, with each epigraph variable at the least value that is feasible."""
        levels = [variable for variable in self.primary.values() if isinstance(variable, Epigraph)]
        given = self.check_values(values)
        return given | least_levels(levels, self.constraints, lambda least: self.point({**given, **least}))

    def declared_term_values(self, point: Point, known: Mapping[str, float]) -> dict[str, float]:
        """Each declared term's weighted value, unless it is `known`: from the declaration if that still applies."""
        if self.source is not None:
            if (accurate := values_on_principal_axes(self, self.fixed, point)) is not None:
                return accurate
            point = Point(self.tasks, self.source.metric, point.values, context=point.context)
            return {
                name: known[name] if name in known else term.weighted_value(point)
                for name, term in self.source.terms.items()
            }
        return values_by_origin(self.terms, point, known)


@dataclass(frozen=True, eq=False)
class Rotated:
    """`program` is the original one with its rows, and so its matrices, in the basis of the `rotation`."""

    program: Program
    rotation: Rotation

    def enter(self, values: Values) -> dict[str, Floats]:
        return self.rotation.enter(values, self.program.variables)


def on_principal_axes(program: Program) -> Rotated | None:
    """None unless the columns are nearly collinear and the program is the same in every orthonormal basis."""
    rotation = rotation_for(program, program.fixed)
    if rotation is None:
        return None
    return Rotated(program.with_tasks(rotation.tasks, rotation.errors), rotation)


def lower(problem: Problem) -> Program:
    """The canonical form of a problem. That of a program is the program itself."""
    if isinstance(problem, Program):
        return problem
    parts = lowered_parts(problem)
    program = Program.__new__(Program)
    program.name = problem.name
    program.tasks = problem.tasks
    program.metric = parts.metric
    program.terms = parts.terms
    program.constraints = parts.constraints
    program.variables = parts.variables
    program.fixed = problem.fixed
    program.context = problem.context
    program.source = problem
    return program


def atoms_of(term: Term, problem: Problem) -> list[Atom]:
    """The atoms of one of a problem's terms, which must introduce no constraint."""
    lowering = Lowering(problem)
    atoms = lowering.atoms(term)
    if lowering.introduced:
        raise UnsupportedError(f"The term {term.name!r} stands for constraints, which only a convex problem can have.")
    return atoms
