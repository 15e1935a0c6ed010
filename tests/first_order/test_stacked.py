"""Small tasks that are taken at once, against the declaration, the exact solver and the same tasks taken one by one."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.numerics.shapes import Ramp
from mtml_convex.formulations.program import lower
from mtml_convex.solvers.certificate import Certificate, lower_bound
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.arrow_matrix import ArrowLayout, ArrowMatrix
from mtml_convex.solvers.first_order.groups.split_group import JoinedGroups
from mtml_convex.solvers.first_order.groups.stacked_group import StackedComparisons, StackedSoftmax
from mtml_convex.solvers.first_order.lagrangian import Lagrangian
from mtml_convex.solvers.first_order.workers import Workers
from tests.language.support import M0, RIDGES, M
from tests.support import swept

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")

LOSSES = {
    "hinge": lambda: F.LMNNLoss(2),
    "huber": lambda: F.LMNNLoss(1, shape="huber", width=0.3),
    "squared": lambda: F.TripletLoss(1, shape="squared"),
    "pairs": lambda: 10 * F.PairLoss(),
    "softmax": lambda: F.MCMLLoss(),
}


def problem_of(loss, sizes, seed=0):
    """Rows are weighted, some are equal or have no label, and the first task has no weight."""
    rng = np.random.default_rng(seed)
    task = np.repeat(np.arange(len(sizes)), sizes)
    y = np.arange(len(task)) % 2
    X = rng.standard_normal((len(task), 3)) + np.outer(y, [1.0, 0.5, 0.0])
    X[5::11] = X[4:-1:11]
    weights = rng.choice([0.3, 1.0, 2.0], len(y))
    unlabelled = np.arange(len(y)) % 13 == 7
    tasks = mc.Tasks.from_arrays(X, y, task, weights=weights, unlabelled=unlabelled)
    by_task = F.Weight([0.0, *rng.uniform(0.5, 2, len(sizes) - 1)])
    return F.Problem(tasks, M0 + M, by_task * LOSSES[loss]().named("loss") + RIDGES)


def block_of(problem):
    return Lagrangian(lower(problem), Certificate(problem).forms, Workers()).losses[0]


def answers(block, seed):
    """All that the solver asks of a block, in a fixed order."""
    space = block.space
    rng = np.random.default_rng(seed)

    def factors():
        return {name: 0.4 * rng.standard_normal((space.count(v), 3, 2)) for name, v in space.variables.items()}

    block.set_penalty(0.7, None)
    block.measure(space.squares(factors()))
    block.update_multipliers()
    x = space.squares(factors())
    gradient, image = np.zeros((2, space.size))
    block.expire(True)
    yield block.evaluate(x, gradient), block.movement, block.exact_value(x)
    yield gradient
    block.product(np.float64)(space.squares(factors()) - x, image)
    yield image
    minorant = block.minorants()["loss"]
    yield np.append(space.flatten(minorant.gradients), minorant.constant)
    if block.has_dense_hessian:
        matrix = ArrowMatrix(ArrowLayout(space, whole=False))
        matrix.add_diagonal(np.ones(space.size))
        block.add_dense_hessian(matrix)
        matrix.factor()
        yield matrix.solve(x)
    multipliers = block.multipliers()
    yield lower_bound(space.problem, multipliers, space.views(x))
    block.start_from(multipliers)
    block.expire(True)
    yield block.measure(x)
    block.expire(True)
    if work := block.factor_jobs(at_factors := factors()):
        value = sum(job() for job in work.jobs)
        gradient = np.zeros(space.size)
        assert value == pytest.approx(block.evaluate(space.squares(at_factors), gradient))
        for name, half in work.halves:
            variable = space.variables[name]
            half = half if variable.per_task else half.sum(axis=0, keepdims=True)
            np.testing.assert_allclose(half, space.items(gradient, variable) @ at_factors[name], atol=1e-9)


@pytest.mark.parametrize("loss", ["hinge", "huber", "squared", "softmax"])
@settings(max_examples=4)
@given(st.lists(st.sampled_from([6, 7, 12, 20, 70]), min_size=3, max_size=6), st.integers(0, 100))
def test_stacks_answer_as_tasks_one_by_one_do(loss, sizes, seed):
    problem = problem_of(loss, [8, 9, *sizes], seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuning, "STACKED_TASKS", 100)
        apart = block_of(problem)
        patch.setattr(tuning, "STACKED_TASKS", 2)
        stacked = block_of(problem)
    assert isinstance(stacked.group, StackedComparisons | StackedSoftmax | JoinedGroups)
    for answer, expected in zip(answers(stacked, seed), answers(apart, seed), strict=True):
        np.testing.assert_allclose(answer, expected, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("loss", swept(LOSSES, ["hinge"]))
@pytest.mark.parametrize("large", swept([0, 1], [1]))
def test_stacked_tasks_reach_the_optimum_of_the_exact_solver(loss, large, monkeypatch):
    monkeypatch.setattr(tuning, "STACKED_ROWS", 12)
    problem = problem_of(loss, [6, 7, 8, 9, *[14] * large, 6, 7, 8, 9])
    assert isinstance(block_of(problem).group, JoinedGroups if large else StackedComparisons | StackedSoftmax)
    result = mc.solve(problem, tol=1e-6)
    optimum = mc.solve(problem, "clarabel", 1e-6).objective
    assert result.status == "optimal"
    assert result.objective == pytest.approx(optimum, rel=2e-6)
    assert max(step.lower_bound for step in result.history) <= optimum
    assert lower_bound(problem, result.multipliers, result.variables) == pytest.approx(optimum, rel=1e-5)


@pytest.mark.parametrize("loss", ["hinge", "softmax"])
def test_calls_do_not_grow_with_the_tasks(loss):
    def calls(count):
        group = block_of(problem_of(loss, [8] * count)).group
        made = []
        metrics = np.tile(np.eye(3), (count, 1, 1))
        zeros = np.zeros(count)
        earlier = sys.getprofile()
        sys.setprofile(lambda *event: made.append(event[1]))
        try:
            group.set_penalty(1.0)
            group.measure(metrics, zeros), group.multiply(metrics, zeros), group.exact_values(metrics, zeros)
            group.curvatures(), group.costs(), group.evidence(), group.update_multipliers()
            [job() for job in group.factor_jobs(metrics)]
        finally:
            sys.setprofile(earlier)
        return len(made)

    assert calls(10) + 90 > calls(100)


class WidthByTask(F.TripletLoss):
    def comparisons(self, tasks, index):
        return replace(super().comparisons(tasks, index), shape=Ramp(float(index)))


def test_tasks_of_different_shapes_are_not_stacked_under_one():
    tasks = problem_of("hinge", [8] * tuning.STACKED_TASKS).tasks
    problem = F.Problem(tasks, M0 + M, WidthByTask(1).named("loss") + RIDGES)
    block = block_of(problem)
    start = problem.start()
    assert block.exact_value(block.space.flatten(start)) == pytest.approx(problem.term_values(start)["loss"])
