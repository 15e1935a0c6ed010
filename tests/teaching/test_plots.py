"""What the plots draw, read back from their artists and checked against plain arithmetic."""

import io
import itertools
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Ellipse
from matplotlib.text import Text
from sklearn.preprocessing import StandardScaler

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex import plots
from tests.support import base_data


def shown_text(figure):
    """Every string as it is drawn. Mathtext would come out glyph by glyph, or fail."""
    svg = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg, format="svg")
    return [node.text or "" for node in ElementTree.fromstring(svg.getvalue()).findall(".//{*}text")]


@pytest.fixture(scope="module")
def stripes():
    train, _ = mc.datasets.stripe_tasks(2, spread=50)
    return mc.solve(F.mt_lmnn(train, gamma0=1.0, gamma=1.0), tol=1e-7)


CALLS = {
    "metrics": lambda result, ax: plots.metrics(result, ax=ax),
    "parts": lambda result, ax: plots.parts(result, ax=ax),
    "relationships": lambda result, ax: plots.relationships(result, ax=ax),
    "outlier_tasks": lambda result, ax: plots.outlier_tasks(result, ax=ax),
    "task_groups": lambda result, ax: plots.task_groups(result, ax=ax),
    "features": lambda result, ax: plots.features(result, ax=ax),
    "path": lambda result, ax: plots.path({0: result, 1: result}, ax=ax),
    "gaps": lambda result, ax: plots.gaps(dict.fromkeys(result.metrics, result), ax=ax),
    "cmc": lambda result, ax: plots.cmc(mc.scores.retrieval(result.problem.tasks), ax=ax),
    "roc": lambda result, ax: plots.roc(mc.scores.verification(result.problem.tasks), ax=ax),
    "class_tree": lambda result, ax: plots.class_tree(F.ClassTree.from_nested(list(result.metrics)), ax=ax),
}


@pytest.mark.parametrize("plot", CALLS)
def test_names_show_as_typed(plot, awkward_result, awkward_names):
    figure = Figure()
    CALLS[plot](awkward_result, figure)
    text = shown_text(figure)
    assert all(any(name in line for line in text) for name in awkward_names)


def test_outliers_and_groups_are_drawn_from_the_variables():
    X, y, _ = base_data()
    tasks = mc.Tasks.from_arrays(X, y, np.array(list("abcd"))[np.arange(60) % 4])
    specific = np.array([0.0, 3.0, 0.0, 1.0])[:, None, None] * np.diag([1.0, 0, 0, 0, 0])
    result = mc.Result(
        F.robust_mt_lmnn(tasks), mc.Status.INTERRUPTED, "none", variables={"M0": np.eye(5), "M": specific}
    )
    ax = plots.outlier_tasks(result, ax=Figure())
    drawn = [(name.get_text(), bar.get_width()) for name, bar in zip(ax.get_yticklabels(), ax.patches, strict=True)]
    assert drawn == [("b", 3), ("d", 1), ("a", 0), ("c", 0)]
    assert ax.collections[0].get_offsets()[:, 1].tolist() == [2, 3]

    ax = plots.task_groups(result, ax=Figure())
    names = [name.get_text() for name in ax.get_yticklabels()]
    (box,) = ax.patches
    sizes = np.array([specific[tasks.index(name), 0, 0] for name in names])
    assert np.allclose(ax.images[0].get_array(), np.abs(sizes[:, None] - sizes))
    assert names[round(box.get_x() + 0.5) :][: box.get_width()] == ["a", "c"]

    fused = mc.Result(F.clustered_mcml(tasks), mc.Status.INTERRUPTED, "none", variables={"M": 0 * specific + np.eye(5)})
    assert plots.task_groups(fused, ax=Figure()).patches[0].get_width() == 4
    with pytest.raises(mc.UnsupportedError, match="Try task_groups"):
        plots.outlier_tasks(fused, ax=Figure())


def test_comparison_draws_its_table(awkward_comparison, awkward_names):
    figure = plots.comparison(awkward_comparison, ax=Figure())
    drawn = np.array([line.get_xdata() for line in figure.axes[0].lines]).T
    assert np.allclose(drawn, 100 * awkward_comparison.tasks[["euclidean", "per_task", "shared", "error"]])
    assert set(awkward_names) <= set(shown_text(figure))


