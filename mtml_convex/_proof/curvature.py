"""Witnesses for the squared terms, from the certificate's minimum over the matrices that they curve.

The certificate finds the gradients S in the dual cones that leave the best bound, and adds the minimum in closed form.
The checker knows no such form. So each squared term takes its tangent at the minimiser, where the Lagrangian's gradient
is S.
"""

import numpy as np

from mtml_convex._proof.checker import Json
from mtml_convex._proof.witnesses import inside_psd, rounding_margin
from mtml_convex.formulations.atoms.sum_squares import SumSquares
from mtml_convex.formulations.metrics.base import Cone
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.program import Program
from mtml_convex.solvers.certificate.quadratic import QuadraticMinimum
from mtml_convex.solvers.certificate.spans import Spans
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.core.quadratic_form import QuadraticForm


class Curvature:
    """That of the squared terms, which are given by their position in the file and weighted as in the Lagrangian.

    Attributes:
        strictly_convex: The variables in which these terms are strictly convex.
        can_absorb: Whether they can take up any gradient at all.
    """

    def __init__(self, program: Program, squares: dict[int, SumSquares]) -> None:
        self._tasks = program.tasks
        self._form = QuadraticForm(program, {atom.name: atom for atom in squares.values()})
        self._squares = {k: atom for k, atom in squares.items() if atom.name in self._form.terms}
        self._variables = [program.primary[name] for name in self._form.slots]
        # The checker tests whole gradients, so no relation between the columns may be used.
        self._minimum = QuadraticMinimum(self._form, self._variables, Spans(program, ()), is_flat=False)
        self.strictly_convex = {variable.name for variable in self._variables if self._minimum.holds(variable)}
        self.can_absorb = any(not np.all(self._minimum.flat.get(variable, False)) for variable in self._variables)

    def targets(
        self, gradients: Values, witnesses: list[Json], at: Values, given: Multipliers, margin: float
    ) -> Floats:
        """The stack of the gradients S, inside their cones by `margin` times the rounding of what adds up to them."""
        stack = self._stack(gradients)
        cones = {name: cone for name in self._form.slots if isinstance(cone := given.get(name), np.ndarray)}
        best = self._minimum.best_cones(stack, self._stack(at), self._stack({**gradients, **cones}))
        present = self._stack({variable.name: 1.0 * variable.present(self._tasks) for variable in self._variables}) > 0
        targets = np.where(present, inside_psd(best * present), best)
        sizes = np.abs(targets) + np.abs(stack)
        for k, atom in self._squares.items():
            sizes += self._stack(atom.operand.adjoint_sizes(self._as_operand(atom, witnesses[k]["gradient"])))
        takes_margin = {
            variable.name: np.ones(())
            for variable in self._variables
            if variable.cone is not Cone.FREE and variable.name in self.strictly_convex
        }
        return targets + self._stack(takes_margin) * rounding_margin(sizes, margin)

    def changes(self, gradients: Values, targets: Floats) -> dict[int, Floats]:
        """By the term's position, what to add to its gradient for the Lagrangian's to reach the targets."""
        steps = self._form.unstack(self._minimum.times_inverse(targets - self._stack(gradients)))
        return {
            k: atom.item_weights(self._tasks)[:, None, None] * atom.operand.change(steps, self._tasks)
            for k, atom in self._squares.items()
            if any(variable.name in steps for variable in atom.variables)
        }

    def _stack(self, values: Values) -> Floats:
        """Variables may be left out, and a value may stand for all of a variable's matrices."""
        d = self._form.order
        stack = np.zeros((self._form.size, d, d))
        for name, slots in self._form.slots.items():
            stack[slots] = values.get(name, 0.0)
        return stack

    @staticmethod
    def _as_operand(atom: SumSquares, stack: Floats) -> Floats:
        return stack if atom.operand.is_stacked else stack[0]
