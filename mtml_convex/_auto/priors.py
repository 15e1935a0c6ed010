"""How common each class is taken to be in a task, before a row's features are seen.

A task's class rates are drawn from a mixture of two Dirichlet distributions: one centred on the other tasks' rates, and
a uniform one for a task that is unlike them. With the first alone, several tasks that agree would pull the rates of an
outlying one far from its own counts.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, gammaln, logit

from mtml_convex._auto.supervision import class_codes
from mtml_convex._estimators.pool import ReferenceRows
from mtml_convex._folds import subjects
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics.arrays import Floats, Ints

#: In subjects.
_CONCENTRATIONS = 2.0 ** np.arange(1, 13)
_OUTLYING_SHARES = np.arange(1, 20) / 20
#: For a task that is added later, where no two tasks of the fit have a label in common.
_UNTESTED_CONCENTRATION = 16.0
_UNTESTED_OUTLYING_SHARE = 0.5


@dataclass(frozen=True)
class Prior:
    """A task's own class counts, shrunk towards the rates in the other tasks.

    Attributes:
        concentration: The total weight that the other tasks' rates count for. With None, or where no other task has
            the same labels, each class gets the weight of one light row more instead.
        balanced: Whether to divide by the rates over all tasks, so that every class is equally common there.
        outlying: The prior probability that a task's rates are unrelated to the others'.
        unit: The mean weight of a subject, which counts as one observation.
    """

    concentration: float | None = None
    balanced: bool = False
    outlying: float = 0.0
    unit: float = 1.0

    def logs(self, references: ReferenceRows, added: Floats | float = 0.0) -> Floats:
        """The log prior of each class of the reference rows, up to a constant.

        Each line of `added` is added to the task's class weights, and gives a line of the result.
        """
        in_references, lent = (
            np.bincount(references.codes[side], references.weights[side], len(references.classes))
            for side in (references.is_in_task, ~references.is_in_task)
        )
        in_task = in_references + added
        light = references.weights[references.is_in_task].min()
        if self.concentration is None or not lent.any():
            return np.zeros(in_task.shape) if self.balanced else np.log(in_task + light)
        centred = self.concentration * (lent + light) / np.sum(lent + light)
        rates = self._posterior_mean(in_task / self.unit, centred / self.unit)
        return np.log(rates / (in_task + lent + light) if self.balanced else rates)

    def _posterior_mean(self, counts: Floats, centred: Floats) -> Floats:
        """The class rates, given counts along the last axis and the parameters of the mixture's first part."""
        centred_mean, centred_likelihood = _dirichlet_update(centred, counts)
        uniform_mean, uniform_likelihood = _dirichlet_update(np.ones(len(centred)), counts)
        log_odds = logit(self.outlying) - centred_likelihood + uniform_likelihood
        return expit(-log_odds) * centred_mean + expit(log_odds) * uniform_mean


def _dirichlet_update(parameters: Floats, counts: Floats) -> tuple[Floats, Floats]:
    """The posterior mean under a Dirichlet prior, and the counts' log marginal likelihood up to a constant."""
    posterior = counts + parameters
    return posterior / posterior.sum(axis=-1, keepdims=True), _log_beta(posterior) - _log_beta(parameters)


def _log_beta(parameters: Floats) -> Floats:
    """The log of the multivariate beta function along the last axis, which is kept."""
    return gammaln(parameters).sum(axis=-1, keepdims=True) - gammaln(parameters.sum(axis=-1, keepdims=True))


def fit_prior(tasks: Tasks, balanced: bool) -> Prior:
    """The most probable concentration and outlying share, given the tasks' class counts.

    The share has a Beta(2, 2) prior, so that a few tasks that agree do not rule out a different one.
    """
    codes = class_codes(tasks)
    owners = []
    classes = []
    counts = []
    for index, task in enumerate(tasks):
        local = task.local(task.candidates)
        owners.append(np.full(len(task.labels.classes), index))
        classes.append(codes.of(task.name, task.labels.classes))
        counts.append(np.bincount(task.labels.codes[local], task.row_weights[local], len(task.labels.classes)))
    owner, code, count = (np.concatenate(parts) for parts in (owners, classes, counts))
    unit = float(count.sum() / len(np.unique(subjects(tasks)[np.concatenate([task.candidates for task in tasks])])))
    if len(code) == len(codes.names):
        return Prior(unit * _UNTESTED_CONCENTRATION, balanced, _UNTESTED_OUTLYING_SHARE, unit)
    pool = np.array([codes.pools[name] for name in tasks.names])[owner]
    centred, uniform = _log_likelihoods(owner, code, pool, count / unit)
    shares = _OUTLYING_SHARES[:, None, None]
    mixed = np.logaddexp(np.log1p(-shares) + centred, np.log(shares) + uniform).sum(axis=2)
    log_posterior = mixed + np.log(_OUTLYING_SHARES * (1 - _OUTLYING_SHARES))[:, None]
    share, concentration = np.unravel_index(np.argmax(log_posterior), log_posterior.shape)
    return Prior(unit * float(_CONCENTRATIONS[concentration]), balanced, float(_OUTLYING_SHARES[share]), unit)


def _log_likelihoods(owner: Ints, code: Ints, pool: Ints, count: Floats) -> tuple[Floats, Floats]:
    """Dirichlet-multinomial log likelihoods of the tasks that share labels: by concentration, and if uniform.

    Each argument has an entry for each class of each task. The multinomial coefficients are left out.
    """
    sizes = np.bincount(owner, count)[owner]
    pool_classes = np.bincount(pool[np.unique(code, return_index=True)[1]])[pool]
    rest = np.bincount(pool, count)[pool] - sizes
    rates = (np.bincount(code, count)[code] - count + 1) / (rest + pool_classes)
    tasks, firsts = np.unique(owner, return_index=True)
    is_shared = rest[firsts] > 0

    def by_task(parameters: Floats, totals: Floats) -> Floats:
        of_classes = np.bincount(owner, gammaln(parameters + count) - gammaln(parameters))[tasks]
        return (of_classes + (gammaln(totals) - gammaln(totals + sizes))[firsts])[is_shared]

    centred = [by_task(weight * rates, np.full(len(rates), weight)) for weight in _CONCENTRATIONS]
    return np.array(centred), by_task(np.ones(len(rates)), pool_classes.astype(float))
