"""Deciding whether two rows are of one class: ROC, equal error rate and thresholds."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from mtml_convex.formulations.data.comparisons import listed_pairs
from mtml_convex.formulations.data.tasks import Tasks, check_tasks
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.scores._inputs import Metrics
from mtml_convex.scores._measures import as_measure


@dataclass(frozen=True, eq=False)
class Verification:
    """The ROC curve of the rule that accepts a pair whose distance is at most a threshold.

    Attributes:
        thresholds: Ascending distances, not squared. The first is −∞, which accepts nothing.
        false_accept_rate: At each threshold, the share of dissimilar pairs accepted.
        true_accept_rate: At each threshold, the share of similar pairs accepted.
        n_similar: How many similar pairs were scored.
        n_dissimilar: How many dissimilar ones.

    Examples:
        >>> import mtml_convex as mc
        >>> curve = mc.scores.Verification.from_distances([1.0, 2.0, 3.0, 4.0], [True, True, False, False])
        >>> curve.auc, curve.threshold()
        (1.0, 2.5)
    """

    thresholds: Floats
    false_accept_rate: Floats
    true_accept_rate: Floats
    n_similar: int
    n_dissimilar: int

    @classmethod
    def from_distances(cls, distances: ArrayLike, similar: ArrayLike) -> Self:
        """The curve of some pairs' distances, with `similar` true or +1, or else false, 0 or −1."""
        distances = checks.finite_array("distances", distances, (None,))
        same = checks.finite_array("similar", similar, distances.shape) > 0
        near = np.sort(distances[same])
        far = np.sort(distances[~same])
        if not (len(near) and len(far)):
            raise ValueError(f"Verification needs similar and dissimilar pairs; got {len(near)} and {len(far)}.")
        thresholds = np.concatenate([[-np.inf], np.unique(distances)])
        false, true = (np.searchsorted(side, thresholds, side="right") / len(side) for side in (far, near))
        return cls(thresholds, false, true, len(near), len(far))

    @property
    def auc(self) -> float:
        """The area under the curve."""
        return float(np.trapezoid(self.true_accept_rate, self.false_accept_rate))

    @property
    def equal_error_rate(self) -> float:
        """The rate at which false accepts and false rejects are equally common, on the interpolated curve."""
        return float(np.interp(0.0, self._excess, self.false_accept_rate))

    def threshold(self, false_accept_rate: float | None = None) -> float:
        """The threshold nearest to equal errors, or the largest that keeps to a rate of false accepts.

        It lies halfway to the next distance seen, which suits new pairs better than either end.
        """
        if false_accept_rate is None:
            place = int(np.abs(self._excess[1:]).argmin()) + 1
        elif checks.number("false_accept_rate", false_accept_rate, least=0) > 1:
            raise ValueError(f"false_accept_rate must be from 0 to 1; got {false_accept_rate!r}.")
        else:
            place = int(np.searchsorted(self.false_accept_rate, false_accept_rate, side="right")) - 1
        ends = self.thresholds[place : place + 2]
        return float(ends.mean() if ends.mean() < ends[-1] else ends[0])

    @property
    def _excess(self) -> Floats:
        """False accepts less false rejects, which rises with the threshold."""
        return self.false_accept_rate + self.true_accept_rate - 1

    def __repr__(self) -> str:
        return (
            f"Verification(equal error rate: {self.equal_error_rate:.3f}, AUC: {self.auc:.3f}, "
            f"{self.n_similar} similar and {self.n_dissimilar} dissimilar pairs)"
        )


def verification(
    tasks: Tasks, metrics: Metrics = None, *, sample: int | None = 2_000_000, random_state: int = 0
) -> dict[Hashable, Verification]:
    """For each task, the ROC curve over its pairs: all pairs of its labelled rows, or those given.

    A task with more than `sample` pairs is scored on that many, drawn uniformly. None takes all.

    Args:
        tasks: The labelled rows, or the pairs, to score.
        metrics: A `Result`, a fitted estimator, matrices or an embedding; None for Euclidean distance.
        sample: The most pairs to score in a task.
        random_state: The seed of that sample.

    Returns:
        A `Verification` for each task, by name.

    Examples:
        >>> import mtml_convex as mc
        >>> train, _ = mc.datasets.stripe_tasks(2, per_class=5)
        >>> curve = mc.scores.verification(train)[0]
        >>> curve.n_similar, curve.n_dissimilar
        (30, 75)
    """
    checks.sampling(sample, random_state)
    measure = as_measure(metrics, tasks)
    curves = {}
    for task in check_tasks(tasks):
        pairs, similar = listed_pairs(task, sample, random_state)
        squared = measure.squared_pairs(task.name, tasks.X[task.rows], *pairs.T)
        try:
            curves[task.name] = Verification.from_distances(np.sqrt(squared), similar)
        except ValueError as error:
            raise ValueError(f"Task {task.name!r} cannot be scored. {error} Leave it out with tasks.select.") from None
    return curves
