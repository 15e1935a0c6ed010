"""The interface of a reduction, after CVXPY's: `accepts`, `apply`, and then `invert` for the solution."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mtml_convex.formulations.atoms.comparisons import HingeMultipliers
from mtml_convex.formulations.atoms.metric_loss import metric_losses
from mtml_convex.formulations.metrics.spanned import Compact, gathered, held
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.program import Program
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.core.options import Options
from mtml_convex.solvers.core.solution import CONTRADICTION, AnySolution, Solution, Status, conflict_note, contradicts

Solver = Callable[[Program, Options], AnySolution]


class PrimalDual(NamedTuple):
    """Values of some variables and some multipliers, by name. Either may be missing."""

    values: Values | None
    multipliers: Multipliers | None = None


class Reduction(ABC):
    """A way to restate programs. An instance holds its settings, and nothing of any one program."""

    #: Whether it is a mere change of basis: every point has an image, and every term keeps its name and its value.
    is_change_of_basis: ClassVar[bool] = False

    def accepts(self, program: Program) -> bool:
        """Whether the reduction is valid for this program, and worth its cost."""
        return True

    @abstractmethod
    def apply(self, program: Program) -> "Reduced":
        """Restate a program that it accepts."""


@dataclass(frozen=True, eq=False)
class Reduced:
    """A restated program, with the maps between its points and the original's. By default they change nothing.

    In a presolve, every lower bound of `program` must be one of `original`, rounding included.
    """

    original: Program
    program: Program

    #: The share of the tolerance that the solver gets. The rest is for the rounding of `invert`.
    tolerance_share: ClassVar[float] = 1.0
    #: Whether the original may be certified where the restated program is not.
    may_lose_accuracy: ClassVar[bool] = False
    #: Whether `program` may have a lower optimum than `original`.
    is_relaxation: ClassVar[bool] = False

    def restrict(self, point: PrimalDual) -> PrimalDual:
        """A point of `program` near this one of `original`, as for a warm start."""
        return point

    def invert(self, point: PrimalDual) -> PrimalDual:
        """The point of `original` that this one of `program` stands for."""
        return point

    def restrict_options(self, options: Options) -> Options:
        start = self.restrict(PrimalDual(options.start, options.start_multipliers))
        return replace(
            options,
            tol=self.tolerance_share * options.tol,
            atol=self.tolerance_share * options.atol,
            start=start.values,
            start_multipliers=start.multipliers,
        )

    def invert_result(self, result: AnySolution, options: Options) -> AnySolution | None:
        """The result for `original`, or None if no feasible point comes of this one.

        The objective is evaluated again, unless the matrices are too large to be formed.
        """
        point = self.invert(PrimalDual(result.variables, result.multipliers))
        if point.values is None or isinstance(point.values, Compact):
            return self.reported(result, point, result.terms, options)
        terms = self.original.declared_term_values(self.original.point(point.values), {})
        return self.reported(result, point, terms, options)

    def refined(
        self, result: AnySolution, inverted: AnySolution, solver: Solver[AnySolution], options: Options
    ) -> AnySolution:
        """`inverted`, or a better result if mapping `result` back lost what further solves of `program` can regain."""
        return inverted

    def calls_for_another_attempt(self, result: Solution, inverted: Solution) -> bool:
        """Whether `original` should be solved without this reduction, given the result in both forms."""
        is_suspect = self.is_relaxation or (self.may_lose_accuracy and result.status is Status.INACCURATE)
        return is_suspect and inverted.status is Status.INACCURATE

    def reported(
        self, result: AnySolution, point: PrimalDual, terms: Mapping[str, float] | None, options: Options
    ) -> AnySolution:
        """`result` at a feasible point of `original` with these terms, and with the status that its gap earns."""
        declared = self.original.declared
        result = replace(result, problem=declared, multipliers=point.multipliers)
        if result.conflict:  # the note named the restated constraints
            return replace(result, notes=(conflict_note(result.conflict), *result.notes[1:]))
        if point.values is None or terms is None:
            return result
        variables = {name: value for name, value in held(point.values).items() if name in declared.variables}
        objective = sum(terms.values())
        bound = result.lower_bound
        if contradicts(bound, terms):
            bound = None
            result = replace(result, notes=(*result.notes, CONTRADICTION))
        status = result.status
        if status is not Status.INTERRUPTED and options.proves(objective, bound):
            status = Status.OPTIMAL
        elif status is Status.OPTIMAL:
            status = Status.INACCURATE
        return replace(
            result,
            status=status,
            objective=objective,
            lower_bound=None if bound is None else min(bound, objective),
            variables=gathered(variables),
            terms=terms,
        )


def matrices_through(
    program: Program,
    point: PrimalDual,
    primal_map: Callable[[Floats], Floats],
    dual_map: Callable[[Floats], Floats] | None = None,
) -> PrimalDual:
    """A point in another basis of the features. Dual matrices change as primal ones do, unless there is a `dual_map`.

    The multipliers of a loss, and those that are points of tangency, hold primal matrices.
    """
    not_matrices = {name for name, variable in program.variables.items() if not variable.is_matrix}
    losses = metric_losses(program.all_terms)

    def mapped(name: str, given: Any, is_primal: bool) -> Any:
        if isinstance(given, HingeMultipliers) and given.reference is not None:
            return replace(given, reference=mapped(name, given.reference, is_primal=True))
        if isinstance(given, Mapping):
            return {key: mapped(key, value, is_primal=True) for key, value in given.items()}
        if name in not_matrices or getattr(given, "shape", ())[-2:] != (program.tasks.n_features,) * 2:
            return given
        matrices = np.asarray(given)
        change = primal_map if is_primal or dual_map is None else dual_map
        return change(matrices) if np.isfinite(matrices).all() else matrices

    values, multipliers = point
    return PrimalDual(
        values and mapped("", values, is_primal=True),
        multipliers and {name: mapped(name, given, name in losses) for name, given in multipliers.items()},
    )
