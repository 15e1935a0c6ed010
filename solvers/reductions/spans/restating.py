"""Writes a program in the coordinates of its spans.

The first size class gives the new program its tasks and its metric. Each further class has a copy of every
task-specific variable, of the atoms and constraints on those, and of the losses.
"""

from copy import copy
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np

from mtml_convex.formulations.atoms.atom import Atom
from mtml_convex.formulations.atoms.indicators import terms_of
from mtml_convex.formulations.atoms.metric_loss import MetricLoss
from mtml_convex.formulations.atoms.on_tasks import OnTasks
from mtml_convex.formulations.atoms.vector_atom import VectorAtom
from mtml_convex.formulations.constraint import Constraint
from mtml_convex.formulations.data.spans import JointSpan, TaskSpans
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.invariance import FROM_ZERO, is_spherical
from mtml_convex.formulations.maps.in_spans import InSpans, resized
from mtml_convex.formulations.maps.mixed import Mixed
from mtml_convex.formulations.maps.substitution import substituted
from mtml_convex.formulations.metrics.base import Variable
from mtml_convex.formulations.metrics.expressions import Affine, Constant, MatrixInequality, identity, sum_of
from mtml_convex.formulations.metrics.scalars import ScalarMultiple
from mtml_convex.formulations.metrics.spanned import Spanned, held
from mtml_convex.formulations.metrics.variables import Symmetric
from mtml_convex.formulations.naming import unused_name
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.program import Program
from mtml_convex.formulations.term import ScalarConstraint
from mtml_convex.solvers.reductions.spans.plan import Plan, SizeClass, corner, reads, task_of_rows
from mtml_convex.solvers.reductions.spans.points import InTheirSpans, Part
from mtml_convex.solvers.reductions.spans.subspace import Subspace


@dataclass(eq=False)
class _Class:
    """Some tasks in their coordinates.

    Attributes:
        positions: Theirs among all tasks, or None if they are all.
        views: Each task's basis in the coordinates of the shared matrices, or None if it has those coordinates.
        variables: The class's copy of each task-specific variable.
    """

    positions: Ints | None
    tasks: Tasks
    subspace: Subspace
    views: Floats | None
    variables: dict[Affine, Symmetric] = field(default_factory=dict)


def restated(program: Program, plan: Plan) -> InTheirSpans:
    return _Restating(program, plan).reduced()


