"""`Result.kkt`, against conditions written out by hand, at optima and away from them."""

from dataclasses import replace
from functools import cache
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.numerics.mathml import to_mathml
from mtml_convex.solvers.kkt import active
from tests import known_models as known
from tests.language.support import M0, RIDGES, TABLE, TASKS, I, M, X, each_solver, model, random_psd, solved, y
from tests.language.test_typesetting import TYPED, named_by_a_user
from tests.support import KNOWN_CASES, known_problem, swept
from validation import what_works
from validation.transcriptions.losses import distance, nearest

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")
BUDGET = 0.6
FLOOR = 0.1
TRIPLETS = [
    (t, i, j, l)
    for t, rows in enumerate(TABLE.tasks())
    for i in rows
    for j in nearest(X, i, [j for j in rows if y[j] == y[i]], 1)
    for l in rows
    if y[l] != y[i]
]


@cache
def optimum(solver="clarabel"):
    limits = [(F.Trace(M0 + M) <= BUDGET).named("budget"), (M0 + M >> FLOOR * I).named("floor")]
    return solved(model(*limits, (F.Trace(M0) <= 50).named("idle")), solver)


def residuals_of(kkt):
    return {(kind, of): residual for kind, of, residual, _ in kkt.conditions.to_numpy()}


def by_hand(shared, specific, alpha, mu, Z, S0, S):
    """mt-LMNN under the two constraints."""

    def outer(i, j):
        return np.outer(X[i] - X[j], X[i] - X[j])

    whole = shared + specific
    gradients = mu[:, None, None] * np.eye(3) - Z
    slackness = 0.0
    for t, i, j in {triplet[:3] for triplet in TRIPLETS}:
        gradients[t] += outer(i, j)
    for (t, i, j, l), a in zip(TRIPLETS, alpha, strict=True):
        gradients[t] += a * (outer(i, j) - outer(i, l))
        r = 1 + distance(X, whole[t], i, j) - distance(X, whole[t], i, l)
        slackness += a * max(-r, 0) + (1 - a) * max(r, 0)
    excess = np.trace(whole, axis1=1, axis2=2) - BUDGET
    slack = whole - FLOOR * np.eye(3)
    return {
        ("stationarity", "M0"): np.linalg.norm(gradients.sum(axis=0) + 2 * (shared - np.eye(3)) - S0),
        ("stationarity", "M"): np.linalg.norm(gradients + 2 * specific - S),
        ("primal feasibility", "budget"): np.linalg.norm(np.maximum(excess, 0)),
        ("primal feasibility", "floor"): np.linalg.norm(np.minimum(np.linalg.eigvalsh(slack), 0)),
        ("complementary slackness", "M0"): np.vdot(S0, shared),
        ("complementary slackness", "M"): np.vdot(S, specific),
        ("complementary slackness", "lmnn_loss"): slackness,
        ("complementary slackness", "budget"): np.abs(mu * excess).sum(),
        ("complementary slackness", "floor"): abs(np.vdot(Z, slack)),
    }


def listed(alpha):
    return mc.HingeMultipliers(np.array(TRIPLETS)[:, 0], np.array(TRIPLETS)[:, 1:], alpha)


@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_the_residuals_are_those_written_out_by_hand(seed):
    rng = np.random.default_rng(seed)
    shared, S0 = random_psd(seed, 2, 3, 3)
    specific, Z, S = random_psd(seed + 1, 3, 3, 3, 3)
    alpha = rng.uniform(-0.5, 1.5, len(TRIPLETS)).clip(0, 1)
    mu = rng.uniform(0, 3, 3)
    multipliers = {"lmnn_loss": listed(alpha), "budget": mu, "floor": Z, "M0": S0, "M": S, "idle": 0.0}
    kkt = optimum().kkt({"M0": shared, "M": specific}, multipliers)
    wanted = by_hand(shared, specific, alpha, mu, Z, S0, S)
    computed = residuals_of(kkt)
    assert {key: computed[key] for key in wanted} == pytest.approx(wanted, rel=1e-7, abs=1e-7)
    assert max(computed[key] for key in computed.keys() - wanted.keys()) < 1e-9
    assert min(kkt.residuals["stationarity"], kkt.residuals["complementary slackness"]) > 0.05


def assert_holds(kkt):
    stationarity, *others = kkt.residuals.values()
    assert stationarity < 2e-2, kkt
    assert max(others) < 1e-4, kkt


