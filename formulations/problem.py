"""A problem: tasks, a metric, and an objective over constrained variables."""

from collections.abc import Hashable, Iterable, Mapping
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from mtml_convex.formulations.atoms.indicators import terms_of, violations
from mtml_convex.formulations.constraint import IN_OBJECTIVE, Constraint
from mtml_convex.formulations.data.neighbours import split_by_task
from mtml_convex.formulations.data.tasks import Tasks, check_tasks
from mtml_convex.formulations.declaration import FEASIBILITY, check_constraints, check_terms, listed_constraints
from mtml_convex.formulations.errors import DataWarning, silenced
from mtml_convex.formulations.lowering import lowered_parts
from mtml_convex.formulations.metrics.base import Expression, Metric, Variable
from mtml_convex.formulations.metrics.expressions import MatrixInequality
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.scalars import ScalarArithmetic
from mtml_convex.formulations.metrics.spanned import Compact, InSpan, Spanned, gathered, held
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.metrics.vectors import Vector
from mtml_convex.formulations.naming import constraints_by_name, terms_by_name, variables_by_name
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints, Values
from mtml_convex.formulations.numerics.context import IDLE, Context
from mtml_convex.formulations.numerics.linalg import is_nearly_psd
from mtml_convex.formulations.numerics.types import PerTask
from mtml_convex.formulations.relaxation import relaxed_parts
from mtml_convex.formulations.rotated import is_nearly_collinear, values_on_principal_axes
from mtml_convex.formulations.term import Objective, ScalarConstraint, Term, total
from mtml_convex.formulations.typeset import typeset
from mtml_convex.formulations.values import TaskMetrics, checked_value
from mtml_convex.formulations.weight import Weight


