"""What the package assumes of CVXPY's internals, and that one module alone assumes it."""

import ast
import functools
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest

import mtml_convex
from mtml_convex.solvers.exact import cvxpy_internals as internals
from mtml_convex.solvers.exact.cvxpy_internals import CompiledProblem
from mtml_convex.solvers.exact.interruptible import call_clarabel, call_scs

UNDOCUMENTED = {
    *("get_problem_data", "solve_via_data", "unpack_results", "save_value", "save_dual_value", "param_prob"),
    *("var_id_to_col", "cons_id_map", "primal_vars", "dual_vars", "approx_error", "quad_approx", "tree_copy"),
}
SUBMODULES = {"settings", "reductions", "utilities", "lin_ops", "cvxcore", "interface", "expressions", "problems"}


def uses_of_internals(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        match node:
            case ast.ImportFrom(module=str(name)) | ast.Import(names=[ast.alias(name=name)]) if "cvxpy." in name[:6]:
                yield name
            case ast.Attribute(value=ast.Name(id="cp" | "cvxpy"), attr=name) if name in SUBMODULES:
                yield name
            case ast.Attribute(attr=name) | ast.Constant(value=str(name)) if name in UNDOCUMENTED:
                yield name


def test_one_module_alone_uses_cvxpys_internals():
    package = Path(mtml_convex.__file__).parent
    folders = [package, package / "solvers", package / "formulations"]  # in a checkout these two are links
    uses = {
        path.name: set(internals)
        for f in folders
        for path in f.rglob("*.py")
        if (internals := [*uses_of_internals(path)])
    }
    assert uses.pop("cvxpy_internals.py")
    assert not uses, "Move these uses of CVXPY's internals into solvers/exact/cvxpy_internals.py."


def assumption(test):
    """Whatever goes wrong in the test, say that CVXPY has changed and where to follow it."""

    @functools.wraps(test)
    def explained(*arguments, **named):
        try:
            test(*arguments, **named)
        except Exception as error:
            raise AssertionError(
                f"CVXPY {cp.__version__} has changed an internal that the package relies on: it no longer holds that "
                f"{test.__name__.removeprefix('test_').replace('_', ' ')}. Adapt solvers/exact/cvxpy_internals.py."
            ) from error

    return explained


@pytest.fixture
def small():
    """Minimise 2x + 3Σy + 7 subject to y ≥ (4, 5) and x = 1. The multipliers are the costs."""
    x = cp.Variable()
    y = cp.Variable(2)
    return cp.Problem(cp.Minimize(2 * x + 3 * cp.sum(y) + 7), [y >= np.array([4, 5]), x == 1]), x, y


@assumption
def test_the_standard_form_lists_its_variables_constraints_and_offset(small):
    problem, x, y = small
    compiled = CompiledProblem(problem, cp.SCS)
    assert compiled.offset == 7
    assert compiled.data["c"][compiled.columns_of([y, x])].tolist() == [3, 3, 2]
    assert compiled.columns_of(compiled.variables).tolist() == [0, 1, 2]
    assert [np.abs(compiled.data["b"][rows]).tolist() for rows in compiled.rows_of(problem.constraints)] == [
        [4, 5],
        [1],
    ]


@assumption
def test_a_matrix_is_its_scaled_lower_triangle_by_column_and_keeps_its_label():
    x = cp.Variable()
    matrix = np.array([[1.0, 2, 3], [2, 4, 5], [3, 5, 6]])
    constraint = matrix + x * np.eye(3) >> 0
    compiled = CompiledProblem(cp.Problem(cp.Minimize(x), [constraint]), cp.SCS)
    np.testing.assert_allclose(compiled.data["b"], [1, 2 * 2**0.5, 3 * 2**0.5, 4, 5 * 2**0.5, 6])
    assert [compiled.carried_over({constraint.id: "cone"})[one.id] for one in compiled.constraints] == ["cone"]


@pytest.mark.parametrize("answered_by", ["clarabel", "scs", "highs", "another solver"])
@assumption
def test_a_raw_answer_can_be_unpacked(answered_by, small):
    problem, x, y = small
    compiled = CompiledProblem(problem, {"clarabel": cp.CLARABEL, "highs": cp.HIGHS}.get(answered_by, cp.SCS))
    if answered_by == "clarabel":
        assert compiled.status_of(internals.clarabel_failure(3)) == cp.SOLVER_ERROR
        answer, _ = call_clarabel(compiled.data, {}, verbose=False)
    elif answered_by == "highs":
        assert internals.highs_has_point(answer := compiled.solve({}, verbose=False))
    else:
        answer, _ = call_scs(problem, compiled.data, {"eps": 1e-9})
    if answered_by == "another solver":
        for status in (cp.INFEASIBLE, cp.UNBOUNDED_INACCURATE, cp.OPTIMAL_INACCURATE, cp.SOLVER_ERROR):
            assert compiled.status_of(internals.scs_answer(status, answer["x"], answer["y"])) == status
        answer = internals.scs_answer(cp.OPTIMAL, answer["x"], answer["y"])
    assert compiled.unpack(answer) == cp.OPTIMAL
    duals = [constraint.dual_value for constraint in problem.constraints]
    np.testing.assert_allclose(np.hstack([x.value, y.value, *duals]), [1, 4, 5, 3, 3, -2], atol=1e-6)


@assumption
def test_the_statuses_are_spelt_as_here():
    assert set(internals.SOLUTION_PRESENT) == set(cp.settings.SOLUTION_PRESENT)
    assert internals.INFEASIBLE_OR_UNBOUNDED == cp.settings.INFEASIBLE_OR_UNBOUNDED


@assumption
def test_a_variable_can_be_given_a_value_outside_its_cone():
    internals.set_value(x := cp.Variable(2, nonneg=True), np.array([-1.0, 2.0]))
    assert cp.sum(x).value == 1


@assumption
def test_an_approximated_atom_can_be_recognised():
    x = cp.Variable()
    X = cp.Variable((2, 2), symmetric=True)
    assert internals.is_approximate(2 * cp.power(x, 3**0.5) <= 1)
    assert internals.is_approximate(cp.quantum_rel_entr(X, np.eye(2)) <= 1)
    assert not internals.is_approximate(cp.power(x, 1.5) + cp.power(x, 3**0.5, approx=False) <= 1)
