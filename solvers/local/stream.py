"""Normalised stochastic gradient descent on the factors of a low-rank metric, which can go on with further data.

For each mini-batch, and each variable L with the gradient g:

    v ← the running mean of mean(g²),   L ← L − rate · (the size of L at its start) · g/√v

This is RMSProp with one scale for a whole variable, in place of one for each entry.
"""

from collections.abc import Hashable
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.metrics.base import Cone
from mtml_convex.formulations.metrics.embedding import task_values
from mtml_convex.formulations.metrics.factored import LowRank
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.types import Seed
from mtml_convex.formulations.problem import Problem
from mtml_convex.solvers.core.options import generator
from mtml_convex.solvers.local.batches import Batch, Batches
from mtml_convex.solvers.local.starts import starts

LEARNING_RATE = 0.03
BATCH_SIZE = 128
_MEMORY = 20  # steps over which a gradient's size is averaged
_STEADY_STEPS = 100  # after about this many, a stream's steps shrink as 1/√steps


@dataclass(frozen=True, eq=False)
class Stream:
    """All that online learning remembers, by variable. Per-task arrays follow `names`.

    Attributes:
        values: The variables.
        sizes: The root mean square of each at its start, of which a step is a share.
        powers: The running mean square of each one's gradient.
        steps: How many steps each has taken.
    """

    names: tuple[Hashable, ...]
    values: dict[str, Floats]
    sizes: dict[str, Floats]
    powers: dict[str, Floats]
    steps: dict[str, Floats]

    @classmethod
    def at(cls, problem: Problem, values: Values) -> "Stream":
        """A stream that has yet to take a step, at a copy of `values`."""
        sizes = {}
        for name, variable in problem.variables.items():
            size = np.sqrt(np.mean(np.square(values[name]), axis=tuple(range(variable.per_task, values[name].ndim))))
            sizes[name] = np.where(size > 0, size, 1.0)
        zeros = {name: np.zeros_like(size) for name, size in sizes.items()}
        copies = {name: np.array(values[name]) for name in problem.variables}
        return cls(problem.tasks.names, copies, sizes, zeros, deepcopy(zeros))


def advance(
    problem: Problem,
    stream: Stream | None = None,
    *,
    random_state: Seed | np.random.Generator = 0,
) -> Stream:
    """The stream after one pass over a chunk of data, given as a problem. `stream` itself is left as it was.

    The chunk may hold any of the tasks seen so far, matched by name, and new ones, which join at the end.
    """
    rng = generator(random_state)
    batches = Batches(problem, BATCH_SIZE, rng)
    learner = FactorLearner(batches, _extended(problem, stream, rng))
    for batch in batches.one_pass():
        learner.step(batch, LEARNING_RATE, decaying=True)
    return learner.stream


class FactorLearner:
    """Changes a stream in place, one batch at a time.

    A step follows the plain gradient, so the factors stay in the span of the data, and its length is a share
    of the variable's size, so the units of the features and of the loss do not matter.
    """

    default_rate = LEARNING_RATE

    def __init__(self, batches: Batches, stream: Stream) -> None:
        self.batches = batches
        self.problem = batches.problem
        self.stream = stream
        self.metric = low_rank_metric(self.problem)
        self._places = [stream.names.index(name) for name in self.problem.tasks.names]

    def values(self) -> dict[str, Floats]:
        return {name: value.copy() for name, value in self.stream.values.items()}

    def embedded(self, index: int) -> Floats:
        """All rows of the task at `index`, mapped."""
        tasks = self.problem.tasks
        return self.metric.embed(self.stream.values, tasks, self._places[index], tasks.centred(index))

    def gradient(self, batch: Batch) -> dict[str, Floats]:
        """An estimate of the gradient of the task's share of the objective, in that task's values."""
        of_task = task_values(self.problem.variables.values(), self.stream.values, self._places[batch.index])
        rows = self.problem.tasks.X[batch.task.rows]
        rows -= rows.mean(axis=0)
        part_gradient = self.batches.gradient(batch, rows @ self.metric.factor(of_task).T, of_task)
        gradient = part_gradient.variables | self.metric.pull_back(of_task, part_gradient.rows.T @ rows)
        for name, weight in self.batches.decay.items():
            share = 1 if self.problem.variables[name].per_task else 1 / len(self.problem.tasks)
            gradient[name] = gradient.get(name, 0.0) + 2 * weight * share * of_task[name]
        return {name: part for name, part in gradient.items() if name not in self.problem.fixed}

    def step(self, batch: Batch, rate: float, decaying: bool = False) -> None:
        stream = self.stream
        for name, gradient in self.gradient(batch).items():
            at = self._places[batch.index] if self.problem.variables[name].per_task else ...
            stream.steps[name][at] += 1
            steps = stream.steps[name][at]
            stream.powers[name][at] += (np.mean(np.square(gradient)) - stream.powers[name][at]) / min(steps, _MEMORY)
            if stream.powers[name][at] > 0:
                length = rate * stream.sizes[name][at] / np.sqrt(1 + decaying * steps / _STEADY_STEPS)
                stream.values[name][at] -= length / np.sqrt(stream.powers[name][at]) * gradient


def low_rank_metric(problem: Problem) -> LowRank:
    if not isinstance(problem.metric, LowRank) or not all(
        v.cone is Cone.FREE and v.fills_cone for v in problem.free.values()
    ):
        raise UnsupportedError(
            f"Online steps on a problem that is not convex need a factored metric and Free variables; got "
            f"{type(problem.metric).__name__} over {checks.listing(problem.free)}. Use solver='gradient'."
        )
    return problem.metric


def _extended(problem: Problem, stream: Stream | None, rng: np.random.Generator) -> Stream:
    """A copy of the stream that also holds the problem's new tasks, at their usual start."""
    if stream is None:
        return Stream.at(problem, next(starts(problem, None, 1, rng)))
    for name, variable in problem.variables.items():
        held = stream.values[name].shape[variable.per_task :] if name in stream.values else None
        if held != variable.item_shape(problem.tasks):
            raise ValueError(
                f"Every chunk must have the same features and rank: {name} has shape {held} so far, and "
                f"{variable.item_shape(problem.tasks)} in this chunk."
            )
    parts = deepcopy([stream.values, stream.sizes, stream.powers, stream.steps])
    new = [index for index, name in enumerate(problem.tasks.names) if name not in stream.names]
    if new:
        shared = {name: stream.values[name] for name, variable in problem.variables.items() if not variable.per_task}
        fresh = Stream.at(problem, next(starts(problem, shared, 1, rng)))
        for part, more in zip(parts, [fresh.values, fresh.sizes, fresh.powers, fresh.steps], strict=True):
            part |= {name: np.concatenate([part[name], more[name][new]]) for name in more if name not in shared}
    return Stream((*stream.names, *(problem.tasks.names[index] for index in new)), *parts)
