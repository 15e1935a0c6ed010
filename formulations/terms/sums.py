"""Sums over an affine vector, and the largest of a per-task term's values."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from mtml_convex.formulations.atoms.linear import Entries
from mtml_convex.formulations.atoms.shape_sum import ShapeSum
from mtml_convex.formulations.atoms.vector_atom import as_vector
from mtml_convex.formulations.constraint import Constraint
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import NotConvexError, UnsupportedError
from mtml_convex.formulations.maps.measurements import NO_TASK
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.scalars import ScalarTerm
from mtml_convex.formulations.metrics.variables import Epigraph
from mtml_convex.formulations.metrics.vectors import Vector
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.shapes import optional_shape, shape_named
from mtml_convex.formulations.numerics.types import PerTask
from mtml_convex.formulations.term import Objective, ScalarConstraint, Term, total
from mtml_convex.formulations.terms.composite import CompositeTerm
from mtml_convex.formulations.weight import Weight, numbers_for


@dataclass(init=False, eq=False, repr=False)
class Sum(Term):
    """Σ_k weights_k · shape(r_k). It is a per-task term if each entry of r belongs to one task.

    Args:
        r: An affine vector, such as `1 + sqdist(i, j) - sqdist(i, l)`.
        shape: "hinge" for [r]₊; "squared" for [r]₊²; "huber" for [r]₊²/2w up to r = w and then r − w/2; "logistic"
            for w·log(1 + e^{r/w}); "absolute" for |r|; or "quadratic" for r². Without one the sum is linear.
        width: The w of the Huber and logistic shapes.
        weights: A number for each entry. None may be negative unless the sum is linear.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> i, j, l = [0, 1], [1, 0], [2, 3]
        >>> loss = F.Sum(1 + F.sqdist(i, j) - F.sqdist(i, l), "hinge")
    """

    r: Any
    shape: str | None
    width: float
    entry_weights: ArrayLike | None = field(metadata={"argument": "weights"})
    #: Once bound, whether each entry belongs to one task.
    is_per_task: bool = field(default=False, init=False)

    def __init__(self, r: Any, shape: str | None = None, width: float = 1.0, weights: ArrayLike | None = None) -> None:
        optional_shape(shape, width)
        self.r = as_vector(r)
        self.shape = shape
        self.width = width
        self.entry_weights = weights
        if isinstance(r, Vector):
            self._masses()

    @property
    def uses_metric(self) -> bool:  # type: ignore[override]
        return isinstance(self.r, Vector) and self.r.uses_metric

    @property
    def is_linear(self) -> bool:  # type: ignore[override]
        return self.shape is None

    @property
    def floor(self) -> float:  # type: ignore[override]
        return optional_shape(self.shape, self.width).floor

    @property
    def per_task(self) -> bool:
        return self.is_per_task

    def bind(self, tasks: Tasks) -> Self:
        r = as_vector(self.r, tasks)
        r.check(tasks)
        return self._with(r=r, is_per_task=bool((r.owners(tasks) != NO_TASK).all()))

    def negated(self) -> Self:
        return self._with(r=-self.r) if self.is_linear else super().negated()

    def value(self, point: Point) -> float | Floats:
        losses = self._masses() * optional_shape(self.shape, self.width).value(point[self.r])
        if not self.per_task:
            return float(losses.sum())
        return np.bincount(self.r.owners(point.tasks), losses, len(point.tasks)).astype(np.float64)

    def lower(self, tasks: Tasks) -> list[Term]:
        masses = self._masses()
        if self.shape is not None:
            return [ShapeSum(self.r, shape_named(self.shape, self.width), masses, self.per_task)]
        rows = self.r.owners(tasks) if self.per_task else np.zeros(len(masses), dtype=np.int64)
        summing = sparse.csr_array((masses, (rows, np.arange(len(masses)))), shape=(self.size(tasks), len(masses)))
        return [Entries(summing @ self.r, per_task=self.per_task, is_vector=self.per_task)]

    def settings(self) -> dict[str, float]:
        return optional_shape(self.shape, self.width).settings()

    def latex(self) -> str:
        entries = r"k \in t" if self.per_task else "k"
        mass = "" if self.entry_weights is None else r"w_k \, "
        return rf"\sum_{{{entries}}} {mass}{optional_shape(self.shape, self.width).latex(self.r.latex())}"

    def _masses(self) -> Floats:
        masses = numbers_for(
            "weights", 1.0 if self.entry_weights is None else self.entry_weights, len(self.r), "entries"
        )
        if self.shape is not None and masses.min() < 0:
            raise NotConvexError(
                f"A negative weight would make the {self.shape!r} loss concave; got {masses.min():g} at position "
                f"{masses.argmin()}."
            )
        return masses


@dataclass(frozen=True, eq=False)
class Maximum(CompositeTerm):
    """The largest value of a sum of terms that each have a value for every task."""

    def bind(self, tasks: Tasks) -> Self:
        terms = tuple(term.bind(tasks) for term in self.terms)
        for term in terms:
            if not term.is_vector or list(term.part_names(tasks)) != list(terms[0].part_names(tasks)):
                raise ValueError(
                    f"maximum takes terms with a value for each task; {term.name!r} has {term.size(tasks)}. Add a "
                    "term that all tasks share outside the maximum."
                )
            if term.offers("gradient") or term.offers("prox") or term.offers("conjugate"):
                raise UnsupportedError(
                    f"The term {term.name!r} has one gradient, prox or conjugate for all tasks, so its tasks' "
                    "values cannot be taken apart. Say in its `lower` method what it is made of."
                )
        return self._with(terms=terms)

    def value(self, point: Point) -> float:
        return float(np.sum([term.weighted_values(point) for term in self.terms], axis=0).max())

    def lower(self, tasks: Tasks) -> list[Term | Constraint]:
        """The epigraph form: a scalar that lies above every task's value."""
        level = Epigraph(re.sub(r"\W", "_", f"level_of_{self.name}"))
        above = ScalarConstraint((*self.terms, ScalarTerm(-level)), "<=", 0.0, is_total=False, moved=1)
        return [ScalarTerm(level.as_scalar()), above.named("tasks")]

    def chosen_targets(self) -> Ints | None:
        return next((targets for term in self.terms if (targets := term.chosen_targets()) is not None), None)

    def named_weights(self) -> tuple[Weight, ...]:
        return (*super().named_weights(), *(weight for term in self.terms for weight in term.named_weights()))

    def reweighted(self, values: Mapping[str, PerTask]) -> Self:
        return super().reweighted(values)._with(terms=tuple(term.reweighted(values) for term in self.terms))

    def settings(self) -> dict[str, float]:
        named = {
            weight.name: weight.value for term in self.terms for weight in term.named_weights() if not weight.per_task
        }
        return {name: value for term in self.terms for name, value in term.settings().items()} | cast(
            dict[str, float], named
        )

    def latex(self) -> str:
        return r"\max_t \Big( " + " + ".join(term.weighted_latex(summed=False) for term in self.terms) + r" \Big)"


def maximum(term: Term | Objective) -> Term:
    """The largest of a per-task term's values, as `total` is their sum.

    This is the worst task's value, and not a maximum entry by entry. For Σ max(r_k, 0), write `Sum(r, "hinge")`.

    Args:
        term: A per-task term, or a sum of such terms. Their weights count inside the maximum.

    Returns:
        A term with one value. In `Result.multipliers`, "maximum.tasks" has each task's multiplier.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> worst_task = F.maximum(F.TripletLoss())
    """
    if isinstance(term, Vector):
        raise TypeError(
            "maximum takes a per-task term, not a vector. For a vector's largest entry use SumLargest(r, 1), and for "
            "the sum of max(r, 0) use Sum(r, 'hinge')."
        )
    return Maximum(total(term).terms)
