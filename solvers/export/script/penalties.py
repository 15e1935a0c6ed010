"""How the built-in regularisers and couplings are written in a script."""

import numpy as np

from mtml_convex.formulations.metrics.expressions import Affine, Constant
from mtml_convex.formulations.numerics.linalg import compose
from mtml_convex.formulations.terms.log_det import LogDet
from mtml_convex.formulations.terms.quadratic import Frobenius, GraphCoupling, Trace
from mtml_convex.formulations.terms.relationship import SourceRelationship, TaskRelationship
from mtml_convex.formulations.terms.sparsity import GroupSparsity, RowSparsity
from mtml_convex.formulations.terms.views import ViewWeighting
from mtml_convex.formulations.terms.von_neumann import VonNeumann
from mtml_convex.solvers.exact.entropy import LARGEST_QUADRATURE, QUADRATURE
from mtml_convex.solvers.export.script.draft import Draft, Form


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
    if len(sources := getattr(term, "sources", ())):
        matrices = f"[*{draft.array('sources', sources)}, *{matrices}]"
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


def _is_leaf(draft: Draft, source: Affine) -> bool:
    return any(source == v and v.present(draft.tasks).all() for v in draft.problem.free.values())


def _log_det(draft: Draft, name: str, term: LogDet) -> str:
    M, prior = draft[term.M], draft[term.prior]
    if prior == "I":
        return f"(cp.trace({M}) - cp.log_det({M}) - d)"
    return f"(cp.trace(np.linalg.inv({prior}) @ {M}) - cp.log_det({M}) + np.linalg.slogdet({prior})[1] - d)"


def _row_sparsity(draft: Draft, name: str, term: RowSparsity) -> str:
    return f"cp.sum(cp.norm({draft[term.M]}, 2, axis=1))"


PENALTIES: dict[type, Form] = {
    Frobenius: _frobenius,
    Trace: _trace,
    GraphCoupling: _graph_coupling,
    GroupSparsity: _group_sparsity,
    RowSparsity: _row_sparsity,
    ViewWeighting: _view_weighting,
    TaskRelationship: _relationship,
    SourceRelationship: _relationship,
    VonNeumann: _von_neumann,
    LogDet: _log_det,
}
