"""Gradients, held by the name of their variable."""

from typing import TypeAlias

from mtml_convex.formulations.numerics.arrays import Floats

Slopes: TypeAlias = dict[str, Floats]


def add_slopes(*parts: Slopes) -> Slopes:
    """The sum. No array is changed."""
    total: Slopes = {}
    for part in parts:
        for name, slope in part.items():
            total[name] = total[name] + slope if name in total else slope
    return total


def scale_slopes(factor: float, slopes: Slopes) -> Slopes:
    return {name: factor * slope for name, slope in slopes.items()}