def test_ellipses_lie_one_beyond_the_farthest_target_and_hold_the_impostors(stripes):
    ax = Figure().add_subplot()
    assert plots.metrics(stripes, tasks=[1], ax=ax) is ax.figure
    tasks = stripes.problem.tasks
    M = stripes.metrics[1]
    targets = stripes.problem.neighbours[1]
    rows = tasks[1].rows
    labels = tasks[1].labels.codes
    ellipses = [artist for artist in ax.get_children() if isinstance(artist, Ellipse)]
    rings = [ring.get_offsets() for ring in ax.collections if ring.get_gid() == "impostors"]
    assert len(ellipses) == 3
    assert sum(map(len, rings)) > 0
    for ellipse, ringed in zip(ellipses, rings, strict=True):
        (place,) = np.flatnonzero((tasks.X[rows] == ellipse.center).all(axis=1))
        distances = np.array([z @ M @ z for z in tasks.X - ellipse.center])
        reach = distances[targets[targets[:, 0] == rows[place], 1]].max() + 1
        rim = ellipse.get_patch_transform().transform([[1, 0], [0, 1], [0.6, 0.8]]) - ellipse.center
        assert np.allclose([z @ M @ z for z in rim], reach)
        assert np.array_equal(ringed, tasks.X[rows[(labels != labels[place]) & (distances[rows] < 0.999 * reach)]])


def test_parts_are_the_variables(stripes):
    shared, *specific = (ax.images[0].get_array() for ax in plots.parts(stripes, ax=Figure()).axes[:3])
    assert np.allclose(shared, stripes.variables["M0"])
    assert np.allclose(specific, stripes.variables["M"])


def test_parts_say_how_large_they_are_beside_the_shared_one(stripes):
    share = np.linalg.norm(stripes.variables["M"][0]) / np.linalg.norm(stripes.variables["M0"])
    assert plots.parts(stripes, ax=Figure()).axes[1].get_xlabel() == f"{share:.0%} of the shared norm"


def test_relationships_speak_of_omega_only_where_there_is_one(stripes):
    ax = plots.relationships(stripes, ax=Figure())
    first, second = stripes.metrics.values()
    cosine = np.sum(first * second) / np.linalg.norm(first) / np.linalg.norm(second)
    assert np.allclose(ax.images[0].get_array(), [[1, cosine], [cosine, 1]])
    assert "Ω" not in "".join(shown_text(ax.figure))

    related = mc.solve(F.tml(stripes.problem.tasks))
    ax = plots.relationships(related, ax=Figure())
    omega = related.variables["Omega"]
    assert ax.images[0].get_array()[0, 1] == pytest.approx(omega[0, 1] / np.sqrt(omega[0, 0] * omega[1, 1]))
    assert "correlation in Ω" in shown_text(ax.figure)


