"""Estimators of the methods that can also learn from a stream."""

from mtml_convex._estimators.base import AdditiveEstimator
from mtml_convex._estimators.factored import FactoredEstimator
from mtml_convex._estimators.learner import defaults, parameters
from mtml_convex.formulations.methods.cp_mtml import cp_mtml
from mtml_convex.formulations.methods.online_smdm import online_smdm

_smdm, _cp = map(defaults, (online_smdm, cp_mtml))


@parameters
class OnlineSMDM(AdditiveEstimator):
    """A shared matrix plus one per task, from labelled and unlabelled rows. See `formulations.online_smdm`."""

    k: int = _smdm["k"]
    beta: float = _smdm["beta"]
    ridge: float = _smdm["ridge"]
    gamma: float = _smdm["gamma"]
    margin: float = _smdm["margin"]
    sample: int | None = _smdm["sample"]

    _builder = online_smdm
    _path = tuple({"ridge": factor, "gamma": factor} for factor in (10.0, 1.0, 0.1))


@parameters
class CPMTML(FactoredEstimator, AdditiveEstimator):
    """A shared projection beside one per task. See `formulations.cp_mtml`."""

    rank: int | None = _cp["rank"]
    sample: int | None = _cp["sample"]

    _builder = cp_mtml
