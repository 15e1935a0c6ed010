"""The shapes that are defined on a pair's distance itself, and so suit no other residual."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mtml_convex.formulations.numerics import latex
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.linalg import EPSILON
from mtml_convex.formulations.numerics.shapes import Shape


@dataclass(frozen=True)
class NegativeRoot(Shape):
    """−√d of a dissimilar pair, whose residual is −d."""

    floor = -np.inf
    is_smooth = False

    def value(self, residuals: Floats) -> Floats:
        return -_length(residuals, 0.0)

    def derivative(self, residuals: Floats) -> Floats:
        return 0.5 / _length(residuals)

    def curvature(self, residuals: Floats) -> Floats:
        return 0.25 / _length(residuals) ** 3

    def conjugate(self, multipliers: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            return 0.25 / multipliers

    def conjugate_latex(self, multiplier: str) -> str:
        return rf"\frac{{1}}{{4 {multiplier}}}"

    def smoothed(self, residuals: Floats, old: Floats, sigma: float, masses: Floats) -> tuple[Floats, Floats]:
        return self._at_prox(-np.square(_cubic_root(-residuals - old / sigma, 0.5 / sigma)), sigma)


@dataclass(frozen=True)
class Shortfall(Shape):
    """[margin − √d]₊²/2 of a dissimilar pair, whose residual is −d."""

    margin: float = 1.0
    is_smooth = False

    @property
    def onset(self) -> float:
        return -(self.margin**2)

    def value(self, residuals: Floats) -> Floats:
        return np.square(np.maximum(self.margin - _length(residuals, 0.0), 0.0)) / 2

    def derivative(self, residuals: Floats) -> Floats:
        return np.maximum(self.margin / _length(residuals) - 1, 0.0) / 2

    def curvature(self, residuals: Floats) -> Floats:
        return (residuals > self.onset) * self.margin / 4 / _length(residuals) ** 3

    def conjugate(self, multipliers: Floats) -> Floats:
        return self.onset * multipliers / (1 + 2 * multipliers)

    def conjugate_latex(self, multiplier: str) -> str:
        return rf"\big(-\frac{{{latex.number(-self.onset)} \, {multiplier}}}{{1 + 2 {multiplier}}}\big)"

    def smoothed(self, residuals: Floats, old: Floats, sigma: float, masses: Floats) -> tuple[Floats, Floats]:
        lengths = _cubic_root(-residuals - (old + 0.5) / sigma, self.margin / 2 / sigma)
        return self._at_prox(-np.square(lengths), sigma)


@dataclass(frozen=True, eq=False)
class Overshoot(Shape):
    """ITML's φ(d/b) once a pair's distance d has passed its bound b, with φ(x) = x − log x − 1.

    The residual is d − b for a similar pair and b − d for another, so `bounds`, minus the offsets, has the pair's sign.
    """

    bounds: Floats | float = 1.0
    is_smooth = False

    @property
    def largest_multiplier(self) -> Floats:
        return np.where(self.bounds > 0, (1 - 2 * EPSILON) / self.bounds, np.inf)

    @property
    def onset(self) -> float:
        return 0.0

    @property
    def interior_multiplier(self) -> Floats:
        return self.largest_multiplier / 2

    def at_offsets(self, offsets: Floats) -> Self:
        return replace(self, bounds=-offsets)

    def value(self, residuals: Floats) -> Floats:
        return burg(1 + np.maximum(residuals, 0.0) / self.bounds)

    def derivative(self, residuals: Floats) -> Floats:
        return np.maximum(residuals, 0.0) / (np.square(self.bounds) * self._ratios(residuals))

    def curvature(self, residuals: Floats) -> Floats:
        return (residuals > 0) / np.square(self.bounds * self._ratios(residuals))

    def conjugate(self, multipliers: Floats) -> Floats:
        return -multipliers * self.bounds - np.log1p(-multipliers * self.bounds)

    def conjugate_latex(self, multiplier: str) -> str:
        return rf"\big(c_h {multiplier} - \log(1 + c_h {multiplier})\big)"

    def smoothed(self, residuals: Floats, old: Floats, sigma: float, masses: Floats) -> tuple[Floats, Floats]:
        # The prox's ratio x = d/b solves x² − 2·half·x − step = 0.
        wanted = np.maximum(residuals + old / sigma, 0.0)
        step = 1 / (sigma * np.square(self.bounds))
        half = (1 + wanted / self.bounds - step) / 2
        larger = np.abs(half) + np.sqrt(half**2 + step)
        return self._at_prox((wanted > 0) * self.bounds * (np.where(half > 0, larger, step / larger) - 1), sigma)

    def _ratios(self, residuals: Floats) -> Floats:
        return np.maximum(1 + np.maximum(residuals, 0.0) / self.bounds, EPSILON)


def burg(ratios: Floats) -> Floats:
    """x − log x − 1, which is +∞ unless x > 0."""
    positive = np.where(ratios > 0, ratios, 1.0)
    return np.where(ratios > 0, positive - 1 - np.log(positive), np.inf)


def _length(residuals: Floats, least: float = 1e-100) -> Floats:
    return np.sqrt(np.maximum(-residuals, least))


def _cubic_root(p: Floats, q: float) -> Floats:
    """The positive u with u³ = p·u + q, for q > 0. From this start, above it, Newton's method falls straight to it."""
    u = np.where(p > 0, np.sqrt(np.abs(p)) + np.cbrt(q), q / np.maximum(-p, np.cbrt(q) ** 2))
    for _ in range(8):
        u = (2 * u**3 + q) / (3 * u**2 - p)
    return u
