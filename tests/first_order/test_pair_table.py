from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.program import lower
from mtml_convex.solvers.certificate import Certificate
from mtml_convex.solvers.first_order.blocks import task_metrics
from mtml_convex.solvers.first_order.lagrangian import Lagrangian
from mtml_convex.solvers.first_order.per_task.pair_table import PairTable
from mtml_convex.solvers.first_order.per_task.search import Search
from mtml_convex.solvers.first_order.workers import Workers
from mtml_convex.solvers.reductions.spans import RestrictToSpans


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-11), (np.float32, 1e-3)])
@given(seed=st.integers(0, 10**6), width=st.integers(0, 19), count=st.integers(0, 30))
def test_a_table_gives_the_envelope_and_its_gradient_at_any_width(dtype, error, seed, width, count):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((6, width))
    triples = rng.integers(6, size=(count, 3)).astype(np.int32)
    pulled = rng.integers(6, size=(4, 2)).astype(np.int32)[:, [0, 1, 0]]
    offsets, masses, old = rng.random((3, count))
    pulls = rng.random(4)
    table = PairTable(triples, pulled, len(rows))
    table.measure(rows.astype(dtype), rows.astype(dtype))
    envelope = table.envelope(offsets, masses, old, (0.3, 0.0, 1.0), 2.0, pulls)

    distances = np.square(rows[:, None] - rows).sum(axis=2)
    anchor, near, far = triples.T
    residuals = offsets + distances[anchor, near] - distances[anchor, far]
    alpha = np.clip(old + 0.3 * residuals, 0, 1)
    links = np.zeros((6, 6))
    np.add.at(links, (anchor, near), 2 * masses * alpha)
    np.add.at(links, (anchor, far), -2 * masses * alpha)
    np.add.at(links, (pulled[:, 0], pulled[:, 1]), pulls)
    laplacian = np.diag((links + links.T).sum(axis=1)) - links - links.T
    assert envelope.alpha == pytest.approx(alpha, abs=error)
    assert envelope.linear == pytest.approx(2 * masses * alpha @ offsets + np.vdot(links, distances), abs=10 * error)
    assert table.half_gradient(rows.astype(dtype)) == pytest.approx(laplacian @ rows, abs=10 * error)


def begun(program, x):
    lagrangian = Lagrangian(program, Certificate(program).forms, Workers())
    lagrangian.begin(x(lagrangian.space), None, 2.0)
    return lagrangian


@pytest.mark.parametrize(("shift", "searches"), [(0.0, 0), (1e-9, 0), (0.3, 1)])
def test_the_working_set_gives_the_objective_only_while_it_holds_all_that_counts(shift, searches, monkeypatch):
    rng = np.random.default_rng(0)
    problem = F.mt_lmnn(mc.Tasks.from_arrays(3 * rng.standard_normal((150, 3)), np.arange(150) % 3))
    program = lower(problem)
    lagrangian = begun(program, lambda space: space.flatten(program.start()))
    moved = {name: value + shift * np.diag([1.0, 0, 9]) for name, value in program.start().items()}
    calls = []
    run = Search.run
    monkeypatch.setattr(Search, "run", lambda *given: calls.append(1) or run(*given))
    assert lagrangian.exact_value(lagrangian.space.flatten(moved)) == pytest.approx(problem.objective(moved), rel=1e-12)
    assert len(calls) == searches


def shared_mcml(tasks):
    """The shared matrix is larger than the tasks' spans, so each task sees it through its own basis."""
    M0 = F.PSD("M0")
    M = F.PSD("M", per_task=True)
    return F.Problem(tasks, M0 + M, F.MCMLLoss() + F.Frobenius(M0) + F.Frobenius(M))


@pytest.mark.parametrize("rank", [2, 30], ids=["over factors", "through the matrices"])
@pytest.mark.parametrize("recipe", [F.mt_lmnn, shared_mcml])
def test_factors_in_spans_give_the_value_and_gradient_of_their_squares(recipe, rank, monkeypatch):
    rng = np.random.default_rng(0)
    tasks = mc.Tasks.from_arrays(rng.standard_normal((32, 60)) / 8, np.arange(32) % 2, np.arange(32) // 8)
    program = RestrictToSpans().apply(lower(recipe(tasks))).program
    shapes = {name: (v.count(program.tasks), v.shape(program.tasks)[-1]) for name, v in program.primary.items()}
    factors = {name: rng.standard_normal((*shape, rank)) / rank for name, shape in shapes.items()}
    lagrangian = begun(program, lambda space: space.squares(factors))
    assert lagrangian.losses[0].factor_jobs(factors) is not None
    expected = lagrangian.space.half_gradients(lagrangian.gradient, factors)
    through_matrices = Mock(wraps=task_metrics._through_matrices)
    monkeypatch.setattr(task_metrics, "_through_matrices", through_matrices)
    value, halves = lagrangian.evaluate_factors(factors)
    assert through_matrices.called == (rank == 30)
    assert value == pytest.approx(lagrangian.value)
    for name, half in halves.items():
        assert half == pytest.approx(expected[name], abs=1e-8)
