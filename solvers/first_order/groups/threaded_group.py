"""Groups that take their tasks one by one, on the solve's threads."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.solvers.first_order.groups.group import (
    NO_LISTING,
    Evidence,
    Features,
    HessianPart,
    Listing,
    Measure,
    TaskGroup,
    blocks_of,
)
from mtml_convex.solvers.first_order.per_task.comparison_loss import ComparisonLoss
from mtml_convex.solvers.first_order.per_task.listed_loss import ListedSum
from mtml_convex.solvers.first_order.per_task.task_loss import TaskLoss
from mtml_convex.solvers.first_order.workers import Workers


class ThreadedGroup(TaskGroup):
    def __init__(self, parts: Sequence[TaskLoss], workers: Workers) -> None:
        self._parts = parts
        self._workers = workers
        self._zeros = np.zeros(len(parts))
        self._products: dict[type, list[Callable[[Floats], Floats]]] = {}

    def takes_factors(self) -> bool:
        return all(part.takes_factors for part in self._parts)

    def measure(self, metrics: Floats, thresholds: Floats) -> Measure:
        parts = self._parts
        self._products = {}
        values = self._workers.map(lambda t: parts[t].evaluate(metrics[t]), range(len(parts)))
        movements, shortfalls = np.array([(part.movement, part.shortfall) for part in parts]).T
        gradients = np.array([part.gradient for part in parts])
        return Measure(np.array(values), gradients, self._in_thresholds(), movements, shortfalls)

    def factor_jobs(self, factors: Floats) -> list[Callable[[], float]]:
        return [partial(part.evaluate_factor, factors[t]) for t, part in enumerate(self._parts)]

    def exact_values(self, metrics: Floats, thresholds: Floats) -> Floats:
        return np.array(self._workers.map(lambda t: self._parts[t].exact_value(metrics[t]), range(len(metrics))))

    def estimated_values(self, metrics: Floats, thresholds: Floats) -> Floats:
        return np.array(self._workers.map(lambda t: self._parts[t].estimated_value(metrics[t]), range(len(metrics))))

    def multiply(self, changes: Floats, in_thresholds: Floats) -> tuple[Floats, Floats]:
        dtype = changes.dtype.type
        images = np.empty(changes.shape, changes.dtype)
        if dtype not in self._products:
            self._products[dtype] = self._workers.map(lambda part: part.product(dtype), self._parts)
        products = self._products[dtype]

        def one(t: int) -> None:
            images[t] = products[t](changes[t])

        self._workers.map(one, range(len(images)))
        return images, self._zeros

    def curvatures(self) -> tuple[Floats, Floats]:
        return np.array(self._workers.map(lambda part: part.root_curvature(), self._parts)), self._zeros

    def costs(self) -> tuple[Floats, Floats]:
        return np.array([part.product_cost() + 7e5 for part in self._parts]), self._zeros

    def scatters(self) -> tuple[Floats, Floats, Floats]:
        near, distances = zip(*(part.near_scatter() for part in self._parts), strict=True)
        return np.array(near), np.array(distances), np.array([part.spread for part in self._parts])

    def evidence(self) -> Evidence:
        minorants = tuple(np.array(field) for field in zip(*(part.minorant for part in self._parts), strict=True))
        return Evidence(minorants, self._in_thresholds(), NO_LISTING, np.empty(0), {})

    def _in_thresholds(self) -> Floats:
        return self._zeros


class ThreadedComparisons(ThreadedGroup):
    _parts: Sequence[ComparisonLoss]

    def keeps_lists(self) -> bool:
        return any(part.working.keeps_list for part in self._parts)

    def costs(self) -> tuple[Floats, Floats]:
        return super().costs()[0], np.array([len(part.curved[0]) for part in self._parts], float)

    def evidence(self) -> Evidence:
        parts = self._parts
        listing = Listing.of_tasks([part.working.triples for part in parts], [part.alpha for part in parts])
        references = {t: part.reference for t, part in enumerate(parts) if part.working.folded}
        weighted_multipliers = np.concatenate([part.weighted_multipliers for part in parts])
        return (
            super()
            .evidence()
            ._replace(listing=listing, weighted_multipliers=weighted_multipliers, references=references)
        )

    def blocks(self, kinds: Sequence[Features], coefficients: Floats) -> Iterator[HessianPart]:
        for t, part in enumerate(self._parts):
            left, right, weights = part.factors()
            yield from blocks_of(kinds, t, left, right, coefficients[t] * weights)

    def has_drifted(self) -> bool:
        return any(part.has_drifted for part in self._parts)

    def set_penalty(self, penalty: float) -> None:
        for part in self._parts:
            part.set_penalty(penalty)

    def expire(self, insist: bool) -> None:
        for part in self._parts:
            part.working.expire(insist)

    def update_multipliers(self) -> None:
        for part in self._parts:
            part.update_multipliers()

    def shift_multipliers(self) -> None:
        for part in self._parts:
            part.working.shift(part.alpha)

    def remember(self, listing: Listing) -> None:
        for t, part in enumerate(self._parts):
            run = slice(*np.searchsorted(listing.task, [t, t + 1]))
            part.working.remember(listing.triples[run], listing.alpha[run])


class ThreadedThresholds(ThreadedComparisons):
    """Pair comparisons whose threshold is a variable too."""

    _parts: Sequence[ListedSum]

    def measure(self, metrics: Floats, thresholds: Floats) -> Measure:
        self._set(thresholds)
        return super().measure(metrics, thresholds)

    def exact_values(self, metrics: Floats, thresholds: Floats) -> Floats:
        self._set(thresholds)
        return super().exact_values(metrics, thresholds)

    def estimated_values(self, metrics: Floats, thresholds: Floats) -> Floats:
        return self.exact_values(metrics, thresholds)

    def multiply(self, changes: Floats, in_thresholds: Floats) -> tuple[Floats, Floats]:
        together = zip(self._parts, changes.astype(np.float64), in_thresholds, strict=True)
        images, gradients = zip(*(part.hessian_product(*along) for part, *along in together), strict=True)
        return np.array(images), np.array(gradients)

    def curvatures(self) -> tuple[Floats, Floats]:
        return super().curvatures()[0], np.array([part.threshold_curvature for part in self._parts])

    def _set(self, thresholds: Floats) -> None:
        for part, threshold in zip(self._parts, thresholds, strict=True):
            part.threshold = threshold

    def _in_thresholds(self) -> Floats:
        return np.array([-part.weighted_multipliers @ part.listed.signs for part in self._parts])
