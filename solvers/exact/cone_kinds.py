"""Refuses a problem to a solver or a format that lacks one of its cones, and says what else there is."""

from collections.abc import Collection

from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.metrics.base import Cone
from mtml_convex.formulations.problem import Problem

SECOND_ORDER, PSD, EXPONENTIAL, POWER = EVERY_CONE = ("second-order", "PSD", "exponential", "power")

_WITHOUT_PSD = (
    "There are two ways to do without it: a diagonal metric, F.PSD('M', diagonal=True); or a basis, F.BasisMetric, "
    "as in mt-SCML. Terms such as NuclearNorm and TaskRelationship need it even then. "
)


def cones_of_variables(problem: Problem) -> list[str]:
    """What is known to be needed before anything is built."""
    matrices = (variable for variable in problem.free.values() if variable.cone is Cone.SEMIDEFINITE)
    is_full = any(block.stop - block.start > 1 for variable in matrices for block in variable.blocks(problem.tasks))
    return [PSD] * is_full


def check_cones(user: str, needed: Collection[str], held: Collection[str], advice: str) -> None:
    if lacking := [kind for kind in EVERY_CONE if kind in needed and kind not in held]:
        raise UnsupportedError(
            f"{user} cannot hold the {' or the '.join(lacking)} cone, which this problem needs. "
            f"{_WITHOUT_PSD * (PSD in lacking)}{advice}"
        )
