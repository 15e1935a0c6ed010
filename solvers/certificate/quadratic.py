"""The closer of PSD variables: the curvature of the quadratic terms, or a test of the slope where there is none."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from mtml_convex.formulations.metrics.point import Point
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.linalg import EPSILON, compose, diagonal_scale, square_root
from mtml_convex.solvers.certificate.closers import Closer, cone_multiplier, psd_reach
from mtml_convex.solvers.core.gradients import Slopes
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.core.quadratic_form import QuadraticForm

_SWEEPS = 20


@dataclass(frozen=True, eq=False)
class _Group:
    """Matrices that the quadratic terms couple. If `drifts`, moving them all alike costs nothing."""

    slots: Ints
    inverse: Floats
    drifts: bool


class QuadraticCloser(Closer):
    """The least of ⟨slope, X⟩ + (X − X₀)ᵀK(X − X₀), X₀ being where the quadratic terms were linearised.

    For any S ⪰ 0 this is at least ⟨R, X₀⟩ − ¼ RᵀK⁻¹R with R = slope − S.
    """

    order = 2

    def __init__(self, form: QuadraticForm, variables: list[PSD]) -> None:
        super().__init__(form.problem, *variables)
        self._form = form
        self._owner = {slot: v for v in variables for slot in range(form.size)[form.slots[v.name]]}
        self._groups: list[_Group] = []
        self._curved: list[int] = []
        self._flat: list[int] = []
        count, group_of = connected_components(form.K != 0) if form.size else (0, np.empty(0))
        for slots in (np.flatnonzero(group_of == label) for label in range(count)):
            self._classify(slots)
        self.is_limited = bool(self._flat) or any(group.drifts for group in self._groups)

    def holds(self, variable: PSD) -> bool:
        """Whether the quadratic terms are strictly convex in this variable."""
        loose = {*self._flat, *(slot for group in self._groups if group.drifts for slot in group.slots)}
        return all(self._owner[slot] != variable for slot in loose)

    def minimum(self, slopes: Slopes, point: Point, multipliers: Multipliers) -> float:
        slope, at, K = self._form.stack(slopes), self._form.stack(point.values), self._form.K
        total = 0.0
        if self._curved:
            own, curvature = self._curved, np.diag(K)[self._curved, None, None]
            rest = self._masked(slope[own], own) - self._project(slope[own] - 2 * curvature * at[own], own)
            total += np.vdot(rest, at[own] - rest / (4 * curvature))
        if self._groups:
            zeros = {name: np.zeros_like(slopes[name]) for name in self._form.slots}
            given = {v.name: cone_multiplier(self.problem, v, multipliers) for v in self.variables}
            cones, sweeps = self._form.stack(zeros | given), 0 if set(given) <= set(multipliers) else _SWEEPS
            for group in self._groups:
                total += self._coupled(group, slope[group.slots], at[group.slots], cones[group.slots], sweeps)
        return float(total)

    def reach(self, safe: Slopes, wanted: Slopes, multipliers: Multipliers) -> Floats:
        start, end = self._form.stack(safe), self._form.stack(wanted)
        shares = np.ones(len(self.problem.tasks))
        flat = self._flat
        if flat:
            for slot, share in zip(flat, psd_reach(*(self._masked(s[flat], flat) for s in (start, end))), strict=True):
                variable = self._owner[slot]
                tasks = slot - self._form.slots[variable.name].start if variable.per_task else slice(None)
                shares[tasks] = np.minimum(shares[tasks], share)
        for group in self._groups:
            if group.drifts:
                shares = np.minimum(shares, psd_reach(*(s[group.slots].sum(axis=0)[None] for s in (start, end))))
        return shares

    def _classify(self, slots: Ints) -> None:
        K = self._form.K[np.ix_(slots, slots)]
        whole = all(slot in self._owner for slot in slots)
        if whole and len(slots) == 1 and K[0, 0] > 0:
            self._curved.append(int(slots[0]))
            return
        if whole and len(slots) > 1 and not any(self._owner[slot].by_view for slot in slots):
            scale = diagonal_scale(K)
            values, vectors = np.linalg.eigh(K / scale)
            rounding = 4 * len(slots) * EPSILON * values[-1]
            values = values - rounding  # understating the curvature keeps the bound true
            drifts = values[0] <= 0 < values[1] and np.abs(K.sum(axis=1) / np.diag(K)).max() <= 4 * rounding
            if values[0] > 0 or drifts:
                inverse = compose(1 / np.where(values > 0, values, np.inf), vectors) / scale
                self._groups.append(_Group(slots, inverse, bool(drifts)))
                return
        self._flat += [int(slot) for slot in slots if slot in self._owner]

    def _coupled(self, group: _Group, slope: Floats, at: Floats, cones: Floats, sweeps: int) -> float:
        slots = group.slots.tolist()
        if sweeps:
            cones = self._project(slope - 2 * np.diag(self._form.K)[slots, None, None] * at, slots)
        for _ in range(0 if group.drifts else sweeps):  # ascent in one multiplier at a time
            for place, slot in enumerate(slots):
                step = np.tensordot(group.inverse[place], slope - cones, 1) - 2 * at[place]
                cones[place] = self._project((cones[place] + step / group.inverse[place, place])[None], [slot])[0]
        if group.drifts:
            cones = _with_total(cones, slope.sum(axis=0))
        rest = (slope - cones).reshape(len(slots), -1)
        return float(np.vdot(rest, at.reshape(rest.shape) - group.inverse @ rest / 4))

    def _project(self, stack: Floats, slots: list[int]) -> Floats:
        projected = np.empty_like(stack)
        for variable in self.variables:
            own = np.array([self._owner[slot] is variable for slot in slots])
            projected[own] = variable.project(stack[own], self.problem.tasks)
        return projected

    def _masked(self, stack: Floats, slots: list[int]) -> Floats:
        """Without the entries that a block-diagonal variable does not have."""
        if not any(self._owner[slot].by_view for slot in slots):
            return stack
        view = np.repeat(np.arange(len(self.problem.tasks.views)), self.problem.tasks.views)
        by_view = np.array([self._owner[slot].by_view for slot in slots])
        return stack * ((view[:, None] == view) | ~by_view[:, None, None])


def _with_total(cones: Floats, total: Floats) -> Floats:
    """PSD matrices near `cones` that add up to the PSD `total`, by one congruence."""
    scale = diagonal_scale(cones.sum(axis=0) + np.abs(total))
    padded = cones / scale + 1e-10 * np.eye(len(total))
    values, vectors = np.linalg.eigh(padded.sum(axis=0))
    change = square_root(total / scale) @ compose(values**-0.5, vectors)
    return change @ padded @ change.T * scale
