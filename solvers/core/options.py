"""The settings of one solve."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Values
from mtml_convex.formulations.numerics.types import Seed
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.core.solution import Iterate

DEFAULT_ATOL = 1e-9


@dataclass(frozen=True, eq=False)
class Options:
    """The arguments of `solve`, checked. `start` holds some or all variables of a warm start."""

    solver: str
    tol: float = 1e-4
    atol: float = DEFAULT_ATOL
    max_iter: int | None = None
    time_limit: float | None = None
    start: Values | None = None
    start_multipliers: Multipliers | None = None
    random_state: Seed | np.random.Generator = None
    callback: Callable[[Iterate], object] | None = None
    #: Stops the solve as `callback` does, so that another solver can go on. It needs no early bounds.
    hand_over: Callable[[Iterate], object] | None = None
    progress: bool | None = None
    device: str | None = None
    solver_options: Mapping[str, object] = field(default_factory=dict)
    #: On a path, what a solver wants to keep from one value to the next.
    memory: dict[str, Any] | None = None
    #: Gives the unit of `atol`, unless the user chose that. Without one, any point of a tiny objective is optimal.
    unit: Callable[[], float] | None = None

    def __post_init__(self) -> None:
        checks.number("tol", self.tol, least=0)
        checks.number("atol", self.atol, least=0)
        if self.max_iter is not None:
            checks.integer("max_iter", self.max_iter, least=0)
        if self.time_limit is not None:
            checks.number("time_limit", self.time_limit, least=0)
        if self.callback is not None and not callable(self.callback):
            raise TypeError(f"callback must be a function of one Iterate; got {self.callback!r}.")
        if not isinstance(self.solver_options, Mapping):
            raise TypeError(f"solver_options must be a dict; got {self.solver_options!r}.")

    @property
    def digits(self) -> float:
        """How many the tolerance asks for, from 1 to 12."""
        return float(-np.log10(np.clip(self.tol, 1e-12, 0.1)))

    def allowance(self, objective: float) -> float:
        """How far the bound may lie below this objective for it to count as optimal."""
        relative = self.tol * abs(objective)
        if self.unit is None or not relative < self.atol:
            return max(relative, self.atol)
        return max(relative, self.atol * self.unit())

    def proves(self, objective: float, bound: float | None) -> bool:
        """Whether this bound shows the objective to be optimal."""
        return bound is not None and bool(np.isfinite(objective)) and objective - bound <= self.allowance(objective)

    def after(self, seconds: float, iterations: int = 0) -> "Options":
        """The options with what is left of the limits."""
        return replace(
            self,
            time_limit=None if self.time_limit is None else max(self.time_limit - seconds, 0.0),
            max_iter=None if self.max_iter is None else max(self.max_iter - iterations, 0),
        )

    def settings(self, **defaults: object) -> dict[str, Any]:
        """`solver_options` over these defaults, refusing any other name."""
        unknown = [name for name in self.solver_options if name not in defaults]
        if unknown:
            known = f"the options {checks.listing(defaults, len(defaults))}" if defaults else "no options"
            raise ValueError(f"The solver {self.solver!r} takes {known}; got {checks.listing(unknown)}.")
        return {**defaults, **self.solver_options}


def without_client(solver_options: Mapping[str, object]) -> dict[str, object]:
    """A Dask client is a live connection, which can be neither copied nor stored."""
    return {name: value for name, value in solver_options.items() if name != "client"}


def generator(random_state: Seed | np.random.Generator) -> np.random.Generator:
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**31))
    is_seed = isinstance(random_state, Integral) and int(random_state) >= 0
    if not (is_seed or random_state is None or isinstance(random_state, np.random.Generator)):
        raise ValueError(f"random_state must be None, a whole number from 0 or a generator; got {random_state!r}.")
    return np.random.default_rng(random_state)
