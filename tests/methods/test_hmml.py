"""Class trees, the problem at each node, and prediction down the tree."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.data.class_tree import read_tree
from mtml_convex.formulations.numerics.context import Interrupt
from mtml_convex.solvers.core.options import Options
from mtml_convex.solvers.dispatch import hierarchy as driver

TREE = {"left": ["a", "b"], "only": {"right": ["c", "d"]}}
WEIGHTS = {"k": 2, "gamma0": 0.5, "gamma": 2.0, "alpha": 0.3, "beta": 1.5, "push": 0.7}


def data(seed=0, each=5):
    """Column 0 tells a, b from c, d; column 1 tells a from b, and c from d; column 2 is loud noise."""
    codes = np.repeat(np.arange(4), each)
    X = np.random.default_rng(seed).standard_normal((len(codes), 3)) * [0.3, 0.3, 3]
    X[:, :2] += np.column_stack([2 * (codes // 2), 1.5 * (codes % 2)])
    return X, np.array(list("abcd"))[codes]


@pytest.fixture(scope="module")
def hierarchy():
    return F.hmml(mc.Tasks.from_arrays(*data()), TREE, **WEIGHTS)


@pytest.fixture(scope="module")
def solved(hierarchy):
    return mc.solve(hierarchy, tol=1e-6)


def transcribed_optimum(X, y, children, parent_part):
    M0 = cp.Variable((3, 3), PSD=True)
    total = 0.5 * cp.sum_squares(M0 - np.eye(3)) + (
        0 if parent_part is None else 1.5 * cp.sum_squares(M0 - parent_part)
    )
    for child in children:
        specific = cp.Variable((3, 3), PSD=True)
        inside = [i for i in range(len(y)) if y[i] in child]
        outside = [i for i in range(len(y)) if y[i] in "".join(children) and i not in inside]
        targets = [(i, j) for i in inside for j in sorted(inside, key=lambda j: np.linalg.norm(X[i] - X[j]))[1:3]]
        outer = [[np.outer(a - b, a - b).ravel() for b in X] for a in X]
        pull = sum(outer[i][j] for i, j in targets)
        push = np.array([outer[i][j] - outer[i][l] for i, j in targets for l in outside])
        flat = cp.vec(M0 + specific, "C")
        total += (
            0.3 * cp.trace(M0 + specific)
            + 2 * cp.sum_squares(specific)
            + pull @ flat
            + 0.7 * cp.sum(cp.pos(1 + push @ flat))
        )
    return cp.Problem(cp.Minimize(total)).solve("CLARABEL")


def test_each_node_matches_a_plain_transcription_by_both_solvers(solved):
    top = solved.nodes["root"].variables["M"]
    # "only" has one child, so its node's part passes through to "right".
    cases = {"root": (["ab", "cd"], None), "left": (["a", "b"], top[0]), "right": (["c", "d"], top[1])}
    assert list(solved.nodes) == list(cases)
    for node, (children, parent_part) in cases.items():
        expected = transcribed_optimum(*data(), children, parent_part)
        for result in (solved.nodes[node], mc.solve(solved.nodes[node].problem, "clarabel", tol=1e-6)):
            assert result.status == "optimal"
            assert result.objective == pytest.approx(expected, rel=2e-6)
            assert result.lower_bound <= expected * (1 + 1e-7)


def test_the_whole_result_sums_the_nodes(solved):
    assert solved.status == "optimal"
    assert solved.objective == pytest.approx(sum(node.objective for node in solved.nodes.values()))
    assert solved.objective == pytest.approx(sum(solved.terms.values()))
    assert solved.gap <= 1e-6
    assert set(solved.metrics) == {"left", "only", *"abcd"}


def test_prediction_beats_euclidean_neighbours(hierarchy, solved):
    X, y = data(1, each=50)
    scores = hierarchy.probabilities(solved.metrics, X)
    np.testing.assert_allclose(scores.sum(axis=1), 1)
    assert hierarchy.predict(solved.metrics, X) == [hierarchy.classes[code] for code in scores.argmax(axis=1)]
    euclidean = mc.scores.knn_accuracy(hierarchy.tasks, mc.Tasks.from_arrays(X, y))[0]
    assert np.mean(hierarchy.predict(solved.metrics, X) == y) > max(0.9, euclidean + 0.1)


def test_a_training_row_is_its_own_class_with_one_neighbour(hierarchy, solved):
    X, y = data()
    assert hierarchy.predict(solved.metrics, X, n_neighbors=1) == list(y)


def test_a_limit_leaves_a_tree_that_predicts_and_can_be_resumed(hierarchy, solved):
    with pytest.warns(mc.ConvergenceWarning, match="time_limit"):
        stopped = mc.solve(hierarchy, time_limit=0)
    assert stopped.lower_bound <= solved.objective < stopped.objective
    assert len(hierarchy.predict(stopped.metrics, data()[0])) == 20
    assert mc.solve(hierarchy, warm_start=stopped).objective == pytest.approx(solved.objective, rel=1e-2)


def test_ctrl_c_keeps_the_nodes_already_solved(hierarchy, solved):
    def solve_node(problem, options, start):
        if "parent" in problem.terms:
            raise KeyboardInterrupt
        return solved.nodes["root"]

    result = driver.solve(hierarchy, Options("auto"), None, solve_node, Interrupt())
    assert result.status == "interrupted"
    assert [node.status for node in result.nodes.values()] == ["optimal", "interrupted", "interrupted"]


def test_a_node_of_lone_rows_leans_on_the_node_above():
    X, y = (column[[*range(10), 10, 15]] for column in data())
    hierarchy = F.hmml(mc.Tasks.from_arrays(X, y), TREE, **WEIGHTS | {"k": 1, "alpha": 0.0})
    result = mc.solve(hierarchy, tol=1e-8)
    expected = (0.5 * np.eye(3) + 1.5 * result.nodes["root"].variables["M"][1]) / 2
    np.testing.assert_allclose(result.metrics["c"], expected, atol=1e-3)
    assert hierarchy.predict(result.metrics, X[-2:]) == ["c", "d"]


def test_tasks_are_pooled(hierarchy):
    X, y = data()
    split = F.hmml(mc.Tasks.from_arrays(X, y, np.arange(20) % 2), TREE, **WEIGHTS)
    values = {"M0": np.eye(3), "M": np.ones((2, 3, 3))}
    assert split.problem("root").objective(values) == hierarchy.problem("root").objective(values)


def test_every_form_of_a_tree_gives_the_same_one():
    expected = F.ClassTree(
        "root", {"root": ("left", "only"), "left": ("a", "b"), "only": ("right",), "right": ("c", "d")}
    )
    parents = {"a": "left", "b": "left", "right": "only", "c": "right", "d": "right"}
    levels = {"family": ["left", "left", "only", "only"], "genus": [None, None, "right", "right"], "y": list("abcd")}
    assert read_tree(TREE) == read_tree(parents) == read_tree(pd.DataFrame(levels)) == expected
    assert read_tree([[0, 1], 2]).children == {"root": ("group 1", 2), "group 1": (0, 1)}


def test_label_columns_with_clashing_codes_are_named_by_path():
    tree = F.ClassTree.from_label_columns({"family": [0, 0, 1], "genus": [0, 1, 0], "y": [0, 1, 2]})
    assert tree.leaves("family=0") == (0, 1)
    assert tree.leaves("family=1/genus=0") == (2,)


def test_affinity_propagation_finds_planted_groups():
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(9), 12)
    X = 20 * np.eye(3)[y // 3] + rng.standard_normal((9, 3))[y] + 0.3 * rng.standard_normal((len(y), 3))
    tree = F.ClassTree.from_data(X, y)
    assert {tree.leaves(child) for child in tree.children[tree.root]} == {(0, 1, 2), (3, 4, 5), (6, 7, 8)}


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 12), st.integers(1, 3))
def test_a_built_tree_holds_each_class_once_even_on_tied_data(seed, classes, levels):
    rng = np.random.default_rng(seed)
    y = np.r_[np.arange(classes), rng.integers(classes, size=10)]
    assert sorted(F.ClassTree.from_data(rng.integers(levels, size=(len(y), 2)), y).leaves()) == list(range(classes))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tree": {"x": ["a", "b"], "y": ["c"]}}, "'d' is not"),
        ({"tree": {"x": ["a", "b"], "y": ["b", "c", "d"]}}, "'b' under 'x' and 'y'"),
        ({"tree": {"a": "x", "x": "y", "y": "x"}}, "no cycle"),
        ({"tree": {"family": list("xxyy"), "species": list("abcd")}}, "as a DataFrame"),
        ({"tree": {}}, "empty"),
        ({"tree": TREE, "gamma": {"left": 1.0}}, "lacks 'only'"),
        ({"beta": -1.0}, "beta must be"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        F.hmml(mc.Tasks.from_arrays(*data()), **arguments)


def test_data_without_one_label_a_row_is_refused(hierarchy):
    X, y = data()
    with pytest.raises(ValueError, match="one label a row"):
        F.hmml(mc.Tasks.from_label_columns(X, {"fine": y, "coarse": y < "c"}))
    with pytest.raises(ValueError, match="only pairs"):
        F.hmml(mc.Tasks.from_pairs(X, [[0, 1], [0, 9]], [1, 0]))
    with pytest.raises(ValueError, match="one class"):
        F.hmml(mc.Tasks.from_arrays(X[:5], y[:5]))
    with pytest.raises(ValueError, match="parent_part must be given"):
        hierarchy.problem("left")