@each_solver
def test_the_active_triplets_and_constraints_alone_hold_the_optimum(solver):
    kkt = optimum(solver).kkt()
    values = optimum(solver).variables
    assert_holds(kkt)
    whole = values["M0"] + values["M"]
    table = kkt.comparisons
    margins = {(i, j, l): 1 + distance(X, whole[t], i, j) - distance(X, whole[t], i, l) for t, i, j, l in TRIPLETS}
    shown = dict(zip(zip(table.i, table.j, table.l, strict=True), table.multiplier, strict=True))
    assert table.residual.tolist() == pytest.approx([margins[key] for key in shown], abs=1e-9)
    assert {key for key, r in margins.items() if r > 1e-2} <= set(shown) <= {k for k, r in margins.items() if r > -1e-2}
    assert list(table.task) == list(TABLE.task[table.i])
    assert (set(table.kind), set(table.limit)) == ({"triplet"}, {1.0})
    assert table.residual.abs().is_monotonic_increasing

    alpha = [shown.get(triplet[1:], 0.0) for triplet in TRIPLETS]
    multipliers = optimum(solver).multipliers
    computed = by_hand(
        values["M0"], values["M"], alpha, multipliers["budget"], multipliers["floor"], *kkt.cones.values()
    )
    assert max(computed.values()) < 0.1
    assert np.linalg.norm(sum(of_term["M"] for of_term in kkt.slopes.values() if "M" in of_term) - kkt.cones["M"]) < 0.1

    binding = kkt.constraints.groupby("constraint").part.agg(list)
    assert "idle" not in binding
    assert binding["budget"] == list(np.array(TASKS.names)[np.trace(whole, axis1=1, axis2=2) > BUDGET - 1e-4])
    assert binding["floor"] == list(np.array(TASKS.names)[np.linalg.eigvalsh(whole)[:, 0] < FLOOR + 1e-4])


@pytest.mark.parametrize(
    ("name", "wrong", "missed_by"),
    [
        ("lmnn_loss", listed(np.r_[1.5, -0.25, np.zeros(len(TRIPLETS) - 2)]), 0.75),
        ("lmnn_loss", mc.HingeMultipliers([0], [[0, 1, 2]], [0.5]), 0.5),  # no triplet of the loss
        ("budget", [1.0, -2.0, 0.0], 2.0),
        ("floor", np.tile(np.diag([1.0, -2.0, 0.0]), (3, 1, 1)), 2 * 3**0.5),
        ("M0", np.diag([1.0, -3.0, -4.0]), 5.0),
    ],
)
def test_a_multiplier_outside_its_set_is_not_dual_feasible(name, wrong, missed_by):
    assert residuals_of(optimum().kkt(multipliers={name: wrong}))["dual feasibility", name] == pytest.approx(missed_by)


def test_a_matrix_outside_its_cone_is_not_feasible():
    assert residuals_of(optimum().kkt({"M0": np.diag([1, -0.3, -0.4])}))["primal feasibility", "M0"] == pytest.approx(
        0.5
    )


def test_the_conditions_of_a_norm():
    result = solved(model(objective=F.LMNNLoss(1) + RIDGES + 2 * F.L1(M0)))
    assert_holds(result.kkt())
    Y = np.diag([3.0, 1.0, -2.0])
    at = np.diag([1.0, 0.5, 0.25])
    computed = residuals_of(result.kkt({"M0": at}, {"l1": Y}))
    assert computed["dual feasibility", "l1"] == pytest.approx(1.0)
    assert computed["complementary slackness", "l1"] == pytest.approx(2 * at.sum() - np.vdot(Y.clip(-2, 2), at))


def test_omega_has_to_minimise_its_term():
    metrics = random_psd(0, 3, 3, 3)
    result = mc.solve(F.tml_omega_step(metrics))
    assert_holds(result.kkt())
    gain = 3 * np.square(metrics).sum() - np.linalg.norm(metrics.reshape(3, -1), "nuc") ** 2
    assert residuals_of(result.kkt({"Omega": np.eye(3) / 3}))["stationarity", "Omega"] == pytest.approx(gain)


