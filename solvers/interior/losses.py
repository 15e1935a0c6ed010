"""The sums of comparisons: the list of all, and the listed part of a working set as a block of the method."""

from collections.abc import Iterator

import numpy as np

from mtml_convex.formulations.atoms.comparisons import ComparisonSum, HingeMultipliers
from mtml_convex.formulations.atoms.minorant import Minorant
from mtml_convex.formulations.data.comparison_sets import ListedComparisons
from mtml_convex.formulations.data.distances import Distances, scatter
from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.solvers.core.working_set import Partition
from mtml_convex.solvers.interior.cones import Box
from mtml_convex.solvers.interior.coordinates import Subspace
from mtml_convex.solvers.interior.maps import consecutive, differences

_TABLE_PER_COMPARISON = 20  # the most entries of a table of all distances, for which that is the quicker way


class _TaskList:
    """One task's comparisons."""

    def __init__(self, listed: ListedComparisons, rows: Floats) -> None:
        self.listed = listed
        self.rows = rows
        anchors, near, far = listed.triples.T
        self._has_table = len(rows) ** 2 <= _TABLE_PER_COMPARISON * listed.count
        starts = anchors.astype(np.intp) * len(rows)
        self._cells = (starts + near, starts + far)

    def distances(self, under: Distances) -> tuple[Floats, Floats]:
        """d(i, j) and d(i, l)."""
        if not self._has_table:
            anchors, near, far = self.listed.triples.T
            return under.pairs(anchors, near), under.pairs(anchors, far)
        every = np.arange(len(self.rows))
        table = under.block(every, every)
        return table.take(self._cells[0]), table.take(self._cells[1])

    def gradient(self, multipliers: Floats) -> Floats:
        """That of Σ multipliers · (d(i, j) − d(i, l)) in the metric."""
        held = np.flatnonzero(multipliers)
        size = len(self.rows)
        cells = np.append(self._cells[0][held], self._cells[1][held])
        weights = np.append(multipliers[held], -multipliers[held])
        if not self._has_table:
            return scatter(self.rows, *np.divmod(cells, size), weights)
        table = np.bincount(cells, weights, size**2).reshape(size, size)
        degrees = table.sum(axis=0) + table.sum(axis=1)
        gradient: Floats = self.rows.T @ (degrees[:, None] * self.rows - 2 * table @ self.rows)
        return (gradient + gradient.T) / 2


class ListedLoss:
    """One atom's comparisons, with the tasks end to end. Multipliers α lie between 0 and `cap`.

    Attributes:
        places: Where each task's comparisons lie.
        weights: What each comparison's shape counts in the objective.
    """

    def __init__(self, atom: ComparisonSum, fixed: Point) -> None:
        tasks = fixed.tasks
        task_weights = atom.weights(fixed.tasks)
        self.atom = atom
        self._fixed = fixed
        self.shape = atom.sets[0].shape
        self.width = self.shape.ramp or 0.0
        self.cap = float(self.shape.largest_multiplier)
        lists = [one if isinstance(one, ListedComparisons) else one.listed() for one in atom.sets]
        self.of_tasks = [_TaskList(listed, tasks.centred(index)) for index, listed in enumerate(lists)]
        self.places = consecutive([listed.count for listed in lists])
        self.weights = np.concatenate([w * one.weight * one.masses for w, one in zip(task_weights, lists, strict=True)])
        self._pulls = np.array([weight * atom.pull_matrix(tasks, index) for index, weight in enumerate(task_weights)])

    def residuals(self, point: Point) -> Floats:
        parts = zip(self.of_tasks, point.metrics, strict=True)
        return np.concatenate(
            [one.listed.offsets + np.subtract(*one.distances(Distances.under(one.rows, M))) for one, M in parts]
        )

    def value(self, point: Point) -> float:
        """With the atom's weights."""
        return self.shape.total(self.residuals(point), self.weights) + float(np.vdot(self._pulls, point.metrics))

    def sensitivities(self) -> Floats:
        """About how fast each residual can change with the metric."""
        sizes = [np.add(*one.distances(Distances.euclidean(one.rows))) for one in self.of_tasks]
        return np.maximum(np.concatenate(sizes), 1e-150)

    def whole(self) -> Partition:
        """The partition that lists every comparison with a weight."""
        return Partition(self.shape, self.weights > 0, np.zeros(len(self.weights), dtype=bool))

    def counts_by_task(self, partition: Partition) -> list[int]:
        """How many comparisons it lists."""
        return [int(np.count_nonzero(partition.is_listed[place])) for place in self.places]

    def gradients(self, alpha: Floats) -> Iterator[Floats]:
        """In each task's metric, that of the pulled pairs and of the comparisons under these multipliers."""
        multipliers = self.weights * alpha
        for one, place, pull in zip(self.of_tasks, self.places, self._pulls, strict=True):
            yield pull + one.gradient(multipliers[place])

    def dual_point(self, alpha: Floats) -> tuple[HingeMultipliers, Minorant]:
        """The atom's multiplier, and the minorant that it gives."""
        chunks = []
        rows = []
        for task, one, place in zip(self._fixed.tasks, self.of_tasks, self.places, strict=True):
            held = np.flatnonzero(alpha[place] > 0)
            listed = one.listed.take(held)
            chunks.append([(listed, alpha[place][held])])
            rows.append(task.rows[listed.triples])
        owners = np.repeat(np.arange(len(rows)), [len(of_task) for of_task in rows])
        multiplier = HingeMultipliers(owners, np.concatenate(rows), (self.weights * alpha)[alpha > 0])
        return multiplier, self.atom.minorant_of(self._fixed, chunks)


