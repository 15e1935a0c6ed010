"""The cones' frames at one point, as maps of whole vectors."""

from functools import cached_property

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.solvers.first_order.cones import VectorCone
from mtml_convex.solvers.first_order.lagrangian import Lagrangian


class Frame:
    """Directions `leave` the frame and gradients `enter` it; with `inverse` it is the other way round."""

    def __init__(self, lagrangian: Lagrangian, dtype: type, inverse: bool = False) -> None:
        self._lagrangian, self.dtype = lagrangian, dtype
        self._maps = [(cone.variable, cone.frame(dtype, inverse)) for cone in lagrangian.cones]

    def leave(self, vector: Floats) -> Floats:
        return self._apply(0, vector)

    def enter(self, vector: Floats) -> Floats:
        return self._apply(1, vector)

    @cached_property
    def gradient(self) -> tuple[Floats, float]:
        """The gradient in the frame as a unit vector, which single precision can hold, and its length."""
        size = float(np.linalg.norm(self._lagrangian.gradient)) or 1.0
        entered = self.enter((self._lagrangian.gradient / size).astype(self.dtype, copy=False))
        length = float(np.linalg.norm(entered))
        return entered / (length or 1.0), size * length

    @cached_property
    def diagonals(self) -> tuple[Floats, Floats]:
        """The cones' Hessian, and an estimate of the diagonal of the whole, which is ∞ at absent entries."""
        lagrangian, space = self._lagrangian, self._lagrangian.space
        cones: Floats = np.empty(space.size, self.dtype)
        whole, known = np.empty_like(cones), np.zeros(space.size)
        if any(isinstance(cone, VectorCone) for cone in lagrangian.cones):
            for piece in lagrangian.pieces:
                piece.add_diagonal(known)
        for cone in lagrangian.cones:
            space.items(cones, cone.variable)[:] = curvature = cone.curvature
            rest = 1 + space.items(known, cone.variable) / cone.scales**2 if isinstance(cone, VectorCone) else 1.0
            space.items(whole, cone.variable)[:] = curvature + np.where(cone.present, rest, np.inf)
        return cones, whole

    def _apply(self, side: int, vector: Floats) -> Floats:
        items, workers = self._lagrangian.space.items, self._lagrangian.workers
        out: Floats = np.zeros(len(vector), self.dtype)
        jobs = [(maps[side], items(vector, variable), items(out, variable)) for variable, maps in self._maps]
        if workers.parallel:
            split = [(*job, t) for job in jobs for t in range(len(job[1]))]
            workers.map(lambda job: job[0](*job[1:]), split)
        else:
            for function, given, target in jobs:
                function(given, target, slice(None))
        return out
