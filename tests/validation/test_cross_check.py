"""The cross-check and the random sweep pass on the package, and fail on planted faults."""

import ast
from dataclasses import replace
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.atoms.sum_squares import SumSquares
from mtml_convex.solvers.exact import scope
from mtml_convex.solvers.exact.model import Model
from mtml_convex.solvers.first_order.blocks.regularisers import QuadraticBlock
from mtml_convex.solvers.first_order.cones import MatrixCone
from mtml_convex.solvers.first_order.per_task.comparison_loss import ComparisonLoss
from mtml_convex.solvers.interior import cost
from validation import audit, cross_check, random_problems, transcriptions
from validation.cases import all_cases
from validation.random_instances import WEIGHTS, instance
from validation.transcriptions.multi_task import best_relationship

CASES = {case.name: case for case in all_cases()}


def test_the_transcriptions_import_nothing_from_the_package():
    for path in Path(transcriptions.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in [node.module] if isinstance(node, ast.ImportFrom) else [a.name for a in node.names]:
                    is_ours = name.startswith(("mtml_convex", "formulations", "solvers", "validation", "tests"))
                    assert not is_ours or name.startswith("validation.transcriptions"), path


@pytest.mark.parametrize("name", CASES)
def test_the_solvers_agree_with_the_transcription(name):
    assert cross_check.check(CASES[name], ["first-order", "clarabel"]).problems == []


def test_the_cone_program_of_the_omega_step_finds_the_closed_form():
    """`solve` fills Ω in from the closed form, so the cone program has to be solved directly."""
    case = CASES["tml_omega_step"]
    program = mc.to_cvxpy(case.problem)
    assert program.solve(cp.CLARABEL) == pytest.approx(case.optimum, rel=1e-6)
    expected = best_relationship(case.problem.fixed["M"])
    np.testing.assert_allclose(program.var_dict["Omega"].value, expected, atol=1e-4)


def exact_factor(patch):
    form = scope._FORMS[SumSquares]
    patch.setitem(scope._FORMS, SumSquares, lambda term, at: 2 * form(term, at))


def exact_sign(patch):
    vector = scope.Scope.vector
    patch.setattr(scope.Scope, "vector", lambda at, r: vector(at, r) * (-1 if len(r) == 1 else 1))


def exact_cone(patch):
    require = Model.require

    def never_binding(model, constraint):
        if isinstance(constraint, cp.constraints.PSD):
            constraint = constraint.expr + 100 * np.eye(constraint.shape[0]) >> 0
        return require(model, constraint)

    patch.setattr(Model, "require", never_binding)


def first_order_factor(patch):
    evaluate = QuadraticBlock.evaluate
    patch.setattr(QuadraticBlock, "evaluate", lambda *arguments: evaluate(*arguments) + evaluate(*arguments))


def first_order_sign(patch):
    start = ComparisonLoss.__init__

    def pushing(loss, *arguments, **options):
        start(loss, *arguments, **options)
        loss.pull = -loss.pull

    patch.setattr(ComparisonLoss, "__init__", pushing)


def first_order_cone(patch):
    evaluate = MatrixCone.evaluate

    def never_binding(cone, x):
        cone.unprojected = x.copy()
        return evaluate(cone, x + 100 * np.eye(x.shape[-1]))

    patch.setattr(cost, "MOST_COMPARISONS", 0)  # or interior-point steps, with cones of their own, would finish
    patch.setattr(MatrixCone, "evaluate", never_binding)
    patch.setattr(MatrixCone, "feasible", lambda cone: cone.unprojected)


def command_for(solver, folder):
    return ["--cases", "mt_lmnn (2)", "--solvers", solver, "--max-iter", "20", "--out", str(folder / "table.md")]


@pytest.mark.parametrize("solver", ["clarabel", "first-order"])
def test_the_command_passes_without_a_fault(solver, tmp_path):
    assert cross_check.main(command_for(solver, tmp_path)) == 0


@pytest.mark.parametrize(
    ("solver", "plant"),
    [
        *(("clarabel", plant) for plant in (exact_factor, exact_sign, exact_cone)),
        *(("first-order", plant) for plant in (first_order_factor, first_order_sign, first_order_cone)),
    ],
)
def test_a_planted_fault_fails_the_command(solver, plant, monkeypatch, capsys, tmp_path):
    plant(monkeypatch)
    assert cross_check.main(command_for(solver, tmp_path)) == 1
    assert "raised" not in capsys.readouterr().out  # it was caught by its numbers, not by a crash
    assert "away from" in (tmp_path / "table.md").read_text(encoding="utf-8")


def test_a_fault_in_the_declaration_is_caught_though_the_solvers_agree(monkeypatch):
    value = F.Trace.value
    monkeypatch.setattr(F.Trace, "value", lambda term, point: 2 * value(term, point))
    assert "the transcription" in cross_check.check(CASES["hmml, top"], []).problems[0]


def test_each_kind_of_false_claim_is_noticed():
    case = CASES["mt_lmnn"]
    good = mc.solve(case.problem, "clarabel")
    early = audit.attempt(case.problem, "first-order", max_iter=0)
    claims = {
        "the transcription gives": replace(good, objective=good.objective * 0.9999),
        "above the objective": replace(good, lower_bound=case.optimum * 1.000001),
        "has not proven it": replace(early, status=mc.Status.OPTIMAL),
        "breaks a constraint": replace(good, variables={**good.variables, "M0": -np.eye(4)}),
    }
    assert list(audit.false_claims(case, {"good": good, "early": early}, 1e-4)) == []
    for words, result in claims.items():
        assert words in " ".join(audit.false_claims(case, {"solver": result}, 1e-4))


@pytest.mark.parametrize("method", WEIGHTS)
def test_random_problems_are_as_described_and_can_be_rebuilt(method):
    for seed in random_problems.SEEDS:
        drawn = instance(method, seed)
        sizes = np.bincount(drawn.table.task)
        d = drawn.table.X.shape[1]
        assert (2 <= len(sizes) <= 6, 10 <= sizes.min() <= sizes.max() <= 40, 2 <= d <= 8) == (True, True, True)
        assert all(1e-3 <= drawn.arguments[name] <= 1e3 for name in WEIGHTS[method])
    np.testing.assert_array_equal(drawn.table.X, instance(method, seed).table.X)
    assert len(np.unique(drawn.table.X, axis=0)) < len(drawn.table.X)
    assert sorted(np.bincount(drawn.table.y))[:2] == [1, 2]


def test_the_sweep_reports_a_shortfall(monkeypatch, tmp_path):
    command = ["--methods", "mt_scml", "--seeds", "0", "--peers", "clarabel", "--out", str(tmp_path / "table.md")]
    assert random_problems.main(command) == 0
    solve = mc.solve
    monkeypatch.setattr(mc, "solve", lambda *arguments, **options: solve(*arguments, **options, max_iter=0))
    assert random_problems.main(command) == 1
    assert "iteration_limit" in (tmp_path / "table.md").read_text(encoding="utf-8")
