"""A group that is made of others. It deals out the stacks, and puts the answers back in order."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import call, methodcaller
from typing import Any, TypeAlias

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.solvers.first_order.groups.group import Evidence, Features, HessianPart, Listing, Measure, TaskGroup
from mtml_convex.solvers.first_order.workers import Workers

#: Something to do with a group. It can be pickled.
Call: TypeAlias = Callable[[TaskGroup], Any]


class SplitGroup(TaskGroup):
    """`members` has the places of each inner group's tasks, in ascending order."""

    def __init__(self, members: Sequence[Ints]) -> None:
        self._members = members
        self._order = np.argsort(np.concatenate(members))

    @abstractmethod
    def _ask(self, calls: Sequence[Call]) -> list[Any]:
        """Make a call on each inner group."""

    @abstractmethod
    def _tell(self, calls: Sequence[Call]) -> None:
        """The same, for calls with no answer."""

    def takes_factors(self) -> bool:
        return all(self._ask(self._calls("takes_factors")))

    def keeps_lists(self) -> bool:
        return any(self._ask(self._calls("keeps_lists")))

    def measure(self, metrics: Floats, thresholds: Floats) -> Measure:
        return Measure(*self._stacks("measure", metrics, thresholds))

    def exact_values(self, metrics: Floats, thresholds: Floats) -> Floats:
        return self._merged(self._ask(self._calls("exact_values", metrics, thresholds)))

    def estimated_values(self, metrics: Floats, thresholds: Floats) -> Floats:
        return self._merged(self._ask(self._calls("estimated_values", metrics, thresholds)))

    def multiply(self, changes: Floats, in_thresholds: Floats) -> tuple[Floats, Floats]:
        images, gradients = self._stacks("multiply", changes, in_thresholds)
        return images, gradients

    def curvatures(self) -> tuple[Floats, Floats]:
        roots, in_thresholds = self._stacks("curvatures")
        return roots, in_thresholds

    def costs(self) -> tuple[Floats, Floats]:
        products, curved = self._stacks("costs")
        return products, curved

    def scatters(self) -> tuple[Floats, Floats, Floats]:
        near, distances, covariances = self._stacks("scatters")
        return near, distances, covariances

    def evidence(self) -> Evidence:
        minorants, in_thresholds, listings, weighted_multipliers, references = zip(
            *self._ask(self._calls("evidence")), strict=True
        )
        task = np.concatenate([places[listing.task] for places, listing in zip(self._members, listings, strict=True)])
        order = np.argsort(task, kind="stable")
        triples, alpha = (np.concatenate(field)[order] for field in list(zip(*listings, strict=True))[1:])
        return Evidence(
            tuple(map(self._merged, zip(*minorants, strict=True))),
            self._merged(in_thresholds),
            Listing(task[order].astype(np.int32), triples, alpha),
            np.concatenate(weighted_multipliers)[order],
            {
                int(places[t]): one
                for places, by_task in zip(self._members, references, strict=True)
                for t, one in by_task.items()
            },
        )

    def blocks(self, kinds: Sequence[Features], coefficients: Floats) -> Iterator[HessianPart]:
        calls = [
            partial(_summed_blocks, [kind.of_tasks(places) for kind in kinds], coefficients[places])
            for places in self._members
        ]
        for places, blocks in zip(self._members, self._ask(calls), strict=True):
            yield from (block._replace(task=int(places[block.task])) for block in blocks)

    def has_drifted(self) -> bool:
        return any(self._ask(self._calls("has_drifted")))

    def set_penalty(self, penalty: float) -> None:
        self._tell([methodcaller("set_penalty", penalty)] * len(self._members))

    def expire(self, insist: bool) -> None:
        self._tell([methodcaller("expire", insist)] * len(self._members))

    def update_multipliers(self) -> None:
        self._tell(self._calls("update_multipliers"))

    def shift_multipliers(self) -> None:
        self._tell(self._calls("shift_multipliers"))

    def remember(self, listing: Listing) -> None:
        self._tell([methodcaller("remember", listing.among(places)) for places in self._members])

    def _calls(self, method: str, *stacks: Floats) -> list[Call]:
        return [methodcaller(method, *(stack[places] for stack in stacks)) for places in self._members]

    def _stacks(self, method: str, *stacks: Floats) -> list[Floats]:
        return [self._merged(parts) for parts in zip(*self._ask(self._calls(method, *stacks)), strict=True)]

    def _merged(self, parts: Sequence[Floats]) -> Floats:
        return np.concatenate(parts)[self._order]


class JoinedGroups(SplitGroup):
    """Groups of different kinds in this process."""

    def __init__(self, groups: Sequence[TaskGroup], members: Sequence[Ints], workers: Workers) -> None:
        super().__init__(members)
        self._groups = groups
        self._workers = workers

    def _ask(self, calls: Sequence[Call]) -> list[Any]:
        return list(map(call, calls, self._groups))

    def _tell(self, calls: Sequence[Call]) -> None:
        self._ask(calls)

    def factor_jobs(self, factors: Floats) -> list[Callable[[], float]]:
        def job(group: TaskGroup, places: Ints) -> float:
            halves = factors[places]
            value = sum(self._workers.map(call, group.factor_jobs(halves)))
            factors[places] = halves
            return value

        return [partial(job, *pair) for pair in zip(self._groups, self._members, strict=True)]


def _summed_blocks(kinds: Sequence[Features], coefficients: Floats, group: TaskGroup) -> list[HessianPart]:
    """Those between shared variables can be far larger than a task's own, so they are added up here."""
    sums: dict[tuple[int, int, int], Floats] = {}
    for task, row, column, block in group.blocks(kinds, coefficients):
        key = (0 if kinds[row].is_shared and kinds[column].is_shared else task, row, column)
        sums[key] = sums[key] + block if key in sums else block
    return [HessianPart(*key, block) for key, block in sums.items()]
