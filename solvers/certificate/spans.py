"""The features on which a matrix's gradient has to be tested.

A gradient that only distances make is a sum of multiples of z zᵀ. Where one feature of the differences z is exactly a
combination of others, such as a repeated column, the gradient is singular. It is then PSD just if its principal
submatrix on those other features is.
"""

from collections.abc import Container, Iterable, Sequence

import numpy as np

from mtml_convex.formulations.atoms.atom import Atom
from mtml_convex.formulations.atoms.indicators import Indicator, terms_of
from mtml_convex.formulations.metrics.base import Cone, Variable
from mtml_convex.formulations.numerics.arrays import Bools, Floats
from mtml_convex.formulations.numerics.linalg import as_stack, symmetrise
from mtml_convex.formulations.numerics.rounding import Relations, column_relations
from mtml_convex.formulations.program import Program


class Spans:
    """It holds for any multipliers of `atoms`, which must be all that the Lagrangian has."""

    def __init__(self, program: Program, atoms: Iterable[Atom]) -> None:
        self._program = program
        self._atoms: list[Atom] = []
        for atom in atoms:
            self._atoms += terms_of(atom.constraint) if isinstance(atom, Indicator) else [atom]
        self._tested: dict[Variable, Bools] = {}
        self._relations: dict[tuple[Variable, ...], Relations | None] = {}

    def tested_part(self, variable: Variable, gradient: Floats) -> Floats:
        """The variable's gradient as a stack, with zeros in the entries that need no test."""
        if variable not in self._tested:
            self._tested[variable] = self._tested_entries(variable)
        return symmetrise(as_stack(gradient)) * self._tested[variable]

    def tests_all_of(self, variable: Variable) -> bool:
        """Whether no entry of the variable's gradient is left out of the test."""
        return bool((self._tested_entries(variable) == variable.present(self._program.tasks)).all())

    def relations(self, variables: Sequence[Variable], quadratic: Container[str]) -> Relations | None:
        """Those that hold for the gradients in all these matrices, but for what the `quadratic` atoms add."""
        key = tuple(variables)
        if key not in self._relations:
            atoms = [atom for atom in self._readers(variables) if atom.name not in quadratic]
            self._relations[key] = self._among(atoms, range(len(self._program.tasks)), variables[0])
        return self._relations[key]

    def _tested_entries(self, variable: Variable) -> Bools:
        tasks = self._program.tasks
        atoms = self._readers([variable])
        kept = []
        for indices in np.arange(len(tasks)).reshape((-1, 1) if variable.per_task else (1, -1)).tolist():
            if (relations := self._among(atoms, indices, variable)) is None:
                return variable.present(tasks)
            kept.append(relations.kept)
        columns = np.array(kept)
        return variable.present(tasks) if columns.all() else columns[:, :, None] & columns[:, None, :]

    def _readers(self, variables: Sequence[Variable]) -> list[Atom]:
        return [atom for atom in self._atoms if not set(variables).isdisjoint(atom.depends_on(self._program.metric))]

    def _among(self, atoms: list[Atom], indices: Sequence[int], variable: Variable) -> Relations | None:
        """None unless the atoms see the variable only through distances in these tasks."""
        tasks = self._program.tasks
        present = variable.present(tasks)
        if variable.cone is Cone.FREE or not present.all() or len(present) != tasks.n_features or not atoms:
            return None
        pairs = []
        for atom in atoms:
            for index in indices:
                if (ends := atom.measured_pairs(tasks, index)) is None:
                    return None
                pairs.append(np.hstack(ends))
        return column_relations(*np.hsplit(np.unique(np.vstack(pairs), axis=0), 2))
