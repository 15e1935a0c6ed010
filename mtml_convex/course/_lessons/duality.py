"""Lesson 4: duality. The derived duals are held to `dual`, and the slips are variants of a derivation by hand."""

from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.linalg import eigh

from mtml_convex import formulations as F
from mtml_convex.course._exercise import Case, Exercise, Formula, Mistake
from mtml_convex.course._inputs import K, lmnn_matrices, one_task, optimum, small_tasks, with_eigenvalues
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.solvers.exact import dual, to_cvxpy


def _dual_optimum(output: Any, *_: object) -> float:
    if not isinstance(output, cp.Problem) or not isinstance(output.objective, cp.Maximize):
        raise Mistake("Return the dual as `cp.Problem(cp.Maximize(...), [...])`.")
    return optimum(
        output,
        unbounded="Your dual is unbounded, so it is no lower bound. A limit on α or a negative square is missing.",
        infeasible="Your dual has no feasible point, although α = 0 should be one.",
    )


def _slope(C: Floats, A: Floats, alpha: cp.Variable, cone: bool) -> cp.Expression:
    G = C + (alpha @ A.reshape(len(A), -1)).reshape(C.shape, "C")
    return G - cp.Variable(C.shape, PSD=True) if cone else G


def _squared_hinge(
    C: Floats, A: Floats, ridge: float, most: float = np.inf, share: float = 0.25, cone: bool = True
) -> cp.Problem:
    alpha = cp.Variable(len(A), bounds=[0, most])
    bound = cp.sum(alpha) - share * cp.sum_squares(alpha) - cp.sum_squares(_slope(C, A, alpha, cone)) / (4 * ridge)
    return cp.Problem(cp.Maximize(bound))


def _squared_hinge_derived(C: Floats, A: Floats, ridge: float) -> cp.Problem:
    M = F.PSD("M")
    return to_cvxpy(dual(F.Problem(small_tasks(1), M, F.LMNNLoss(K, shape="squared") + ridge * F.Frobenius(M))))


def _common_metric(
    C: Floats, A: Floats, gamma0: float, gamma: float, cone: bool = True, trace: bool = True, parts: bool = False
) -> cp.Problem:
    alpha = [cp.Variable(len(own), bounds=[0, 1]) for own in A]
    R = [_slope(*task, cone) for task in zip(C, A, alpha, strict=True)]
    total = sum(R[1:], R[0])
    if parts:
        total = sum(_slope(*task, False) for task in zip(C, A, alpha, strict=True)) - cp.Variable(C[0].shape, PSD=True)
    own = sum(cp.sum(a) - cp.sum_squares(r) / (4 * gamma) for a, r in zip(alpha, R, strict=True))
    return cp.Problem(cp.Maximize(own + float(trace) * cp.trace(total) - cp.sum_squares(total) / (4 * gamma0)))


def _two_tasks() -> list[Case]:
    C, A = lmnn_matrices(small_tasks(2))
    return [{"C": C, "A": A, "gamma0": gamma0, "gamma": gamma} for gamma0, gamma in [(0.3, 0.1), (0.2, 1.0)]]


def _without_ridge() -> list[Case]:
    spectra = [(-6.0, 1.0, 2.0), (-3.0, -2.0, 5.0), (-0.2, 0.1, 0.3), (0.5, 1.0, 2.0)]
    return [
        {"C": with_eigenvalues(seed, 0.5, 1, 4), "B": with_eigenvalues(seed + 5, *values)}
        for seed, values in enumerate(spectra)
    ]


def _reach(C: Floats, B: Floats) -> float:
    return float(eigh(-B, C, eigvals_only=True)[-1])


_NO_CONE = "Your bound is true but weak: it is that of matrices of any sign. Give the cone its multiplier S ⪰ 0."

EXERCISES = (
    Exercise(
        lambda: [{**one_task(), "ridge": ridge} for ridge in (0.05, 2.0)],
        Formula(
            _squared_hinge_derived,
            {
                "You kept α ≤ 1, but a squared hinge has no steepest slope.": partial(_squared_hinge, most=1),
                "That is the dual for half the squared hinge.": partial(_squared_hinge, share=0.5),
                "That is the dual for the plain hinge.": partial(_squared_hinge, most=1, share=0),
                _NO_CONE: partial(_squared_hinge, cone=False),
            },
            _dual_optimum,
            "dual's optimum",
            tol=1e-5,
        ),
        (
            "Only the slacks' part of the Lagrangian changes: it is now ξ² − αξ, with ξ free.",
            "Minimise that over ξ. It is bounded for every α, so α has no upper limit.",
        ),
    ),
    Exercise(
        _two_tasks,
        Formula(
            lambda C, A, gamma0, gamma: to_cvxpy(dual(F.common_metric(small_tasks(2), K, gamma0, gamma))),
            {
                "That is mt-LMNN's dual. Here the shared matrix feels each task's slope after its cone's "
                "multiplier is taken off.": partial(_common_metric, parts=True),
                "A trace is missing: yours pulls the common metric to 0, not to I.": partial(
                    _common_metric, trace=False
                ),
                _NO_CONE: partial(_common_metric, cone=False),
            },
            _dual_optimum,
            "dual's optimum",
            tol=1e-5,
        ),
        (
            "Let R_t = G_t − S_t. Minimise over each M_t first, with M_c held fixed.",
            "That leaves ⟨R_t, M_c⟩ − ‖R_t‖²/4γ from each task. Now minimise over M_c, as step 3 does over M₀.",
        ),
    ),
    Exercise(
        _without_ridge,
        Formula(
            lambda C, B: 1 / max(1, _reach(C, B)),
            {
                "θ must stay between 0 and 1, or θα leaves its range.": lambda C, B: 1 / _reach(C, B),
                "That is safe but too small: C and B need not have the same eigenvectors.": lambda C, B: (
                    1 / max(1, -np.linalg.eigvalsh(B)[0] / np.linalg.eigvalsh(C)[0])
                ),
                "That is the number to divide α by, and θ multiplies it.": lambda C, B: max(1, _reach(C, B)),
            },
        ),
        (
            "With C = LLᵀ, the matrix C + θB is PSD exactly when I + θL⁻¹BL⁻ᵀ is.",
            "`scipy.linalg.eigh(-B, C)` gives the eigenvalues of −L⁻¹BL⁻ᵀ. Only the largest matters.",
        ),
    ),
)