class Problem:
    """Minimise `objective`, whose losses measure distances with `metric`, subject to `constraints`.

    Args:
        tasks: The data.
        metric: A matrix expression that is PSD by construction or by one of the constraints, such as `M0 + M`; or a
            factored or neural metric, which makes the problem non-convex.
        objective: A term, or a weighted sum of terms.
        name: What results and messages call the problem.
        constraints: Such as `Trace(M) <= 1` or `M << 2 * identity`.

    Attributes:
        terms: The objective's terms by name.
        constraints: The constraints by name.
        variables: The variables by name, fixed ones included.
        fixed: The values of the variables that `fix` has made constant.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> train, test = mc.datasets.digit_tasks(2, classes=2, per_class=6, n_features=3)
        >>> M0, M = F.PSD("M0"), F.PSD("M", per_task=True)
        >>> objective = F.TripletLoss().named("loss") + F.Weight(0.1, "gamma") * F.Frobenius(M).named("ridge")
        >>> problem = F.Problem(train, M0 + M, objective, constraints=[(F.Trace(M0) <= 1).named("budget")])
        >>> problem
        Problem('custom': 2 tasks, 3 features; variables M0, M; terms loss, ridge; constraints budget)
        >>> mc.solve(problem.reweight(gamma=1.0)).status.value
        'optimal'
    """

    #: In a solver's copy of the problem, the solve's deadline, interrupt and threads.
    context = IDLE

    def __init__(
        self,
        tasks: Tasks,
        metric: Metric,
        objective: Term | Objective | ScalarArithmetic,
        name: str = "custom",
        *,
        constraints: Iterable[Constraint] = (),
    ) -> None:
        self.tasks = check_tasks(tasks)
        if not isinstance(metric, Metric):
            raise TypeError(f"metric must be a PSD variable, a sum of them or another Metric; got {metric!r}.")
        if isinstance(objective, Constraint):
            raise TypeError(IN_OBJECTIVE)
        if isinstance(objective, Vector):
            raise TypeError("A vector is no objective. Make a term of it, as in Sum(r) or Sum(r, 'hinge').")
        if not isinstance(objective, Term | Objective | ScalarArithmetic):
            raise TypeError(f"objective must be a term or a sum of terms; got {type(objective).__name__}.")
        metric.check(tasks)
        terms = total(objective).terms
        declared = listed_constraints(constraints)
        bounded = [
            term for constraint in declared if isinstance(constraint, ScalarConstraint) for term in constraint.terms
        ]
        slacks = [constraint.slack for constraint in declared if isinstance(constraint, MatrixInequality)]
        for slack in slacks:
            slack.check(tasks)
        self.name = name
        self.metric = metric
        parts: tuple[Expression | Term, ...] = (metric, *terms, *bounded, *slacks)
        self.variables = variables_by_name([variable for part in parts for variable in part.variables])
        self.terms = terms_by_name([term.bind(tasks) for term in terms], reserved=set(self.variables))
        self.constraints = constraints_by_name(declared, tasks, reserved={*self.variables, *self.terms})
        for term in self._stated_terms:
            term.weights(tasks)  # refuses weights that do not match the tasks
        check_terms(tasks, metric, self.all_terms, self.variables)
        check_constraints(tasks, metric, self.constraints.values())
        self.fixed: dict[str, Floats] | Compact = {}
        self._check_fixed_constraints()

    def __setattr__(self, name: str, value: object) -> None:
        """A problem is changed by setting an attribute of a copy, which outdates what was derived from the others."""
        for derived in ("auxiliary", "primary", "varying_terms", "_open_constraints", "source"):
            vars(self).pop(derived, None)
        super().__setattr__(name, value)

    def in_context(self, context: Context) -> Self:
        """A copy for a solver to work on. Nothing else changes, so what was derived stays."""
        changed = copy(self)
        vars(changed)["context"] = context
        return changed

    @property
    def scalar_constraints(self) -> dict[str, ScalarConstraint]:
        """The constraints on terms and vectors by name, without the linear matrix inequalities."""
        return {name: one for name, one in self.constraints.items() if isinstance(one, ScalarConstraint)}

    @property
    def all_terms(self) -> dict[str, Term]:
        """The terms of the objective and of the scalar constraints, and the matrix inequalities as terms."""
        return self.terms | {term.name: term for one in self.constraints.values() for term in terms_of(one)}

    @property
    def free(self) -> dict[str, Variable]:
        """The variables that are not fixed."""
        return {name: variable for name, variable in self.variables.items() if name not in self.fixed}

    @cached_property
    def auxiliary(self) -> dict[str, Variable]:
        """The free variables, such as Ω, that follow in closed form from the others."""
        return {v.name: v for term in self._stated_terms for v in term.auxiliary if v.name not in self.fixed}

    @cached_property
    def primary(self) -> dict[str, Variable]:
        """The free variables that are not auxiliary."""
        auxiliary = self.auxiliary
        return {name: variable for name, variable in self.free.items() if name not in auxiliary}

    @cached_property
    def varying_terms(self) -> dict[str, Term]:
        """The terms that have some weight and depend on a primary variable."""
        primary = self.primary
        return {
            name: term
            for name, term in self.terms.items()
            if any(v.name in primary for v in term.depends_on(self.metric)) and term.weights(self.tasks).any()
        }

    @property
    def _stated_terms(self) -> list[Term]:
        return [
            *self.terms.values(),
            *(term for constraint in self.scalar_constraints.values() for term in constraint.terms),
        ]

    @property
    def fixed_point(self) -> Point:
        """The fixed variables alone."""
        return Point(self.tasks, self.metric, self.fixed, context=self.context)

    def start(self) -> dict[str, Floats]:
        """A plain point inside the sets of the primary variables."""
        return {name: variable.start(self.tasks) for name, variable in self.primary.items()}

    @property
    def nonconvex_parts(self) -> tuple[str, ...]:
        """In words, whatever keeps the problem from being convex."""
        parts = [
            f"the term {name!r}" + (", an estimate in closed form that is not minimised" if term.closed_form else "")
            for name, term in self.terms.items()
            if not term.convex
        ]
        if not self.metric.convex:
            names = checks.listing(dict.fromkeys(variable.name for variable in self.metric.variables))
            parts.insert(0, f"the metric ({type(self.metric).__name__}), which is not linear in {names}")
        return tuple(parts)

    @property
    def convex(self) -> bool:
        """Whether the metric is affine in the variables and every term is convex."""
        return not self.nonconvex_parts

    @property
    def neighbours(self) -> dict[Hashable, Ints] | None:
        """Each task's (anchor, target) pairs of table rows, if a loss uses target neighbours."""
        for term in self._stated_terms:
            if (targets := term.chosen_targets()) is not None:
                return split_by_task(self.tasks, targets)
        return None

    def point(self, values: Mapping[str, object]) -> Point:
        """`values` checked, with the fixed variables and any auxiliary ones left out filled in.

        Args:
            values: An array for each free variable, by name, as `Result.variables` holds them.

        Returns:
            The point at which terms are evaluated.
        """
        known = {**self.fixed, **self.check_values(values)}
        missing = [name for name in self.free if name not in known and name not in self.auxiliary]
        if missing:
            raise ValueError(
                f"Values are needed for {checks.listing(n for n in self.free if n not in self.auxiliary)}; "
                f"got none for {checks.listing(missing)}. verify can minimise over variables left out."
            )
        point = Point(self.tasks, self.metric, known, context=self.context)
        for term in self._stated_terms:
            if any(variable.name not in known for variable in term.auxiliary):
                known.update(term.best_auxiliary(point) | known)
        return point

    def check_values(self, values: Mapping[str, object]) -> dict[str, Floats]:
        """Values for some variables, as arrays of the right shapes. A per-task one may be keyed by task."""
        if not isinstance(values, Mapping):
            raise TypeError(f"Values must map the names {checks.listing(self.free)} to arrays; got {type(values)}.")
        checked = {}
        for name, value in values.items():
            if name not in self.variables:
                raise ValueError(f"There is no variable {name!r}; the variables are {checks.listing(self.variables)}.")
            checked[name] = checked_value(self.variables[name], value, self.tasks)
            if name in self.fixed and not np.array_equal(checked[name], self.fixed[name]):
                raise ValueError(f"{name} is fixed in this problem; got another value for it. Leave it out.")
        return checked

    def check_held(self, values: Mapping[str, object]) -> Values:
        """As `check_values`, but matrices that are held in a span stay so."""
        if not isinstance(values, Compact):
            return self.check_values(values)
        shapes = {name: variable.shape(self.tasks) for name, variable in self.free.items()}
        kept = {n: one for n, one in values.held.items() if isinstance(one, InSpan) and one.shape == shapes.get(n)}
        kept |= {n: one for n, one in values.held.items() if n in self.fixed and one is held(self.fixed)[n]}
        return Compact(kept | self.check_values(Compact({n: one for n, one in values.held.items() if n not in kept})))

    def term_values(self, values: Mapping[str, object]) -> dict[str, float]:
        """Each weighted term, over all pairs or triplets.

        Args:
            values: An array for each free variable, by name, as `Result.variables` holds them.

        Returns:
            Each term's value times its weight, by the term's name.
        """
        point = self.point(values)
        if self.convex and is_nearly_collinear(self.tasks):
            on_axes = values_on_principal_axes(lowered_parts(self), self.fixed, point)
            if on_axes is not None:
                return on_axes
        return {name: term.weighted_value(point) for name, term in self.terms.items()}

    def objective(self, values: Mapping[str, object]) -> float:
        """The objective, over all pairs or triplets. Whether `values` are feasible is for `verify` to say.

        Args:
            values: An array for each free variable, by name, as `Result.variables` holds them.

        Returns:
            The sum of the weighted terms.
        """
        return sum(self.term_values(values).values())

    def metrics(self, values: Mapping[str, object]) -> Mapping[Hashable, Floats]:
        """Each task's whole metric, by task name.

        Args:
            values: An array for each free variable, by name, as `Result.variables` holds them.

        Returns:
            A mapping that builds a d × d matrix when a task is looked up.
        """
        return TaskMetrics(self.tasks, self.metric, {**held(self.fixed), **held(self.check_held(values))})

    def fix(self, /, **values: object) -> "Problem":
        """The same problem with some variables held at given values.

        Args:
            values: An array for each variable to hold, by name. It must lie in the variable's set.

        Returns:
            A new problem. This one is left as it was.

        Examples:
            >>> import numpy as np
            >>> import mtml_convex as mc
            >>> from mtml_convex import formulations as F
            >>> train, test = mc.datasets.digit_tasks(2, classes=2, per_class=6, n_features=3)
            >>> list(F.mt_lmnn(train).fix(M0=np.eye(3)).free)
            ['M']
        """
        fixed = copy(self)
        fixed.fixed = kept = {name: value for name, value in held(self.fixed).items() if name not in values}
        spanned = {name: value for name, value in values.items() if self._is_psd_in_a_span(name, value)}
        for name, value in fixed.check_values({name: values[name] for name in values if name not in spanned}).items():
            violation = self.variables[name].violation(value, self.tasks)
            if violation > FEASIBILITY or (isinstance(self.variables[name], PSD) and not is_nearly_psd(value)):
                raise ValueError(
                    f"{name} must be a valid {type(self.variables[name]).__name__} value to be fixed; it lies "
                    f"outside that set by {violation:.1e} of its size. "
                    f"Use problem.variables[{name!r}].project(value, problem.tasks)."
                )
            kept[name] = value.copy()
        fixed.fixed = gathered(kept | spanned)
        fixed._check_fixed_constraints()
        return fixed

    def _is_psd_in_a_span(self, name: str, value: object) -> bool:
        if not isinstance(value, Spanned) or self.variables.get(name) != PSD(name):
            return False
        return value.shape == (self.tasks.n_features,) * 2 and bool(value.level >= 0) and is_nearly_psd(value.core)

    def with_parts(self, terms: Mapping[str, Term], constraints: Mapping[str, Constraint]) -> Self:
        """The same tasks and metric under other terms and constraints, which are bound and named already."""
        changed = copy(self)
        changed.terms = dict(terms)
        changed.constraints = dict(constraints)
        used = {v.name for v in self.metric.variables} | {
            v.name for t in changed.all_terms.values() for v in t.variables
        }
        changed.variables = {name: variable for name, variable in self.variables.items() if name in used}
        changed.fixed = gathered({name: value for name, value in held(self.fixed).items() if name in used})
        return changed

    @property
    def open_constraints(self) -> dict[str, Constraint]:
        """Those that hold a free variable and bound something."""
        return dict(self._open_constraints)

    @cached_property
    def _open_constraints(self) -> dict[str, Constraint]:
        return {name: one for name, one in self.constraints.items() if not (self._is_fixed(one) or self._is_void(one))}

    def _is_fixed(self, constraint: Constraint) -> bool:
        return all(v.name in self.fixed for term in terms_of(constraint) for v in term.depends_on(self.metric))

    def _is_void(self, constraint: Constraint) -> bool:
        return isinstance(constraint, ScalarConstraint) and bool(np.isinf(constraint.bounds(self.tasks)).all())

    def _check_fixed_constraints(self) -> None:
        for name in (name for name, constraint in self.constraints.items() if self._is_fixed(constraint)):
            if (worst := violations(self.constraints[name], self.fixed_point).max()) > FEASIBILITY:
                values = "fixed values" if self.fixed else "given matrices"
                raise ValueError(
                    f"The {values} must meet the constraint {name!r}; they miss it by {worst:.1e} of its size."
                )

    @property
    def weights(self) -> dict[str, PerTask]:
        """The values of the named weights."""
        held = [weight for term in self._stated_terms for weight in term.named_weights()]
        held += [
            constraint.bound for constraint in self.scalar_constraints.values() if isinstance(constraint.bound, Weight)
        ]
        return {weight.name: weight.value for weight in reversed(held) if weight.name is not None}

    def reweight(self, /, **values: PerTask) -> "Problem":
        """The same problem under other values of its named `Weight`s, with the same neighbours.

        Args:
            values: A new value for some of `weights`, by name: one number, or one for each task.

        Returns:
            A new problem. This one is left as it was.

        Examples:
            >>> import mtml_convex as mc
            >>> from mtml_convex import formulations as F
            >>> train, test = mc.datasets.digit_tasks(2, classes=2, per_class=6, n_features=3)
            >>> F.mt_lmnn(train).reweight(gamma=5.0).weights["gamma"]
            5.0
        """
        if unknown := [name for name in values if name not in self.weights]:
            known = (
                f"the named weights {checks.listing(sorted(self.weights), 20)}" if self.weights else "no named weight"
            )
            raise ValueError(
                f"{self.name} has {known}; got {checks.listing(unknown)}. Name one as in Weight(1.0, 'gamma') * term; "
                "any other setting needs a new problem."
            )
        terms = {name: term.reweighted(values) for name, term in self.terms.items()}
        changed = self.with_parts(
            terms, self.constraints | {n: c.reweighted(values) for n, c in self.scalar_constraints.items()}
        )
        for term in changed._stated_terms:
            term.check_weights(self.tasks)
        check_constraints(self.tasks, self.metric, changed.scalar_constraints.values(), with_metric=False)
        changed._check_fixed_constraints()
        return changed

    def relaxation(self) -> "Problem":
        """A convex problem whose optimum is at most this one's. A convex problem is its own.

        Factors give way to full PSD matrices `M`, so the bound holds at every rank. A non-negative penalty on them is
        dropped, and fixed ones are set free. A closed-form estimate becomes the projection that it is.

        Returns:
            The convex problem.

        Examples:
            >>> import mtml_convex as mc
            >>> from mtml_convex import formulations as F
            >>> train, test = mc.datasets.digit_tasks(2, classes=2, per_class=6, n_features=3)
            >>> problem = F.lmca(train, rank=2)
            >>> problem.convex, problem.relaxation().convex
            (False, True)
        """
        if self.convex:
            return self
        metric, objective = relaxed_parts(self.name, self.metric, self.terms, self.variables)
        with silenced(DataWarning):  # given when this problem was built
            relaxation = Problem(
                self.tasks, metric, objective, f"{self.name}_relaxation", constraints=self.constraints.values()
            )
        return relaxation.fix(**{name: value for name, value in self.fixed.items() if name in relaxation.variables})

    def latex(self) -> str:
        """The problem as a LaTeX formula, without the delimiters of math mode."""
        return typeset(
            self.tasks,
            self.metric,
            self.terms.values(),
            self.variables.values(),
            self.fixed,
            list(self.constraints.values()),
        )

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"

    def __repr__(self) -> str:
        return (
            f"Problem({self.name!r}: {len(self.tasks)} tasks, {self.tasks.n_features} features; "
            f"variables {', '.join(self.free)}; terms {', '.join(self.terms)}"
            + (f"; constraints {', '.join(self.constraints)})" if self.constraints else ")")
        )


def check_problem(problem: object) -> Problem:
    if not isinstance(problem, Problem):
        raise TypeError(
            f"problem must be a Problem, such as formulations.mt_lmnn(tasks); got {type(problem).__name__}."
        )
    return problem
