"""Every term's lowering against its declaration, and every atom's minorant against its value, at random points."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.formulations.atoms.atom import Atom
from mtml_convex.formulations.program import lower
from tests.language.support import M0, RIDGES, TASKS, I, M, X, y
from validation import literature_models, what_works

pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")
SEEDS = st.integers(0, 2**32 - 1)
quick = settings(max_examples=3, deadline=None, derandomize=True, database=None)

i = np.arange(24)
j = i // 8 * 8 + (i + 2) % 8
l = i // 8 * 8 + (i + 3) % 8
G = F.PSD("G", task_groups=["east", "west", "east"])
H = F.Symmetric("H", task_groups={"c": 1, "a": 2, "b": 2})
C = F.PSD("C", row_groups=y)
R = F.PSD("R", row_groups=np.abs(X[:, :2]), diagonal=True)
s = F.NonNegative("s")
b = F.Free("b", per_task=True)
r = s + F.sqdist(i, j) - F.sqdist(i, l) + b
SHAPES = ["hinge", "squared", "huber", "logistic", "absolute", "quadratic"]
A = sparse.random_array((5, 24), density=0.3, rng=0)

TERMS = {
    **{f"sum {shape}": F.Sum(r, shape, weights=1.0 + i % 3) for shape in [None, *SHAPES]},
    **{f"largest {shape}": F.SumLargest(r - 2, 2, shape, groups=i % 5) for shape in [None, *SHAPES]},
    **{f"lmnn {shape}": F.LMNNLoss(1, shape=shape) for shape in ["hinge", "absolute"]},
    "pairs": F.PairLoss(threshold=b),
    "quadratic pairs": F.PairLoss(threshold=b, shape="quadratic"),
    "contrastive": F.ContrastiveLoss(),
    "softmax": F.MCMLLoss(),
    "log-sum-exp": F.LogSumExp(r, groups=i // 5),
    "mixed entries": F.Sum(A @ (r * X[:, 0]) + F.inner(i, l, M0 - H)[:5], "huber", 0.3),
    "groups": F.Frobenius(G, M0) + F.Frobenius(G + H) + F.L1(C + M) + F.Trace(np.arange(3) * G + R),
    "divergences": F.VonNeumann(G, M + C) + F.LogDet(M0 + G),
    "scalars": 2 * s - b + 1 + F.Frobenius(M, s * I),
    "worst task": 3 * F.maximum(F.TripletLoss(1, 2) + 2 * F.Trace(M)),
}
METRICS = {"plain": M0 + M, "grouped": G + [0.5, 0.0, 2.0] * M0, "local": M + C + 2 * R}


def problems():
    for name in what_works.TERMS:
        yield pytest.param(lambda name=name: what_works.model(name), id=name)
    for make in literature_models.models(*literature_models.MAIN):
        yield pytest.param(make, id=make.__name__)
    for name, term in TERMS.items():
        for kind, metric in METRICS.items():
            yield pytest.param(lambda term=term, metric=metric: F.Problem(TASKS, metric, term), id=f"{name}, {kind}")


def random_point(problem, rng):
    def value(variable):
        noise = rng.standard_normal(variable.shape(problem.tasks))
        return variable.project(noise, problem.tasks) + variable.start(problem.tasks) / 5

    return {name: value(variable) for name, variable in problem.primary.items()}


@pytest.mark.parametrize("make", list(problems()))
@quick
@given(seed=SEEDS)
def test_the_atoms_add_up_to_the_term_and_lie_above_their_minorants(make, seed):
    problem = make()
    rng = np.random.default_rng(seed)
    if not problem.convex:
        return
    program = lower(problem)
    values = random_point(problem, rng)
    here, there = (program.point(program.lifted(at)) for at in (values, random_point(problem, rng)))
    assert all(isinstance(atom, Atom) for atom in program.all_terms.values())
    for name, declared in problem.term_values(values).items():
        atoms = [atom for atom in program.terms.values() if atom.origin.name == name]
        assert sum(atom.weighted_value(here) for atom in atoms) == pytest.approx(declared, rel=1e-10)
    for name, constraint in problem.scalar_constraints.items():
        np.testing.assert_allclose(program.constraints[name].excess(here), constraint.excess(problem.point(values)))
    for atom in program.varying_terms.values():
        minorant = atom.affine_minorant(here, None, program.fixed_point)
        below = [
            minorant.constant + sum(np.vdot(part, at.values[name]) for name, part in minorant.gradients.items())
            for at in (here, there)
        ]
        if atom.has_subgradient(program.fixed_point) or not atom.bounding_form(program.fixed_point):
            assert below[0] == pytest.approx(atom.weighted_value(here), rel=1e-4, abs=1e-6)
        assert below[1] <= atom.weighted_value(there) + 1e-9 * abs(below[1])


@pytest.mark.parametrize(
    "name", [name for name in TERMS if name.startswith(("sum ", "largest ")) and name != "sum None"]
)
@quick
@given(seed=SEEDS)
def test_an_envelope_gives_a_subgradient_at_the_proximal_point_and_its_own_derivative(name, seed):
    (atom,) = lower(F.Problem(TASKS, M, TERMS[name])).terms.values()
    z, old, direction = np.random.default_rng(seed).standard_normal((3, 24))
    old = atom.dual_point(old)[0]
    sigma = 1.7
    envelope = atom.envelope(z, old, sigma)
    multipliers, conjugates = atom.dual_point(envelope.multipliers)
    np.testing.assert_allclose(multipliers, envelope.multipliers, atol=1e-9)
    image = z if atom.is_smooth else z - (multipliers - old) / (sigma * atom.penalty_scales)
    assert multipliers @ image - conjugates.sum() == pytest.approx(atom.values(image, TASKS).sum(), abs=1e-8)
    moved = atom.envelope(z + 1e-7 * direction, old, sigma).multipliers
    np.testing.assert_allclose((moved - envelope.multipliers) / 1e-7, envelope.jacobian(direction), atol=1e-4)


def test_a_local_distance_uses_the_matrix_of_the_row_measured_to():
    problem = F.Problem(TASKS, M + C + 2 * R, F.Sum(F.sqdist(i, l)))
    values = random_point(problem, np.random.default_rng(0))
    local = values["M"][i // 8] + values["C"][y[l]] + 2 * np.tensordot(np.abs(X[l, :2]), values["R"], 1)
    expected = np.einsum("ka,kab,kb->k", X[i] - X[l], local, X[i] - X[l])
    point = problem.point(values)
    np.testing.assert_allclose(point[F.sqdist(i, l)], expected)
    np.testing.assert_allclose(point.distances(0).pairs(i[:8], l[:8]), expected[:8])
    np.testing.assert_allclose(point.distances(0).block(i[:8], i[:8])[i[:8], l[:8]], expected[:8])


def test_a_regulariser_counts_each_distinct_combination_once():
    problem = F.Problem(TASKS, M0, F.Frobenius(G, M0).named("groups") + F.Frobenius(C + G).named("both"))
    values = random_point(problem, np.random.default_rng(0))
    assert problem.term_values(values) == pytest.approx(
        {
            "groups": np.square(values["G"] - values["M0"]).sum(),
            "both": np.square(values["G"][:, None] + values["C"]).sum(),
        }
    )


def test_each_distinct_pair_is_measured_once():
    residuals = F.sqdist(i, j) - F.sqdist(j, i)[::-1] + 3 * F.sqdist(i, j)
    (atom,) = lower(F.Problem(TASKS, M0 + M, F.Sum(residuals, "hinge"))).terms.values()
    assert [len(block.first) for block in atom.r.blocks] == [len({frozenset(pair) for pair in zip(i, j, strict=True)})]


@dataclass(frozen=True, eq=False)
class ElasticNet(F.Term):
    M: F.PSD
    claimed: float = 0.5

    def value(self, point):
        return np.abs(point[self.M]).sum() + np.square(point[self.M]).sum() / 2

    def latex(self):
        return r"\operatorname{enet}(M)"

    def lower(self, tasks):
        return [F.L1(self.M), self.claimed * F.Frobenius(self.M)]


def test_a_term_of_a_users_own_is_solved_as_what_it_lowers_to():
    loss = F.LMNNLoss(1) + RIDGES
    custom = mc.solve(F.Problem(TASKS, M0 + M, loss + 2 * ElasticNet(M)), "first-order", 1e-7)
    plain = mc.solve(F.Problem(TASKS, M0 + M, loss + 2 * F.L1(M) + F.Frobenius(M)), "clarabel", 1e-7)
    assert custom.status == "optimal"
    assert custom.objective == pytest.approx(plain.objective, rel=1e-6)
    assert list(custom.terms)[-1] == "elastic_net"


def test_a_lowering_that_disagrees_with_its_value_is_refused():
    with pytest.raises(ValueError, match="'elastic_net' and its lowering disagree"):
        mc.solve(F.Problem(TASKS, M0 + M, F.LMNNLoss(1) + RIDGES + ElasticNet(M, claimed=0.51)))


def test_maxima_with_similar_names_each_have_their_own_epigraph_variable():
    traces = F.maximum(F.Trace(M)).named("worst task")
    ridges = F.maximum(F.Frobenius(M)).named("worst-task")
    program = lower(F.Problem(TASKS, M, traces + ridges))
    values = program.lifted({"M": np.tile(2 * np.eye(3), (3, 1, 1))})
    assert program.objective(values) == pytest.approx(6 + 12)