@pytest.fixture(scope="module")
def long_names():
    """The last task lacks the first class, so its labels are coded otherwise."""
    X, _, _ = base_data()
    names = np.array(["North cellar, upper valley", "South cellar", "Cooperative of the eastern hills 2019", "West"])
    task = names[np.arange(60) % 4]
    labels = np.array(["cherry", "oak", "plum"])[np.where(task == "West", 1 + np.arange(60) // 30, np.arange(60) // 20)]
    frame = pd.DataFrame(X[:, :3], columns=["alcohol", "optical density of diluted wines (280/315 nm)", "hue"])
    return mc.solve(F.mt_lmnn(mc.Tasks.from_arrays(frame, labels, task), gamma=10.0))


@pytest.mark.parametrize(
    "plot",
    ["parts", "relationships", "task_groups"]
    + [
        pytest.param(name, marks=pytest.mark.sweep)
        for name in ("metrics", "outlier_tasks", "features", "path", "cmc", "roc", "class_tree")
    ],
)
def test_long_names_stay_in_the_figure_and_apart(plot, long_names):
    figure = Figure()
    CALLS[plot](long_names, figure)
    FigureCanvasAgg(figure).draw()
    assert all(figure.bbox.padded(1).contains(*corner) for corner in figure.get_tightbbox().get_points() * figure.dpi)
    titles = [ax.title.get_window_extent() for ax in figure.axes if ax.get_title()]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(titles, 2))


def test_the_legend_gives_each_class_the_colour_that_it_has_in_every_task(long_names):
    figure = plots.metrics(long_names, ax=Figure())
    (legend,) = figure.legends
    handles = dict(zip(map(Text.get_text, legend.get_texts()), legend.legend_handles, strict=True))
    for ax, task in zip(figure.axes, long_names.problem.tasks, strict=True):
        for label, points in zip(task.labels.classes, ax.collections, strict=False):
            assert matplotlib.colors.same_color(points.get_facecolor()[0], handles[label].get_color())


def test_a_path_is_plotted_against_the_weight_that_moves(stripes):
    results = mc.path(stripes.problem, gamma=[10.0, 1.0])
    ax = plots.path(results, lambda result: result.objective, ax=Figure())
    assert ax.get_xlabel() == "gamma"
    assert ax.lines[0].get_xydata().tolist() == [[1, results[1].objective], [10, results[0].objective]]
    with pytest.raises(ValueError, match="Pass a mapping"):
        plots.path([stripes, stripes], ax=Figure())


@pytest.mark.parametrize("recipe", [F.mt_lmnn, F.tml])
@pytest.mark.parametrize("solver", ["first-order", "clarabel"])
def test_multipliers_trace_the_step(recipe, solver, stripes):
    result = mc.solve(recipe(stripes.problem.tasks), solver, tol=1e-5)
    residuals, shares = np.asarray(plots.triplets(result, 1, ax=Figure()).axes[1].collections[0].get_offsets()).T
    slack = shares[residuals < -0.1]
    violated = shares[residuals > 0.1]
    assert slack.max() < 0.05
    assert 0.95 < violated.min() <= violated.max() < 1 + 1e-6


def test_bounds_are_the_history(stripes):
    upper, lower = (line.get_ydata() for line in plots.bounds(stripes, ax=Figure()).lines)
    assert list(upper) == [iterate.objective for iterate in stripes.history]
    assert lower[-1] == stripes.lower_bound


def test_features_keep_their_names_behind_a_preprocessor():
    X, y, task = base_data()
    frame = pd.DataFrame(X[:, ::-1] * [1000, 1, 1, 1, 0.001], columns=["a", "b", "c", "d", "signal"])
    model = mc.TMTL(preprocessor=StandardScaler()).fit(frame, y, task=task)
    ax = plots.features(model, ax=Figure())
    assert ax.get_yticklabels()[0].get_text() == "signal"
    assert sum(bar.get_width() for bar in ax.patches) == pytest.approx(1)


def test_tasks_without_labels_and_zero_metrics_can_be_drawn():
    X, _, _ = base_data()
    pairs = mc.Tasks.from_pairs(X, [[0, 1], [2, 3], [0, 50], [2, 55]], [True, True, False, False])
    for result in (mc.solve(F.tml(pairs)), mc.solve(F.lmnn(mc.datasets.stripe_tasks(1)[0], push=0.0))):
        assert "task 0" in shown_text(plots.metrics(result, ax=Figure()))


def test_wrong_input_is_named(stripes):
    with pytest.raises(TypeError, match=r"got MTLMNN\. Call solve or fit first"):
        plots.metrics(mc.MTLMNN())
    with pytest.raises(ValueError, match="ax must be 2 Axes"):
        plots.metrics(stripes, ax=Figure().add_subplot())
    with pytest.raises(KeyError, match="no task 'x'"):
        plots.parts(stripes, tasks=["x"])
    with pytest.raises(TypeError, match=r"scores\.verification"):
        plots.roc(mc.scores.retrieval(stripes.problem.tasks))
    with pytest.raises(mc.UnsupportedError, match="got a local metric"):
        plots.parts(mc.solve(F.local_mt_lmnn(stripes.problem.tasks), tol=0.1))
    with pytest.raises(mc.UnsupportedError, match="hinge loss"):
        plots.triplets(mc.solve(F.mtmcml(stripes.problem.tasks)))


def test_local_ellipses_are_level_sets_of_their_rows_own_matrices():
    y = np.arange(36) % 3
    X = np.random.default_rng(0).normal(size=(36, 2)) * np.array([[2, 0.3], [0.3, 2], [1, 1]])[y]
    result = mc.solve(F.local_mt_lmnn(mc.Tasks.from_arrays(X, y), gamma_local=0.1), tol=1e-2)
    (ax,) = mc.plots.local_metrics(result, ellipses=7, ax=Figure()).axes
    matrices = result.variables["M0"] + result.variables["M"][0] + result.variables["C"]
    levels = []
    classes = set()
    for ellipse in ax.patches:
        row = np.abs(X - ellipse.center).sum(axis=1).argmin()
        steps = ellipse.get_patch_transform().transform([[1, 0], [0, 1], [0.6, 0.8]]) - X[row]
        levels += np.vecdot(steps @ matrices[y[row]], steps).tolist()
        classes.add(y[row])
    assert levels == pytest.approx([levels[0]] * 21)
    assert classes == {0, 1, 2}
    with pytest.raises(mc.UnsupportedError, match="Try local_metrics"):
        mc.plots.parts(result, ax=Figure())
