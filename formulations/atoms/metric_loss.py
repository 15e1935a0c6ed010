"""What the atoms on all of a task's distances have in common."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Self

import numpy as np
from scipy import sparse

from mtml_convex.formulations.atoms.atom import Atom
from mtml_convex.formulations.atoms.minorant import Minorant
from mtml_convex.formulations.data.distances import TaskMinorant, star_pairs
from mtml_convex.formulations.data.spans import JointSpan
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.maps.measurements import Measurements, measurements, pair_blocks
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.term import Term


class MetricLoss(Atom):
    """A sum over the tasks of a function of each task's distances, whose comparisons need not be listed."""

    uses_metric = True
    takes_expressions = True
    floor = 0.0

    @property
    def per_task(self) -> bool:
        return True

    @property
    def is_rotation_invariant(self) -> bool:
        return True

    @abstractmethod
    def comparison_count(self, index: int) -> int:
        """How many pairs or triplets the task at `index` has."""

    def has_subgradient(self, fixed: Point) -> bool:
        return True

    def measured_pairs(self, tasks: Tasks, index: int) -> tuple[Floats, Floats] | None:
        """None for rows in a span, which are rounded, so that no exact dependence can be read from them."""
        return None if isinstance(tasks, JointSpan) else star_pairs(tasks.X[tasks.members[index].rows])

    def of_tasks(self, positions: Ints, tasks: Tasks) -> Self:
        """Every attribute that is a tuple has an item for each task."""
        by_task = {key: value for key, value in vars(self).items() if isinstance(value, tuple) and key[0] != "_"}
        kept = {key: tuple(value[index] for index in positions) for key, value in by_task.items()}
        return super().of_tasks(positions, tasks)._with(**kept)

    def idle_outside(self) -> tuple[Affine, ...]:
        return ()

    def of_task_minorants(self, point: Point, task_minorants: Iterable[TaskMinorant]) -> Minorant:
        """From a minorant of each task's loss without the atom's weight."""
        return Minorant.of_tasks(point.affine, list(task_minorants), self.weights(point.tasks), point.tasks)

    def distances_as_vector(
        self, point: Point, index: int, first: Ints, second: Ints, mixing: sparse.csr_array, offsets: Floats
    ) -> Measurements:
        """offsets + mixing @ [d(first, second)], for positions in the rows of the task at `index`, under any metric."""
        tasks = point.tasks
        rows = point.tasks.members[index].rows
        blocks = pair_blocks(point.metric, np.full(len(first), index), rows[first], rows[second], mixing, False)
        return measurements(tasks, offsets, blocks, (), np.full(len(offsets), index))

    def distance_minorant(self, point: Point, index: int, first: Ints, second: Ints, weights: Floats) -> Minorant:
        """Σ weights · d(first, second) as a minorant, with the allowance for its rounding."""
        distances = self.distances_as_vector(
            point, index, first, second, sparse.eye_array(len(first), format="csr"), np.zeros(len(first))
        )
        return Minorant.linear(distances, weights, point.tasks)


def metric_losses(atoms: Mapping[str, Term]) -> dict[str, MetricLoss]:
    return {name: atom for name, atom in atoms.items() if isinstance(atom, MetricLoss)}