def test_pairs_are_named_by_their_rows_and_follow_a_learnt_threshold():
    objective = F.PairLoss(threshold=F.Free("b", True)) + RIDGES / 20
    result = solved(model((F.Distances([[0, 1], [9, 10]]) <= [100, 0.01]).named("link"), objective=objective))
    kkt = result.kkt()
    assert_holds(kkt)
    assert kkt.constraints.query("constraint == 'link'").part.tolist() == ["rows 9 and 10, task b"]
    assert set(kkt.comparisons.kind) == {"similar pair", "dissimilar pair"}
    for row in kkt.comparisons.itertuples():
        other, sign = (row.j, 1) if row.kind == "similar pair" else (row.l, -1)
        assert (y[row.i] == y[other]) == (sign > 0)
        threshold = result.variables["b"][TASKS.index(row.task)]
        assert row.residual == pytest.approx(
            0.5 - sign * (threshold - distance(X, result.metrics[row.task], row.i, other))
        )
        assert row.limit == pytest.approx(1 / 28)


MODELS = {
    **{one.__name__: one for one in known.CASES if one is not known.no_feasible_point},
    **{f"{case['method']}-{n}": lambda case=case: known_problem(case) for n, case in enumerate(KNOWN_CASES)},
    **{name: lambda name=name: what_works.model(name) for name, term in what_works.TERMS.items() if term.convex},
    **{
        f"{n} constrained": lambda n=n: what_works.constrained(n)
        for n in ("LMNNLoss", "MCMLLoss", "L1", "TaskRelationship")
    },
    "fixed omega": lambda: F.tml(TASKS).fix(Omega=np.diag([0.2, 0.3, 0.5])),
    "fixed shared part": lambda: model(F.Trace(M0 + M) <= 0.5).fix(M0=0.1 * np.eye(3)),
}


@pytest.mark.parametrize("solver", swept(["auto", "clarabel"], ["auto"]))
@pytest.mark.parametrize("name", swept(MODELS, ["GroupSparsity", "Fusion", "L1 constrained", "fixed omega"]))
def test_the_conditions_hold_at_an_optimum_and_fail_elsewhere(name, solver):
    result = solved(problem := MODELS[name](), solver)
    assert_holds(kkt := result.kkt())
    assert "<code>" not in kkt._repr_html_()
    to_mathml(kkt.latex())
    elsewhere = result.kkt({key: 2 * result.variables[key] + start for key, start in problem.start().items()})
    assert max(elsewhere.residuals.values()) > 0.1


def test_a_long_list_keeps_those_nearest_the_margin_and_counts_all(monkeypatch):
    whole = optimum().kkt()
    monkeypatch.setattr(active, "_MOST_LISTED", 5)
    cut = optimum().kkt()
    assert cut.comparisons.equals(whole.comparisons.head(5))
    assert f"{len(whole.comparisons)} of {len(TRIPLETS)} comparisons" in repr(cut)


def test_the_text_and_the_page_show_every_condition():
    kkt = optimum().kkt()
    page = "".join(ElementTree.fromstring(kkt._repr_html_()).itertext())
    for shown in (repr(kkt), page):
        assert all(kind in shown for kind in kkt.residuals)
        assert all(f"{residual:.1e}" in shown for residual in kkt.conditions.residual if residual)
        assert "{i}, {j}, {l}".format(**kkt.comparisons.iloc[0]) in shown
    assert "\\" not in page
    assert "∇" in page


def test_names_stay_text():
    kkt = solved(named_by_a_user(), tol=1e-4).kkt()
    page = ElementTree.fromstring(kkt._repr_html_())
    assert not list(page.iter("script"))
    assert TYPED in [cell.text for cell in page.iter("td")]
    assert TYPED in repr(kkt)
    assert r"\input" not in kkt.latex()


def test_a_result_without_multipliers_takes_subgradients():
    result = solved(model(objective=F.LMNNLoss(1, shape="squared") + RIDGES), tol=1e-9)
    assert_holds(replace(result, multipliers=None).kkt())


def test_what_has_no_conditions_is_refused():
    with pytest.raises(mc.NotConvexError, match="relaxation"):
        mc.Result(problem := F.nca(TASKS), mc.Status.STATIONARY, "gradient", variables=problem.start()).kkt()
    with pytest.raises(mc.UnsupportedError, match="ended 'infeasible'"):
        replace(optimum(), status=mc.Status.INFEASIBLE, variables=None).kkt()
    with pytest.raises(mc.UnsupportedError, match=r"result\.nodes"):
        replace(optimum(), nodes={}).kkt()
    with pytest.raises(ValueError, match=r"'budget'.*got 'bugdet'"):
        optimum().kkt(multipliers={"bugdet": 1.0})
    with pytest.raises(ValueError, match="no variable 'N'"):
        optimum().kkt({"N": np.eye(3)})
    with pytest.raises(TypeError, match="variables must be a dict"):
        optimum().kkt(np.eye(3))
