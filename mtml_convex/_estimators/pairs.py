"""Estimators of the methods that learn full matrices from pairs. Each takes its defaults from its builder."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import ArrayLike

from mtml_convex._estimators import limits
from mtml_convex._estimators.base import AdditiveEstimator, LinearEstimator
from mtml_convex._estimators.docstrings import with_arguments
from mtml_convex._estimators.growing import sources
from mtml_convex._estimators.learner import defaults, parameters, solution
from mtml_convex.formulations import PSD, Constant, Frobenius, Problem, Weight, m2sl, mtmcml, tml, tml_transfer, tmtl
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.spanned import Spanned, held, task_mean
from mtml_convex.formulations.numerics.types import PerTask
from mtml_convex.solvers.core.result import Result

_m2sl = defaults(m2sl)
_tml = defaults(tml)
_mcml = defaults(mtmcml)
_tmtl = defaults(tmtl)


@with_arguments
@parameters
class M2SL(AdditiveEstimator):
    """A shared and a task-specific matrix for each view, with learnt view weights. See `formulations.m2sl`.

    Examples:
        >>> import mtml_convex as mc
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> site = ["north", "south"] * 75
        >>> model = mc.M2SL().fit(X, y, site)
        >>> model.predict(X[[0, 60]], "north")
        array([0, 1])
    """

    gamma0: float = _m2sl["gamma0"]
    gamma: PerTask = _m2sl["gamma"]
    C: float = _m2sl["C"]
    eta: float = _m2sl["eta"]
    p: float = _m2sl["p"]
    sigma: ArrayLike | None = _m2sl["sigma"]
    sample: int | None = _m2sl["sample"]
    views: Sequence[int] | None = None

    _builder = m2sl
    _path = ({"C": 0.1}, {"C": 1.0}, {"C": 10.0})

    def _transfer_problem(self, tasks: Tasks, fitted: Result) -> Problem:
        # The loss is a mean over all tasks' pairs; this C gives a new pair the weight that a fitted one had.
        old = fitted.problem.terms["loss"]
        sigma = old.margin if self.sigma is None else self.sigma
        share = self._later_problem(tasks).terms["loss"].counts.sum() / old.counts.sum()
        return self._with_shared_part(self._later_problem(tasks, C=self.C * share, sigma=sigma), fitted)


@with_arguments
@parameters
class TML(LinearEstimator):
    """A matrix per task, coupled by a learnt task covariance. See `formulations.tml`.

    `add_task` solves `formulations.tml_transfer`, with the fitted tasks as its sources.

    Examples:
        >>> import mtml_convex as mc
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> site = ["north", "south"] * 75
        >>> model = mc.TML().fit(X, y, site)
        >>> model.predict(X[[0, 60]], "north")
        array([0, 1])
    """

    lambda1: float = _tml["lambda1"]
    lambda2: float = _tml["lambda2"]
    margin: float = _tml["margin"]
    sample: int | None = _tml["sample"]

    _builder = tml
    _suits_spans = True
    _path = tuple({"lambda1": factor, "lambda2": factor} for factor in (10.0, 1.0, 0.1))

    def _transfer_problem(self, tasks: Tasks, fitted: Result) -> Problem:
        return tml_transfer(tasks, sources(fitted), **self._arguments(tml_transfer))


@with_arguments
@parameters
class MTMCML(LinearEstimator):
    """Multi-task maximally collapsing metric learning. See `formulations.mtmcml`.

    `add_task` links the new task to every fitted one with weight 1.

    Examples:
        >>> import mtml_convex as mc
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> site = ["north", "south"] * 75
        >>> model = mc.MTMCML().fit(X, y, site)
        >>> model.predict(X[[0, 60]], "north")
        array([0, 1])
    """

    coupling: float = _mcml["coupling"]
    ridge: float = _mcml["ridge"]
    graph: ArrayLike | None = _mcml["graph"]
    sample: int | None = _mcml["sample"]

    _builder = mtmcml
    _suits_spans = True
    _path = ({"coupling": 10.0, "ridge": 10.0}, {"coupling": 10.0, "ridge": 1.0}, {"coupling": 1.0, "ridge": 1.0})

    def _transfer_problem(self, tasks: Tasks, fitted: Result) -> Problem:
        alone = self._later_problem(tasks, graph=None)
        mean = task_mean(held(solution(fitted))["M"])
        fixed = {"Mc": mean} if isinstance(mean, Spanned) else {}  # a constant would be formed in full
        # Up to a constant, the links to and from T fixed metrics are 2T‖M − their mean‖².
        links = Frobenius(alone.metric, PSD("Mc") if fixed else Constant(mean, "Mc")).named("coupling")
        coupling = 2 * len(fitted.problem.tasks) * Weight(self.coupling, "coupling") * links
        objective = alone.terms["loss"] + alone.terms["ridge"] + coupling
        return Problem(tasks, alone.metric, objective, "mtmcml_transfer").fix(**fixed)


@with_arguments
@parameters
class TMTL(AdditiveEstimator):
    """KISSME of all tasks plus a share of each task's own, in closed form. See `formulations.tmtl`.

    Examples:
        >>> import mtml_convex as mc
        >>> from sklearn.datasets import load_iris
        >>> X, y = load_iris(return_X_y=True)
        >>> site = ["north", "south"] * 75
        >>> model = mc.TMTL().fit(X, y, site)
        >>> model.predict(X[[0, 60]], "north")
        array([0, 1])
    """

    mu: float = _tmtl["mu"]
    ridge: float = _tmtl["ridge"]

    _builder = tmtl
    _bytes_per_entry = limits.DIRECT_BYTES
    _path = (
        {"ridge": 10.0, "mu": 1.0},
        {"ridge": 1.0, "mu": 0.1},
        {"ridge": 1.0, "mu": 1.0},
        {"ridge": 0.1, "mu": 1.0},
    )
