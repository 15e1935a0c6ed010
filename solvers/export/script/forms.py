"""How each built-in term is written in a script.

A form returns the term's code without its weight; task t's if the term is per task. It returns None for a
case that has no short form, which the script then holds as cone data.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from mtml_convex.formulations.expressions import Constant
from mtml_convex.formulations.hinges import ListedHinges
from mtml_convex.formulations.linalg import compose
from mtml_convex.formulations.terms.loss import HingeLoss
from mtml_convex.formulations.terms.mcml import MCMLLoss
from mtml_convex.formulations.terms.pairs import PairLoss, UnlabelledLoss
from mtml_convex.formulations.terms.quadratic import Frobenius, GraphCoupling, Trace
from mtml_convex.formulations.terms.relationship import SourceRelationship, TaskRelationship
from mtml_convex.formulations.terms.sparsity import GroupSparsity
from mtml_convex.formulations.terms.triplets import LMNNLoss, TripletLoss
from mtml_convex.formulations.terms.views import ViewWeighting
from mtml_convex.formulations.terms.von_neumann import VonNeumann
from mtml_convex.formulations.variables import PSD, BasisMetric, Free
from mtml_convex.solvers.exact.entropy import LARGEST_QUADRATURE, QUADRATURE
from mtml_convex.solvers.export.script.draft import Draft


def use_distances(draft: Draft) -> None:
    metric = draft.problem.metric
    if isinstance(metric, BasisMetric):
        lengths = f"(z @ {draft.array('basis', metric.basis)}.T) ** 2 @ {draft[metric.weights]}"
    else:
        lengths = f"cp.sum(cp.multiply(z @ {draft.bracketed(metric)}, z), axis=1)"
    draft.function(f'''
        def distance(t, i, j):
            """The squared distances d(i, j) under task t's metric, for arrays of row numbers i and j."""
            if len(i) == 0:
                return np.zeros(0)
            # Solvers are far quicker when each distinct pair is a variable, however often it is used.
            pairs, which = np.unique([i, j], axis=1, return_inverse=True)
            z = X[t][pairs[0]] - X[t][pairs[1]]
            lengths = cp.Variable(len(z))
            constraints.append(lengths == {lengths})
            return lengths[which.ravel()]
    ''')


def listed_hinges(draft: Draft, name: str, term: HingeLoss) -> list[ListedHinges]:
    """Each task's hinges, or those of the working set."""
    use_distances(draft)
    draft.function('''
        def hinges(u):
            """Σ [u]₊"""
            return cp.sum(cp.pos(u)) if u.size else 0
    ''')
    sets = [(term.hinges(draft.tasks, t), draft.working_set.get((name, t))) for t in range(len(draft.tasks))]
    return [hinges.listed() if selection is None else selection.listed(hinges) for hinges, selection in sets]


def _lmnn_loss(draft: Draft, name: str, term: LMNNLoss) -> str:
    triplets = draft.store("triplets", [hinges.triples.T for hinges in listed_hinges(draft, name, term)])
    targets = draft.store("targets", [term.pulled(draft.tasks, t).T for t in range(len(draft.tasks))])
    function, push = draft.identifier("lmnn_loss"), draft.setting("push", term.push)
    draft.function(f'''
        def {function}(t):
            """Pull each row i towards its target neighbours j, and push away the rows l of other classes."""
            i, j = {targets}[t]
            pull = cp.sum(distance(t, i, j)) if len(i) else 0
            i, j, l = {triplets}[t]
            return pull + {push} * hinges(1 + distance(t, i, j) - distance(t, i, l))
    ''')
    return f"{function}(t)"


def _triplet_loss(draft: Draft, name: str, term: TripletLoss) -> str:
    sets = listed_hinges(draft, name, term)
    triplets = draft.store("triplets", [hinges.triples.T for hinges in sets])
    function, count = draft.identifier("triplet_loss"), _count(draft, "triplet_count", sets)
    draft.function(f'''
        def {function}(t):
            """Each row i should be nearer to j than to l, by a margin."""
            i, j, l = {triplets}[t]
            return hinges(1 + distance(t, i, j) - distance(t, i, l)) / {count}
    ''')
    return f"{function}(t)"


def _pair_loss(draft: Draft, name: str, term: PairLoss) -> str:
    sets = listed_hinges(draft, name, term)
    pairs = [np.array([*_ends(hinges), hinges.signs], dtype=np.int64) for hinges in sets]
    levels: list[Any] = [0.0] * len(sets)
    if isinstance(term.threshold, Free):
        threshold = draft[term.threshold]
    elif isinstance(term.threshold, str):
        threshold = "np.sum((X[t][i] - X[t][j]) ** 2, axis=1)"
        levels = [np.square(X[i] - X[j]).sum(axis=1) for X, (i, j, _) in zip(draft.data["X"], pairs, strict=True)]
    else:
        threshold, levels = draft.setting("threshold", term.threshold), [term.threshold] * len(sets)
    if np.ndim(term.margin):
        margins = [hinges.offsets + hinges.signs * level for hinges, level in zip(sets, levels, strict=True)]
        margin = draft.store("margins", margins) + "[t]"
    else:
        margin = draft.setting("margin", term.margin)
    function, count = draft.identifier("pair_loss"), _count(draft, "pair_count", sets)
    draft.function(f'''
        def {function}(t):
            """Similar pairs (s = 1) should be nearer than the threshold, and the others (s = −1) farther."""
            i, j, s = {draft.store("signed_pairs", pairs)}[t]
            if len(s) == 0:
                return 0
            return hinges({margin} - cp.multiply(s, {threshold} - distance(t, i, j))) / {count}
    ''')
    return f"{function}(t)"


def _unlabelled_loss(draft: Draft, name: str, term: UnlabelledLoss) -> str:
    sets = listed_hinges(draft, name, term)
    links = draft.store("links", [np.array(_ends(hinges)) for hinges in sets])
    function, count = draft.identifier("unlabelled_loss"), _count(draft, "unlabelled_pair_count", sets)
    draft.function(f'''
        def {function}(t):
            """Neighbouring unlabelled rows count as similar."""
            i, j = {links}[t]
            return hinges({draft.setting("margin", term.margin)} - 1 + distance(t, i, j)) / {count}
    ''')
    return f"{function}(t)"


def _ends(pairs: ListedHinges) -> tuple[Any, Any]:
    i, j, l = pairs.triples.T
    return i, np.where(i == j, l, j)


def _count(draft: Draft, wish: str, sets: list[ListedHinges]) -> str:
    """What the sum of hinges is divided by."""
    return draft.setting(wish, [round(1 / hinges.weight) for hinges in sets])


def _mcml_loss(draft: Draft, name: str, term: MCMLLoss) -> str:
    use_distances(draft)
    sets = [term.neighbourhoods(draft.tasks, t) for t in range(len(draft.tasks))]
    anchors = draft.store("anchor_rows", [soft.anchors for soft in sets])
    candidates = draft.store("candidate_rows", [soft.candidates for soft in sets])
    labels, function = draft.store("labels", [soft.codes for soft in sets]), draft.identifier("mcml_loss")
    draft.function(f'''
        def {function}(t):
            """For each row i: the mean of d(i, j) over its class-mates, plus log Σ exp(−d(i, l)) over l ≠ i."""
            total, candidates = [], {candidates}[t]
            for i in {anchors}[t]:
                others = candidates[candidates != i]
                mates = {labels}[t][others] == {labels}[t][i]
                u = distance(t, np.full(len(others), i), others)
                total.append(cp.mean(u[mates]) + cp.log_sum_exp(-u))
            return cp.sum(cp.hstack(total)) if total else 0
    ''')
    return f"{function}(t)"


def _frobenius(draft: Draft, name: str, term: Frobenius) -> str:
    return f"cp.sum_squares({draft[term.A]}{'' if term.B is None else ' - ' + draft.bracketed(term.B)})"


def _trace(draft: Draft, name: str, term: Trace) -> str:
    plain = draft[term.L] == "I"
    return f"cp.trace({draft[term.A] if plain else f'{draft.bracketed(term.L)} @ {draft.bracketed(term.A)}'})"


def _graph_coupling(draft: Draft, name: str, term: GraphCoupling) -> str:
    M, graph = draft.symbols[term.M.name], draft.array("graph", term.graph)
    return f"sum({graph}[s, t] * cp.sum_squares({M}[s] - {M}[t]) for s in tasks for t in tasks if s != t)"


def _group_sparsity(draft: Draft, name: str, term: GroupSparsity) -> str:
    W = draft.symbols[term.W.name]
    return f"cp.sum(cp.norm(cp.vstack({W}), 2, axis=0))" if term.W.per_task else f"cp.norm1({W})"


def _view_weighting(draft: Draft, name: str, term: ViewWeighting) -> str:
    index = "t" if term.per_task else ""
    gamma, function = draft.weight(term.gamma, "gamma"), draft.identifier("view_weighting")
    eta, p = draft.setting("eta", term.eta), draft.setting("p", term.p)
    M, b = draft[term.M], draft[term.b]
    views = "views" if len(term.M.blocks(draft.tasks)) > 1 else "[(0, d)]"
    draft.function(f'''
        def {function}({index}):
            """Each view's block is charged its squared norm over that view's weight, and the weights their norm."""
            total = sum(cp.quad_over_lin({M}[i:j, i:j], {b}[v]) for v, (i, j) in enumerate({views}))
            return {gamma}total / 2 + {eta} / 2 * cp.square(cp.pnorm({b}, {p}, approx=False))
    ''')
    return f"{function}({index})"


def _relationship(draft: Draft, name: str, term: TaskRelationship | SourceRelationship) -> str:
    matrices = draft.symbols[term.M.name]
    if isinstance(term, SourceRelationship):
        matrices = f"[*{draft.array('sources', term.sources)}, *{matrices}]"
    function = draft.identifier("task_relationship")
    draft.function(f'''
        def {function}():
            """tr(V Ω⁻¹ Vᵀ), where V has each metric as a column: Σ vᵀ Ω⁻¹ v over V's rows, by Schur complements."""
            V = cp.vstack([cp.vec(u, order="C") for u in {matrices}]).T
            bound = cp.Variable((d * d, 1))
            for i in range(d * d):
                v = V[i : i + 1]
                constraints.append(cp.bmat([[{draft[term.Omega]}, v.T], [v, bound[i : i + 1]]]) >> 0)
            return cp.sum(bound)
    ''')
    return f"{function}()"


def _von_neumann(draft: Draft, name: str, term: VonNeumann) -> str | None:
    A, B = draft[term.A], draft[term.B]
    if draft.is_fixed(term.B.variables):
        values, vectors = np.linalg.eigh(term.B.evaluate(draft.problem.fixed, draft.tasks))
        if values.min() <= 0:
            return None
        logarithm = draft[Constant(compose(np.log(values), vectors), f"log {B}")]
        entropy = f"-cp.von_neumann_entr({A}) - cp.trace({logarithm} @ {draft.bracketed(term.A)})"
    elif A == "I":
        entropy = f"-cp.log_det({B})"
    elif _is_leaf(draft, term.A) and _is_leaf(draft, term.B) and draft.tasks.n_features <= LARGEST_QUADRATURE:
        draft.approximations.append(QUADRATURE)
        entropy = f"cp.quantum_rel_entr({A}, {B})"
    else:
        return None
    return f"({entropy} - cp.trace({A}) + cp.trace({B}))"


def _is_leaf(draft: Draft, source: Any) -> bool:
    return isinstance(source, PSD) and not draft.is_fixed([source]) and len(source.blocks(draft.tasks)) == 1


#: By exact class, since a subclass may mean something else.
FORMS: dict[type, Callable[[Draft, str, Any], str | None]] = {
    LMNNLoss: _lmnn_loss,
    TripletLoss: _triplet_loss,
    PairLoss: _pair_loss,
    UnlabelledLoss: _unlabelled_loss,
    MCMLLoss: _mcml_loss,
    Frobenius: _frobenius,
    Trace: _trace,
    GraphCoupling: _graph_coupling,
    GroupSparsity: _group_sparsity,
    ViewWeighting: _view_weighting,
    TaskRelationship: _relationship,
    SourceRelationship: _relationship,
    VonNeumann: _von_neumann,
}