class ReducedLoss:
    """A loss under a partition, as a function of the packed metrics. Each listed comparison gets a cone.

    Attributes:
        chosen: The listed comparisons' places in the loss.
        tasks: The task of each.
        linear: The gradient of the rest of the loss in the packed metrics.
    """

    def __init__(self, loss: ListedLoss, partition: Partition, spans: list[Subspace]) -> None:
        self.loss = loss
        self._partition = partition
        is_listed = partition.is_listed
        self.chosen: Ints = np.flatnonzero(is_listed)
        lists = [one.listed.take(is_listed[place]) for one, place in zip(loss.of_tasks, loss.places, strict=True)]
        self.offsets = np.concatenate([listed.offsets for listed in lists])
        self._maps = [
            differences(span.coordinates(one.rows), listed.triples)
            for span, one, listed in zip(spans, loss.of_tasks, lists, strict=True)
        ]
        self._places = consecutive([listed.count for listed in lists])
        self.tasks = np.repeat(np.arange(len(lists)), [listed.count for listed in lists])
        self._metrics = consecutive([span.size for span in spans])
        self.linear = np.concatenate(list(map(Subspace.pack, spans, loss.gradients(partition.fixed_multipliers))))

    def apply(self, metrics: Floats) -> Floats:
        return np.concatenate([one.apply(metrics[place]) for one, place in zip(self._maps, self._metrics, strict=True)])

    def adjoint(self, multipliers: Floats) -> Floats:
        parts = zip(self._maps, self._places, strict=True)
        return np.concatenate([one.adjoint(multipliers[place]) for one, place in parts])

    def hessians(self, cone: Box) -> list[Floats]:
        return [one.hessian(cone.curvatures[place]) for one, place in zip(self._maps, self._places, strict=True)]

    def cone(self, residuals: Floats, mu: float) -> Box:
        weights = self.loss.weights[self.chosen]
        # Under one μ for all, a heavy comparison would start next to its bounds.
        mus = mu * np.sqrt(weights * len(weights) / weights.sum())
        return Box.centred(residuals, weights, self.loss.width, self.loss.cap, mus)

    def alpha(self, cone: Box) -> Floats:
        """The multipliers of all the loss's comparisons."""
        alpha = self._partition.fixed_multipliers
        alpha[self.chosen] = np.minimum(cone.multiplier / self.loss.weights[self.chosen], self.loss.cap)
        return alpha

    def gaps(self, point: Point) -> Floats:
        """What each misjudged comparison adds to the duality gap."""
        return self.loss.weights * self._partition.gaps(self.loss.residuals(point))
