"""Subspaces that a task's own matrix cannot leave at the optimum."""

import numpy as np

from mtml_convex.formulations.metrics.base import Cone, Variable
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import diagonal_scale
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.loss import losses_among
from mtml_convex.solvers.core.quadratic_form import QuadraticForm

_LEAST_FEATURES = 16  # with fewer, there is too little to save
_MOST_SHARE = 0.8
_LEAST_VARIANCE = 1e-14  # of the largest, once the features' units are taken out


def row_spans(variable: Variable, form: QuadraticForm, terms: dict[str, Term]) -> Floats | None:
    """Orthonormal columns that span the differences of each task's rows, padded with zeros to one width.

    None unless they are much fewer than the features and the optimum lies in their span. It does if only the
    losses, which see nothing else, and a plain ridge depend on the variable.
    """
    tasks, own = form.problem.tasks, form.slots[variable.name]
    d = tasks.n_features
    if d < _LEAST_FEATURES or variable.cone is Cone.FREE or not variable.per_task or not variable.present(tasks).all():
        return None
    others = [term for name, term in terms.items() if name not in form.terms and name not in losses_among(terms)]
    coupled = (form.K - np.diag(np.diag(form.K)))[own].any() or form.evaluate(np.zeros((form.size, d, d)))[1][own].any()
    if coupled or any(term.uses_metric or variable in term.variables for term in others):
        return None
    spans = []
    for task in tasks:
        spans.append(_span(tasks.X[task.rows] - tasks.X[task.rows[0]]))
        if spans[-1].shape[1] > _MOST_SHARE * d:
            return None
    rank = max(1, *(span.shape[1] for span in spans))
    return np.array([np.pad(span, ((0, 0), (0, rank - span.shape[1]))) for span in spans])


def _span(differences: Floats) -> Floats:
    if len(differences) < differences.shape[1] / 2:  # the rows' Gram matrix has the same eigenvalues, and is smaller
        lengths = np.linalg.norm(differences, axis=0)
        scaled = differences / np.where(lengths > 0, lengths, 1.0)
        values, vectors = np.linalg.eigh(scaled @ scaled.T)
        return np.linalg.qr(differences.T @ vectors[:, values > _LEAST_VARIANCE * values[-1]]).Q
    scatter = differences.T @ differences
    scale = diagonal_scale(scatter)
    values, vectors = np.linalg.eigh(scatter / scale)
    return np.linalg.qr(np.sqrt(np.diag(scatter))[:, None] * vectors[:, values > _LEAST_VARIANCE * values[-1]]).Q
