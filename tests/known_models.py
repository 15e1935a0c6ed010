"""Models in the modelling language, as users should be able to write them. MODELLING.md defines each part.

`CASES` pairs each with its optimum on the data `main` of known_optima.json. The optima come from a separate plain-CVXPY
transcription on which SCS and Clarabel agree to 2e-7. This file may be copied into the project's tests.
"""

import json
from pathlib import Path

import cvxpy as cp
import numpy as np

import mtml_convex as mc
from mtml_convex import formulations as F

DATA = json.loads(Path(__file__).with_name("known_optima.json").read_text())["data"]["main"]
X, y, task = (np.array(DATA[key]) for key in ("X", "y", "task"))
tasks = mc.Tasks.from_arrays(X, y, task)
M0 = F.PSD("M0")
M = F.PSD("M", per_task=True)
ridges = F.Frobenius(M0, F.identity) + 2 * F.Frobenius(M)


def budget():
    return F.Problem(tasks, M0 + M, F.LMNNLoss(2) + ridges, constraints=[F.Trace(M0) <= 0.5, F.Frobenius(M) <= 0.05])


def unit_trace():
    return F.Problem(tasks, M, F.TripletLoss(2, 5) + 0.1 * F.GraphCoupling(M), constraints=[F.Trace(M) == 1])


def bounded_distortion():
    metric = M0 + M
    return F.Problem(
        tasks, metric, F.LMNNLoss(2) + ridges, constraints=[metric >> 0.2 * F.identity, metric << 0.6 * F.identity]
    )


def must_and_cannot_link():
    links = [F.Distances([[0, 1], [20, 25]]) <= 0.5, F.Distances([[2, 3], [40, 41]]) >= [6, 4]]
    return F.Problem(tasks, M0 + M, F.PairLoss() + 0.01 * ridges, constraints=links)


def authors_mt_lmnn():
    """The authors' code lets a task-specific part be indefinite."""
    D = F.Symmetric("D", per_task=True)
    objective = F.LMNNLoss(2) + F.Frobenius(M0, F.identity) + 2 * F.Frobenius(D)
    return F.Problem(tasks, M0 + D, objective, constraints=[M0 + D >> 0])


def smallest_metric_that_fits():
    """A loss as the constraint, and a sum over the tasks."""
    return F.Problem(tasks, M0 + M, ridges, constraints=[F.total(F.TripletLoss(2, 5)) <= 0.15])


def affine():
    return F.Problem(tasks, 0.5 * M0 + 2 * M, F.LMNNLoss(2) + F.Frobenius(M0 - M, 2 * F.identity) + F.Frobenius(M))


def feature_weights():
    """A linear program."""
    W0 = F.PSD("W0", diagonal=True)
    W = F.PSD("W", per_task=True, diagonal=True)
    return F.Problem(tasks, W0 + W, F.TripletLoss(2, 5) + 0.02 * F.Trace(W0) + 0.015 * F.Trace(W))


def squared_hinge():
    return F.Problem(tasks, M0 + M, F.LMNNLoss(2, shape="squared") + ridges)


def huber_hinge():
    return F.Problem(tasks, M0 + M, F.TripletLoss(2, 5, shape="huber", width=0.5) + 0.01 * ridges)


def logistic_pairs():
    return F.Problem(tasks, M0 + M, F.PairLoss(shape="logistic", width=0.5) + 0.01 * ridges)


def weighted_rows():
    weighted = mc.Tasks.from_arrays(X, y, task, weights=1 + np.arange(len(y)) % 3)
    return F.Problem(weighted, M0 + M, F.LMNNLoss(2) + 10 * F.PairLoss() + 0.5 * F.MCMLLoss() + ridges)


def sparse_entries():
    return F.Problem(tasks, M0 + M, F.LMNNLoss(2) + ridges + 40 * F.L1(M0 + M, off_diagonal=True))


def chosen_features():
    return F.Problem(tasks, M, F.PairLoss() + 3.5 * F.FeatureSparsity(M))


def low_task_rank():
    return F.Problem(tasks, M, F.MCMLLoss() + 0.1 * F.Frobenius(M) + 8 * F.NuclearNorm(M))


def robust():
    return F.robust_mt_lmnn(tasks, k=2, gamma0=1.0, gamma=2.0, outliers=30.0)


def clustered():
    return F.clustered_mcml(tasks, fusion=7.0, ridge=0.2)


def a_term_in_cvxpy():
    largest = mc.cvxpy_term(lambda A: cp.lambda_max(A), M0 + M)
    return F.Problem(tasks, M0 + M, F.LMNNLoss(2) + ridges + 5 * largest)


def no_feasible_point():
    return F.Problem(tasks, M0 + M, F.LMNNLoss(2) + ridges, constraints=[F.Trace(M0 + M) <= 1, M0 >> 0.5 * F.identity])


CASES = {
    budget: 102.77808,
    unit_trace: 0.37739504,
    bounded_distortion: 107.41189,
    must_and_cannot_link: 1.5975937,
    authors_mt_lmnn: 78.443715,
    smallest_metric_that_fits: 7.774968,
    affine: 120.04372,
    feature_weights: 0.30361419,
    squared_hinge: 74.167417,
    huber_hinge: 0.17303388,
    logistic_pairs: 0.71368444,
    weighted_rows: 257.11612,
    sparse_entries: 105.10882,
    chosen_features: 2.5641994,
    low_task_rank: 123.98822,
    robust: 112.03237,
    clustered: 119.41077,
    a_term_in_cvxpy: 94.656991,
    no_feasible_point: np.inf,
}