class _Restating:
    def __init__(self, program: Program, plan: Plan) -> None:
        self._program = program
        self._plan = plan
        self._taken = {*program.all_terms, *program.constraints, *program.variables}
        self._parts: dict[str, list[Part]] = {}
        self._shared_tasks, self._shared = self._shared_space()
        self._classes = [self._in_coordinates(one) for one in plan.classes]
        self._main = self._classes[0]
        self._variables: dict[str, Variable] = {}
        for variable in program.variables.values():
            self._add_variable(variable)
        self._fixed = {
            name: self._shared.restrict(value) if program.variables[name].is_matrix else value
            for name, value in held(program.fixed).items()
        }

    def reduced(self) -> InTheirSpans:
        program = self._program
        changed = self._scope(self._main)
        changed.terms = {atom.name: atom for term in program.terms.values() for atom in self._atoms(term)}
        changed.constraints = {one.name: one for old in program.constraints.values() for one in self._constraints(old)}
        return InTheirSpans(program, changed, self._parts)

    def _shared_space(self) -> tuple[Tasks, Subspace]:
        tasks = self._program.tasks
        origins = self._plan.origins
        if origins is None:
            return tasks, Subspace(tasks.n_features)
        differences = tasks.X - np.where(origins[:, None] == FROM_ZERO, 0.0, tasks.X[origins])
        of_fixed = [value.basis for value in held(self._program.fixed).values() if isinstance(value, Spanned)]
        has_level = self._plan.shared_levels is None
        joint = JointSpan.of(tasks, differences, of_fixed, spare=has_level)
        return joint, Subspace(tasks.n_features, joint.basis, has_level)

    def _in_coordinates(self, size_class: SizeClass) -> _Class:
        tasks = self._program.tasks
        shared = self._shared
        positions = size_class.positions if len(self._plan.classes) > 1 else None
        members = tuple(tasks.members[index] for index in size_class.positions)
        if size_class.width is None:
            within = self._shared_tasks
            if isinstance(within, JointSpan):
                within = replace(within, ranks=within.ranks[size_class.positions])
            return _Class(positions, replace(within, members=members), shared, None)
        has_level = bool(self._plan.specific) and self._plan.specific_levels is None
        spans = TaskSpans.of_each(replace(tasks, members=members), size_class.width, spare=has_level)
        views = spans.basis if shared.basis is None else shared.basis.T @ spans.basis
        if has_level or shared.has_level:
            views = np.pad(views, ((0, 0), (0, int(shared.has_level)), (0, int(has_level))))
        return _Class(positions, spans, Subspace(tasks.n_features, spans.basis, has_level), views)

    def _add_variable(self, variable: Variable) -> None:
        name = variable.name
        if not isinstance(variable, Symmetric):
            self._variables[name] = variable
        elif variable not in self._plan.specific:
            self._variables[name] = resized(variable, name, self._shared.order, self._main.tasks)
            self._parts[name] = [Part(name, self._shared, level=(self._plan.shared_levels or {}).get(name, 0.0))]
        else:
            level = (self._plan.specific_levels or {}).get(name, 0.0)
            for one in self._classes:
                new_name = self._record(name, one, level)
                items = None if one is self._main else len(one.tasks)
                one.variables[variable] = resized(variable, new_name, one.subspace.order, self._main.tasks, items)
                self._variables[new_name] = one.variables[variable]

    def _record(self, name: str, one: _Class, level: float = 0.0) -> str:
        """The name of a class's copy of a variable, an atom or a constraint."""
        new_name = name if one is self._main else unused_name(name, self._taken)
        self._taken.add(new_name)
        self._parts.setdefault(name, []).append(Part(new_name, one.subspace, one.positions, level))
        return new_name

    def _scope(self, one: _Class) -> Program:
        """A program with a class's tasks and metric, and as yet no atoms."""
        scope = copy(self._program)
        scope.tasks = one.tasks
        scope.metric = self._seen(self._program.fixed_point.affine, one)
        scope.variables = self._variables
        if one is not self._main:
            scope.variables = {variable.name: variable for variable in scope.metric.variables}
        scope.fixed = self._fixed
        scope.terms = {}
        scope.constraints = {}
        return scope

    def _atoms(self, atom: Atom) -> list[Atom]:
        if isinstance(atom, VectorAtom):
            return [self._measuring(atom)]
        if not isinstance(atom, MetricLoss) and not reads(atom, self._plan.specific):
            self._parts[atom.name] = [Part(atom.name, self._shared)]
            return [atom.with_matrices(self._in_shared)]
        return [self._of_class(atom, one) for one in self._classes]

    def _of_class(self, atom: Atom, one: _Class) -> Atom:
        name = self._record(atom.name, one)
        if one.positions is not None:
            atom = atom.of_tasks(one.positions, self._program.tasks).named(name)
        if not isinstance(atom, MetricLoss):
            return atom.with_matrices(lambda matrix: self._in_class(matrix, one))
        if one is self._main:
            return atom
        scope = self._scope(one)
        scope.terms = {name: atom}
        outer_variables = tuple(self._variables[name] for name in scope.variables)
        return OnTasks(scope, atom, outer_variables)._with(_name=name, origin=atom.origin)

    def _constraints(self, constraint: Constraint) -> list[Constraint]:
        is_specific = any(reads(atom, self._plan.specific) for atom in terms_of(constraint))
        if isinstance(constraint, MatrixInequality):
            if not is_specific:
                self._parts[constraint.name] = [Part(constraint.name, self._shared)]
                return [MatrixInequality(None, self._in_shared(constraint.slack), name=constraint.name)]
            return [
                MatrixInequality(None, self._in_class(constraint.slack, one), name=self._record(constraint.name, one))
                for one in self._classes
            ]
        assert isinstance(constraint, ScalarConstraint)
        if not (is_specific and constraint.is_vector and len(self._classes) > 1):
            return [
                replace(constraint, terms=tuple(atom for term in terms_of(constraint) for atom in self._atoms(term)))
            ]
        bounds = constraint.bounds(self._program.tasks)
        return [
            replace(constraint, terms=tuple(self._of_class(atom, one) for atom in terms_of(constraint)))
            .with_bounds(bounds[one.positions])
            .named(self._record(constraint.name, one))
            for one in self._classes
        ]

    def _measuring(self, atom: VectorAtom) -> Atom:
        """In spans of the tasks, each pair is measured under what its task sees of the matrix."""
        main = self._main
        if not atom.r.blocks:
            return atom
        atom = atom.in_table(main.tasks.X, cast(JointSpan, main.tasks).errors)
        if main.views is None:
            return atom.with_matrices(self._in_shared)
        owners = task_of_rows(self._program)
        blocks = [
            block.under(self._seen(block.matrix, main, always_by_task=True), owners[block.first])
            for block in atom.r.blocks
        ]
        return atom._with(r=replace(atom.r, blocks=tuple(blocks), counts=(len(main.tasks),) * len(blocks)))

    def _in_shared(self, matrix: Affine) -> Affine:
        def restate(leaf: Affine) -> Affine:
            if isinstance(leaf, Variable):
                return cast(Affine, self._variables[leaf.name])
            return self._given(leaf, self._shared) if is_spherical(leaf) else leaf

        return substituted(matrix, restate)

    def _in_class(self, matrix: Affine, one: _Class) -> Affine:
        return substituted(matrix, lambda leaf: one.variables.get(leaf) or self._given(leaf, one.subspace))

    def _given(self, spherical: Affine, subspace: Subspace) -> Affine:
        """Multiples of I, in a subspace's coordinates."""
        value = cast(Constant, spherical).value
        if value is not None:
            return Constant(np.asarray(value)[..., :1, :1] * np.asarray(subspace.identity.value))
        is_plain = subspace.order == self._main.tasks.n_features and not subspace.has_level
        return identity if is_plain else subspace.identity

    def _seen(self, matrix: Affine, one: _Class, always_by_task: bool = False) -> Affine:
        """All that the rows of a class's tasks see of a matrix, in their coordinates."""

        def seen(core: Affine) -> Affine:
            if core in one.variables:
                return resized(cast(Symmetric, core), one.variables[core].name, one.subspace.order, one.tasks)
            if isinstance(core, ScalarMultiple):
                return ScalarMultiple(core.variable, seen(core.constant))
            if core is identity and not always_by_task:
                return identity
            if one.views is None:
                return self._in_shared(core)
            if not core.variables and not isinstance(core, Mixed) and not core.per_task and is_spherical(core):
                return Constant(np.tile(corner(core) * np.eye(one.subspace.order), (len(one.tasks), 1, 1)))
            within = InSpans(self._in_shared(core), one.views)
            return within if core.variables else Constant(within.evaluate({}, self._shared_tasks))

        def scaled(factor: float, core: Affine) -> Affine:
            part = seen(core)
            return replace(part, whole=factor * part.whole) if isinstance(part, InSpans) else factor * part

        return sum_of([scaled(*part.unscaled) for part in matrix.summands])
