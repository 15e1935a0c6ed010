"""Reads from a fit which tasks have an own part, and which have one metric."""

from collections.abc import Hashable, Mapping
from typing import TypeVar

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.solvers.core.result import Result

_Name = TypeVar("_Name", bound=Hashable)

_ROUNDING = 1e-12  # of a matrix's size


def own_sizes(result: Result) -> dict[Hashable, float]:
    """For each task, the norm of the metric's per-task variables."""
    problem, values = result.problem, result.variables or {}
    own = [values[variable.name] for variable in problem.metric.variables if variable.per_task]
    return {
        name: float(np.sqrt(sum(np.square(stack[index]).sum() for stack in own)))
        for index, name in enumerate(problem.tasks.names)
    }


def equal_groups(matrices: Mapping[_Name, Floats]) -> tuple[tuple[_Name, ...], ...]:
    """The names, in groups whose matrices are equal but for rounding."""
    groups: list[tuple[Floats, list[_Name]]] = []
    for name, matrix in matrices.items():
        allowance = _ROUNDING * np.abs(matrix).max()
        for first, members in groups:
            if np.abs(first - matrix).max() <= allowance:
                members.append(name)
                break
        else:
            groups.append((matrix, [name]))
    return tuple(tuple(members) for _, members in groups)
