"""The shapes of losses: convex functions f of a residual r.

Each lies above the lines α·r − f*(α), for its conjugate f* and any multiplier α in its range.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import entr, expit

from mtml_convex.formulations.numerics import checks, latex
from mtml_convex.formulations.numerics.arrays import Floats

_NEWTON_STEPS = 60


class Shape(ABC):
    """Methods act on arrays, entry by entry."""

    #: A number that the shape never falls below.
    floor: ClassVar[float] = 0.0
    #: Whether the curvature is bounded everywhere. If not, the shape gives `smoothed`.
    is_smooth: ClassVar[bool] = True
    #: Whether the derivative jumps, so that a gradient method has to smooth the shape.
    has_kink: ClassVar[bool] = False
    #: The most that a task's multipliers may add up to.
    budget = np.inf
    #: The least derivative. The shape never decreases unless this is negative.
    least_multiplier: ClassVar[float] = 0.0

    @property
    def largest_multiplier(self) -> float | Floats:
        """The largest derivative."""
        return np.inf

    @property
    def onset(self) -> float:
        """The residual up to which the value is zero."""
        return -np.inf

    @property
    def ramp(self) -> float | None:
        """The w for which the derivative is r/w clipped to its range, if any. The compiled kernels take such shapes."""
        return None

    @abstractmethod
    def value(self, residuals: Floats) -> Floats: ...

    @abstractmethod
    def derivative(self, residuals: Floats) -> Floats:
        """A subgradient, or a large number where there is none."""

    @abstractmethod
    def curvature(self, residuals: Floats) -> Floats: ...

    @abstractmethod
    def conjugate(self, multipliers: Floats) -> Floats: ...

    def latex(self, residual: str) -> str:
        return rf"f\big({residual}\big)"

    def conjugate_latex(self, multiplier: str) -> str:
        """The formula of `conjugate`, or nothing if that is zero."""
        return rf"f^*({multiplier})"

    def settings(self) -> dict[str, float]:
        """The values of the symbols in `latex`."""
        return {}

    def total(self, residuals: Floats, masses: Floats) -> float:
        return float(masses @ self.value(residuals))

    def multipliers(self, residuals: Floats, masses: Floats) -> Floats:
        """The α whose lines touch `total` at these residuals."""
        return self.derivative(residuals)

    def smoothed(self, residuals: Floats, old: Floats, sigma: float, masses: Floats) -> tuple[Floats, Floats]:
        """The α that maximises α·r − f*(α) − (α − old)²/2σ, and its derivative in r. A smooth shape takes σ = ∞."""
        return self.derivative(residuals), self.curvature(residuals)

    def envelope(self, residuals: Floats, sigma: float) -> tuple[Floats, Floats]:
        """The first two derivatives of the Moreau envelope with the parameter 1/σ, even of a smooth shape."""
        return self.smoothed(residuals, np.zeros(()), sigma, np.ones(()))

    @property
    def interior_multiplier(self) -> float | Floats:
        """A positive multiplier at which the conjugate is moderate."""
        return min(1.0, float(self.largest_multiplier))

    def at_offsets(self, offsets: Floats) -> Self:
        """The shape of comparisons with these offsets, if it differs from one to the next."""
        return self

    def _at_prox(self, image: Floats, sigma: float) -> tuple[Floats, Floats]:
        curvature = self.curvature(image)
        return self.derivative(image), curvature / (1 + curvature / sigma)


@dataclass(frozen=True)
class Ramp(Shape):
    """Its derivative rises evenly from 0, by 1 over every `width`, up to `cap`. With no width it is the hinge."""

    width: float = 0.0
    cap: float = 1.0
    is_smooth = False

    @property
    def has_kink(self) -> bool:  # type: ignore[override]
        return not self.width

    @property
    def largest_multiplier(self) -> float:
        return self.cap

    @property
    def onset(self) -> float:
        return 0.0

    @property
    def ramp(self) -> float | None:
        return self.width

    def value(self, residuals: Floats) -> Floats:
        derivatives = self.derivative(residuals)
        return derivatives * (residuals - self.width / 2 * derivatives)

    def derivative(self, residuals: Floats) -> Floats:
        return np.clip(residuals / self.width, 0.0, self.cap) if self.width else self.cap * (residuals > 0)

    def curvature(self, residuals: Floats) -> Floats:
        return ((residuals > 0) & (residuals < self.width * self.cap)) / (self.width or 1.0)

    def conjugate(self, multipliers: Floats) -> Floats:
        return self.width / 2 * np.square(multipliers)

    def conjugate_latex(self, multiplier: str) -> str:
        return rf"{latex.number(self.width / 2)} \, ({multiplier})^2" if self.width else ""

    def latex(self, residual: str) -> str:
        if self.width and self.cap == 1:
            return rf"\operatorname{{huber}}_w\big({residual}\big)"
        return rf"\big[{residual}\big]_+" + "^2" * bool(self.width)

    def settings(self) -> dict[str, float]:
        return {"w": self.width} if self.width and self.cap == 1 else {}

    def smoothed(self, residuals: Floats, old: Floats, sigma: float, masses: Floats) -> tuple[Floats, Floats]:
        damping = 1 + sigma * self.width
        new = np.clip((old + sigma * residuals) / damping, 0.0, self.cap)
        return new, sigma / damping * ((new > 0) & (new < self.cap))


HINGE = Ramp()


@dataclass(frozen=True)
class LargestHinges(Ramp):
    """The sum of the `budget` largest hinges of a task, which therefore has to be given whole."""

    budget: float = 1.0

    @property
    def ramp(self) -> None:
        return None

    def total(self, residuals: Floats, masses: Floats) -> float:
        return float((masses * self.multipliers(residuals, masses)) @ residuals)

    def multipliers(self, residuals: Floats, masses: Floats) -> Floats:
        order = np.argsort(-residuals)
        left = np.empty(len(masses))
        left[order] = self.budget - np.cumsum(masses[order]) + masses[order]
        return np.clip(left / np.where(masses > 0, masses, 1.0), 0.0, 1.0) * (residuals > 0)

    def smoothed(self, residuals: Floats, old: Floats, sigma: float, masses: Floats) -> tuple[Floats, Floats]:
        wanted = old + sigma * residuals

        def excess(level: float) -> float:
            return float(masses @ np.clip(wanted - level, 0.0, 1.0)) - self.budget

        level = brentq(excess, 0.0, wanted.max(), xtol=1e-15) if excess(0.0) > 0 else 0.0
        return super().smoothed(residuals, old - level, sigma, masses)


@dataclass(frozen=True)
class Logistic(Shape):
    """w · log(1 + e^{r/w})."""

    width: float = 1.0

    @property
    def largest_multiplier(self) -> float:
        return 1.0

    def value(self, residuals: Floats) -> Floats:
        return self.width * np.logaddexp(0.0, residuals / self.width)

    def derivative(self, residuals: Floats) -> Floats:
        return expit(residuals / self.width)

    def curvature(self, residuals: Floats) -> Floats:
        derivatives = self.derivative(residuals)
        return derivatives * (1 - derivatives) / self.width

    def envelope(self, residuals: Floats, sigma: float) -> tuple[Floats, Floats]:
        # The proximal point x solves x + f'(x)/σ = r. From the inflection at 0, Newton's method cannot overshoot.
        image = np.clip(0.0, residuals - 1 / sigma, residuals)
        for _ in range(_NEWTON_STEPS):
            step = (image + self.derivative(image) / sigma - residuals) / (1 + self.curvature(image) / sigma)
            image = image - step
            if np.abs(step).max(initial=0.0) <= 1e-14 * self.width:
                break
        return self._at_prox(image, sigma)

    def conjugate(self, multipliers: Floats) -> Floats:
        return -self.width * (entr(multipliers) + entr(1 - multipliers))

    def conjugate_latex(self, multiplier: str) -> str:
        entropy = rf"\big({multiplier} \log {multiplier} + (1 - {multiplier}) \log(1 - {multiplier})\big)"
        return latex.times(latex.number(self.width), entropy)

    def latex(self, residual: str) -> str:
        return rf"w \log\big(1 + e^{{({residual})/w}}\big)"

    def settings(self) -> dict[str, float]:
        return {"w": self.width}


@dataclass(frozen=True)
class Absolute(Shape):
    """|r|."""

    is_smooth = False
    has_kink = True
    least_multiplier = -1.0

    @property
    def largest_multiplier(self) -> float:
        return 1.0

    def value(self, residuals: Floats) -> Floats:
        return np.abs(residuals)

    def derivative(self, residuals: Floats) -> Floats:
        return np.sign(residuals)

    def curvature(self, residuals: Floats) -> Floats:
        return np.zeros_like(residuals)

    def conjugate(self, multipliers: Floats) -> Floats:
        return np.zeros_like(multipliers)

    def conjugate_latex(self, multiplier: str) -> str:
        return ""

    def latex(self, residual: str) -> str:
        return rf"\big|{residual}\big|"

    def smoothed(self, residuals: Floats, old: Floats, sigma: float, masses: Floats) -> tuple[Floats, Floats]:
        new = np.clip(old + sigma * residuals, -1.0, 1.0)
        return new, sigma * (np.abs(new) < 1)


@dataclass(frozen=True)
class Quadratic(Shape):
    """r²."""

    least_multiplier = -np.inf

    def value(self, residuals: Floats) -> Floats:
        return np.square(residuals)

    def derivative(self, residuals: Floats) -> Floats:
        return 2 * residuals

    def curvature(self, residuals: Floats) -> Floats:
        return np.full_like(residuals, 2.0)

    def conjugate(self, multipliers: Floats) -> Floats:
        return np.square(multipliers) / 4

    def conjugate_latex(self, multiplier: str) -> str:
        return rf"\frac{{({multiplier})^2}}{{4}}"

    def latex(self, residual: str) -> str:
        return rf"\big({residual}\big)^2"

    def envelope(self, residuals: Floats, sigma: float) -> tuple[Floats, Floats]:
        return self._at_prox(residuals / (1 + 2 / sigma), sigma)


@dataclass(frozen=True)
class Linear(Shape):
    """r itself, whose only multiplier is 1."""

    floor = -np.inf
    least_multiplier = 1.0

    @property
    def largest_multiplier(self) -> float:
        return 1.0

    def value(self, residuals: Floats) -> Floats:
        return residuals

    def derivative(self, residuals: Floats) -> Floats:
        return np.ones_like(residuals)

    def curvature(self, residuals: Floats) -> Floats:
        return np.zeros_like(residuals)

    def conjugate(self, multipliers: Floats) -> Floats:
        return np.zeros_like(multipliers)

    def conjugate_latex(self, multiplier: str) -> str:
        return ""

    def latex(self, residual: str) -> str:
        return rf"\big({residual}\big)"


#: What the losses take as `shape`, each from a width.
SHAPES: dict[str, Callable[[float], Shape]] = {
    "hinge": lambda width: HINGE,
    "squared": lambda width: Ramp(0.5, np.inf),
    "huber": Ramp,
    "logistic": Logistic,
    "absolute": lambda width: Absolute(),
    "quadratic": lambda width: Quadratic(),
}


def shape_named(name: str, width: float = 1.0) -> Shape:
    """The shape that a user's arguments stand for."""
    make = SHAPES[checks.choice("shape", name, list(SHAPES))]
    shape = make(checks.number("width", width, above=0))
    if width != 1 and shape == make(1.0):
        raise ValueError(f"The shape {name!r} has no width; got {width!r}. Use 'huber' or 'logistic'.")
    return shape


def optional_shape(name: str | None, width: float = 1.0) -> Shape:
    """As `shape_named`, where no name stands for the residual itself."""
    if name is None and width != 1:
        raise ValueError(f"A sum with no shape has no width; got {width!r}. Use the shape 'huber' or 'logistic'.")
    return Linear() if name is None else shape_named(name, width)
