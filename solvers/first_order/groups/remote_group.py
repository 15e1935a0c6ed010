"""A group whose tasks are on the workers of a cluster.

A worker holds a `Keeper`: its tasks' rows, which Dask can make again or copy, and a group built from them, which is
only a cache. Calls are numbered. A keeper whose group has not seen exactly the calls before gives no answer, and is
then sent what rebuilds that: the last outer iteration's multipliers, the penalty and the last point. So every answer
comes from one whole state. The multipliers may have fallen back an outer iteration, which costs steps but leaves every
bound true.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import methodcaller
from typing import Any, Generic

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.cluster import Cluster, Place
from mtml_convex.solvers.first_order.groups.group import NO_LISTING, Evidence, Listing, Measure, Task, TaskGroup
from mtml_convex.solvers.first_order.groups.split_group import Call, SplitGroup
from mtml_convex.solvers.first_order.workers import Workers

_INSIST = methodcaller("expire", True)


class Keeper(Generic[Task]):
    def __init__(self, make: Callable[[Sequence[Task], Workers], TaskGroup], tasks: Sequence[Task]) -> None:
        self._make: Callable[[Sequence[Task], Workers], TaskGroup] = make
        self._tasks: Sequence[Task] = tasks
        #: The group, by the number of the call that it expects.
        self._cache: dict[int, TaskGroup] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Keeper, (self._make, self._tasks)

    def __sizeof__(self) -> int:
        return sum(task.rows.nbytes for task in self._tasks)

    def answer(self, number: int, calls: Sequence[Call], afresh: bool) -> tuple[object] | None:
        """Make the calls, and give the last one's answer. Until they have all been made, the cache is empty."""
        group = self._make(self._tasks, Workers()) if afresh else self._cache.pop(number, None)
        self._cache = {}
        if group is None:
            return None
        with np.errstate(over="ignore", invalid="ignore"):  # a trial step may overflow, and is then refused
            answers = [call(group) for call in calls]
        self._cache = {number + 1: group}
        return (answers[-1],)

    def declared_value(self, metrics: Floats, thresholds: Floats) -> float:
        together = zip(self._tasks, metrics, thresholds, strict=True)
        return sum(task.weight * task.declared_value(*at) for task, *at in together if task.weight)


class RemoteGroup(SplitGroup):
    """Calls with no answer wait, and travel with the next that has one."""

    def __init__(
        self, cluster: Cluster, make: Callable[[Sequence[Task], Workers], TaskGroup], tasks: Sequence[Task]
    ) -> None:
        super().__init__(_shares([n * (n + d) for n, d in (task.rows.shape for task in tasks)], len(cluster.slots)))
        keepers = [partial(Keeper, make, [tasks[t] for t in places.tolist()]) for places in self._members]
        self._cluster = cluster
        self._places = list(map(Place, keepers, cluster.slots))
        self._number = 0
        self._waiting: list[Sequence[Call]] = []
        # What rebuilds the groups: their multipliers and penalty as they have them, and as they will after the
        # waiting calls; and their last evaluation, followed by any later one over factors.
        self._settings = self._next_settings = (NO_LISTING, 1.0)
        self._moves: list[Sequence[Call]] = []
        self._latest = NO_LISTING

    def declared_value(self, metrics: Floats, thresholds: Floats) -> float:
        """The sum of the losses as they are declared, without the solver's kernels or any state."""
        return sum(self._cluster.start(self._places, self._calls("declared_value", metrics, thresholds))())

    def measure(self, metrics: Floats, thresholds: Floats) -> Measure:
        calls = self._calls("measure", metrics, thresholds)
        measurement = Measure(*map(self._merged, zip(*self._ask(calls), strict=True)))
        if np.isfinite(measurement.values).all():
            self._moves = [calls]
        return measurement

    def factor_jobs(self, factors: Floats) -> list[Callable[[], float]]:
        calls = [partial(_over_factors, factors[places]) for places in self._members]
        finish = self._start(calls)

        def job() -> float:
            values, halves = zip(*finish(), strict=True)
            for places, half in zip(self._members, halves, strict=True):
                factors[places] = half
            if np.isfinite(values).all():
                self._moves[1:] = [calls]
            return sum(values)

        return [job]

    def costs(self) -> tuple[Floats, Floats]:
        products, curved = super().costs()
        return products + tuning.ROUND_TRIP_COST / len(products), curved

    def evidence(self) -> Evidence:
        gathered = super().evidence()
        self._latest = gathered.listing
        return gathered

    def set_penalty(self, penalty: float) -> None:
        self._next_settings = self._next_settings[0], penalty
        super().set_penalty(penalty)

    def update_multipliers(self) -> None:
        self._next_settings = self._latest, self._next_settings[1]
        super().update_multipliers()

    def remember(self, listing: Listing) -> None:
        self._next_settings = listing, self._next_settings[1]
        super().remember(listing)

    def _tell(self, calls: Sequence[Call]) -> None:
        self._waiting.append(calls)

    def _ask(self, calls: Sequence[Call]) -> list[Any]:
        return self._start(calls)()

    def _start(self, calls: Sequence[Call]) -> Callable[[], list[Any]]:
        number = self._number
        batches = list(zip(*self._waiting, calls, strict=True))
        self._number = number + 1
        self._waiting = []
        first = self._cluster.start(
            self._places, [methodcaller("answer", number, batch, not number) for batch in batches]
        )

        def finish() -> list[Any]:
            answers = first()
            if lost := [k for k, answer in enumerate(answers) if answer is None]:
                jobs = [methodcaller("answer", number, [*self._rebuilding(k), *batches[k]], True) for k in lost]
                for k, answer in zip(lost, self._cluster.start([self._places[k] for k in lost], jobs)(), strict=True):
                    answers[k] = answer
            self._settings = self._next_settings
            return [answer for (answer,) in answers]

        return finish

    def _rebuilding(self, k: int) -> list[Call]:
        listing, penalty = self._settings
        settings = [methodcaller("remember", listing.among(self._members[k])), methodcaller("set_penalty", penalty)]
        return [*settings, *(call for move in self._moves for call in (_INSIST, move[k]))]


def _over_factors(factors: Floats, group: TaskGroup) -> tuple[float, Floats]:
    halves = factors.copy()  # the call may be made again
    return sum(job() for job in group.factor_jobs(halves)), halves


def _shares(work: Sequence[float], most: int) -> list[Ints]:
    """The tasks of each of at most so many groups. The largest go first, each to the group with the least work."""
    dealt = np.zeros(min(most, len(work)))
    groups = np.empty(len(work), int)
    for t in np.argsort(work, kind="stable")[::-1]:
        groups[t] = dealt.argmin()
        dealt[groups[t]] += work[t] + 1
    return [np.flatnonzero(groups == k) for k in range(len(dealt))]
