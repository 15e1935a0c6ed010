"""What the losses have in common."""

from abc import abstractmethod

import numpy as np

from mtml_convex.formulations.data.distances import scatter
from mtml_convex.formulations.data.hinges import Hinges
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.term import Term


class Loss(Term):
    """A sum over tasks of a function of the task's distances."""

    uses_metric = True
    floor = 0.0

    @property
    def per_task(self) -> bool:
        return True


class HingeLoss(Loss):
    """For each task, the distances of some pulled pairs plus a set of hinges."""

    @abstractmethod
    def hinges(self, tasks: Tasks, index: int) -> Hinges:
        """The hinges of the task at `index`, without the term's weight."""

    def hinges_at(self, point: Point, index: int) -> Hinges:
        """`hinges`, with any variable that they hold besides the metric at its value."""
        return self.hinges(point.tasks, index)

    def pulled(self, tasks: Tasks, index: int) -> Ints:
        """The pairs, as positions in the task's rows, whose distances count in full."""
        return np.empty((0, 2), dtype=np.int64)

    def pull_matrix(self, tasks: Tasks, index: int) -> Floats:
        """C with ⟨C, M⟩ the sum of the pulled pairs' distances."""
        return scatter(tasks.centred(index), *self.pulled(tasks, index).T)

    def value(self, point: Point) -> Floats:
        losses = np.empty(len(point.tasks))
        for index in range(len(losses)):
            distances = point.distances(index)
            pull = distances.pairs(*self.pulled(point.tasks, index).T).sum()
            losses[index] = pull + self.hinges_at(point, index).total(distances)
        return losses
