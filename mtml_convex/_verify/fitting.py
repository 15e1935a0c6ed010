"""Solves for the weights under which an answer would be optimal.

The answer's gap, its objective less the optimum, is convex in the weights. One solve gives a plane below it: the
answer's objective less that of the point found. Kelley's method minimises the highest of those planes.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

from mtml_convex._verify.nearby import Dial
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.problem import Problem

#: The relative gap that the solves should prove, below which gaps cannot be told apart.
RESOLUTION = 2e-8
_ROUNDS_A_DIAL = 16
#: The largest factor by which a dial turns in one round, and in all.
_STRIDE, _REACH = 6.0, 1e7
_STEP = 1e-3
_PATIENCE = 4  # rounds in which the gap must halve
_OVERSHOOT = 1.5  # between the step to the bottom of a V and that of a parabola


class _Plane(NamedTuple):
    at: Floats
    gap: float
    slope: Floats


def turned(problem: Problem, dials: Sequence[Dial], values: Sequence[float] | Floats) -> Problem:
    for dial, value in zip(dials, values, strict=True):
        problem = dial.turn(problem, float(value))
    return problem


def fit(
    problem: Problem, dials: Sequence[Dial], points: Callable[[Problem], tuple[Values, Values] | None], enough: float
) -> list[float] | None:
    """Values of the dials under which the gap is least, or None if it cannot fall to `enough`.

    `points` gives the answer as a point of a problem, and that problem's optimum.
    """
    stated = np.array([dial.value for dial in dials])
    at, planes = stated, list[_Plane]()
    for _ in range(_ROUNDS_A_DIAL * len(dials)):
        if (found := points(here := turned(problem, dials, at))) is None:
            return None
        nudged = [turned(problem, dials, at * (1 + _STEP * unit)) for unit in np.eye(len(at))]
        gap, *others = (one.objective(found[0]) - one.objective(found[1]) for one in (here, *nudged))
        if not np.isfinite([gap, *others]).all():
            return None
        planes.append(_Plane(at, gap, (np.array(others) - gap) / (_STEP * at)))
        best, noise = min(planes, key=lambda plane: plane.gap), RESOLUTION * abs(here.objective(found[1]))
        if best.gap <= noise:
            break
        following = _by_planes(planes, best, enough) if dials[0].is_linear else _by_slope(planes, best)
        if following is None:
            break
        at = following
    if best.gap > enough:
        return None
    # The roundest values that the planes cannot tell from the best.
    rounded = [np.array([float(f"{value:.{digits}g}") for value in best.at]) for digits in range(1, 5)]
    trusted, ceiling = planes if dials[0].is_linear else [best], 2 * max(best.gap, 0.0) + noise
    for values in (10 ** np.round(np.log10(best.at)), *rounded):
        is_close = np.abs(np.log(values / best.at)).max() < (0.15 if dials[0].is_linear else 0.01)
        if is_close and all(plane.gap + plane.slope @ (values - plane.at) <= ceiling for plane in trusted):
            return list(map(float, values))
    return list(map(float, best.at))


def _by_planes(planes: list[_Plane], best: _Plane, enough: float) -> Floats | None:
    least = _lowest(planes, best, planes[0].at / _REACH, planes[0].at * _REACH)[0]
    if least > min(enough, 0.9 * best.gap):
        return None
    return _lowest(planes, best, best.at / _STRIDE, best.at * _STRIDE)[1]


def _by_slope(planes: list[_Plane], best: _Plane) -> Floats | None:
    """The gap is not convex in a margin, so the planes only tell the side. Newton's step is kept between them."""
    low = max((plane.at[0] for plane in planes if plane.slope[0] < 0), default=best.at[0] / _STRIDE)
    high = min((plane.at[0] for plane in planes if plane.slope[0] > 0), default=best.at[0] * _STRIDE)
    has_stalled = len(planes) > _PATIENCE and best.gap > min(plane.gap for plane in planes[:-_PATIENCE]) / 2
    if has_stalled or high < low * (1 + _STEP) or not best.slope[0]:
        return None
    guess = best.at - _OVERSHOOT * best.gap / best.slope
    return guess if best is planes[-1] and low < guess[0] < high else np.sqrt([low * high])


def _lowest(planes: list[_Plane], best: _Plane, low: Floats, high: Floats) -> tuple[float, Floats]:
    """The least height of the highest plane inside a box, and where that is. The program is in units of `best`."""
    unit = abs(best.gap) or 1.0
    table = np.array([[*(plane.slope * best.at / unit), -1.0] for plane in planes])
    limits = [(plane.slope @ plane.at - plane.gap) / unit for plane in planes]
    box = [*zip(low / best.at, high / best.at, strict=True), (None, None)]
    found = linprog(np.eye(len(box))[-1], table, limits, bounds=box)
    return (np.inf, best.at) if found.x is None else (float(found.x[-1] * unit), found.x[:-1] * best.at)
