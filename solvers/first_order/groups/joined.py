"""A few small tasks' steps over factors, by one call of each kernel, since the calls cost more than the arithmetic."""

import operator
from collections.abc import Sequence

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.solvers.first_order import kernels, tuning
from mtml_convex.solvers.first_order.per_task.hinge_loss import HingeSum


class Joined:
    """The tasks' rows, padded to one height, count as one task's, and their lists as one list."""

    def __init__(self, parts: Sequence[HingeSum]) -> None:
        self._parts, self._sets = parts, [part.working for part in parts]
        self._rows = np.zeros((len(parts), max(len(part.rows) for part in parts), parts[0].rows.shape[1]))
        for padded, part in zip(self._rows, parts, strict=True):
            padded[: len(part.rows)] = part.rows
        self._pulls = np.array([part.pull for part in parts])
        self._columns, self._height = np.ascontiguousarray(self._rows.mT), len(parts) * self._rows.shape[1]
        self._are_alike = len({(own.width, own.cap) for own in self._sets}) == 1
        self._lists: list[Ints | None] = [None] * len(parts)

    @staticmethod
    def suits(parts: Sequence[HingeSum]) -> bool:
        entries = len(parts) * max(part.rows.size for part in parts)
        return len(parts) > 1 and entries <= tuning.JOINED_ENTRIES

    @property
    def is_ready(self) -> bool:
        """Whether no task has a search due, folded hinges or a penalty of its own."""
        sigma = self._sets[0].sigma
        return self._are_alike and not any(own.is_stale or own.folded or own.sigma != sigma for own in self._sets)

    def evaluate(self, factors: Floats) -> float:
        """As each task's `evaluate_factor`."""
        if not all(map(operator.is_, self._lists, lists := [own.triples for own in self._sets])):
            self._join(lists)
        embedded, old = self._rows @ factors, np.concatenate([own.old for own in self._sets])
        hinges = (self._triples, self._offsets, self._masses, old, self._sets[0].ramp, 1.0)
        value, forces, alpha = kernels.factored_envelope(embedded.reshape(self._height, -1), *hinges)
        for part, own in zip(self._parts, self._spans, strict=True):
            part.alpha, part.metric = alpha[own], None
        sloped = self._pulls @ factors
        value += float(np.vdot(sloped, factors))
        np.add(sloped, self._columns @ forces.reshape(embedded.shape), factors)
        return value

    def _join(self, lists: list[Ints]) -> None:
        self._lists, height, ends = [*lists], self._rows.shape[1], np.cumsum([0, *map(len, lists)]).tolist()
        self._spans = list(map(slice, ends, ends[1:]))
        self._triples = np.concatenate([triples + t * height for t, triples in enumerate(lists)])
        self._offsets = np.concatenate([own.offsets for own in self._sets])
        self._masses = np.concatenate([part.hinge_weight * part.working.masses for part in self._parts])
