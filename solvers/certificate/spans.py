"""The features on which a matrix's slope has to be tested.

A slope that only losses make is a sum of z zᵀ. Where one feature of the differences z is exactly a combination of
others, such as a repeated column, the slope is singular, and is PSD just if its part on those others is.
"""

from itertools import chain

import numpy as np

from mtml_convex.formulations.data.distances import spanning_pairs
from mtml_convex.formulations.metrics.base import Cone, Variable
from mtml_convex.formulations.numerics.arrays import Bools, Floats
from mtml_convex.formulations.numerics.linalg import symmetrise
from mtml_convex.formulations.numerics.rounding import is_psd, spanning_columns
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.indicators import Indicator, terms_of


class Spans:
    def __init__(self, problem: Problem) -> None:
        terms, self._tasks = problem.varying_terms.values(), problem.tasks
        inner = (terms_of(term.constraint) if isinstance(term, Indicator) else (term,) for term in terms)
        others = [term for term in chain.from_iterable(inner) if not term._within_tasks]
        self._held = {variable for term in others for variable in term.depends_on(problem.metric)}
        self._columns: dict[int | None, Bools] = {}

    def in_dual_cone(self, variable: Variable, index: int, slope: Floats) -> bool:
        """For the variable's matrix of the task at `index`, or its one matrix."""
        if variable in self._held or variable.cone is Cone.FREE or not variable.present(self._tasks).all():
            return variable.in_dual_cone(slope, self._tasks)
        if (key := index if variable.per_task else None) not in self._columns:
            members = self._tasks.members if key is None else [self._tasks.members[key]]
            rows = [self._tasks.X[task.rows] for task in members]
            pairs = [spanning_pairs(own, np.zeros(len(own), dtype=np.int64), np.arange(len(own))) for own in rows]
            self._columns[key] = spanning_columns(*map(np.concatenate, zip(*pairs, strict=True)))[0]
        return is_psd(symmetrise(slope)[np.ix_(self._columns[key], self._columns[key])])
