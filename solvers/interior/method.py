"""Mehrotra's predictor-corrector method, with the scaling of Nesterov and Todd and Gondzio's centrality correctors.

It minimises ½ xᵀQx + cᵀx + Σ_k f_k(G_k x + h_k), where each f_k is given by a cone. The start need not be feasible.

    factor Q + Σ G_kᵀ W_k G_k, for the scaling W_k of each cone
    predictor:  Newton's step towards μ = 0
    σ = (the gap after the predictor / the gap)³
    corrector:  Newton's step towards σμ, with the predictor's second-order term
    go most of the way to the boundary of the cones
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.solvers.interior.blocks import MatrixInequalities, Start
from mtml_convex.solvers.interior.cones import Box, Cone
from mtml_convex.solvers.interior.conic import ConicForm
from mtml_convex.solvers.interior.losses import ReducedLoss
from mtml_convex.solvers.interior.maps import MetricMap
from mtml_convex.solvers.interior.newton import NewtonSystem

_CENTRING_POWER = 3
_TO_BOUNDARY = 0.97
_CORRECTORS = 2
_LONG_STEP = 0.6  # a shorter one is corrected
#: A corrector aims at a step of _HOPED_GROWTH times the present length, plus _HOPED_GAIN.
_HOPED_GROWTH = 1.5
_HOPED_GAIN = 0.1
_STALLED_STEP = 1e-4  # so short a one shows that rounding has spoilt the direction
_MOST_CENTRING = 0.2  # the largest σ; with correctors the steps can aim lower


class _Direction(NamedTuple):
    """The changes of x, of each cone's argument and of each cone's pair."""

    x: Floats
    arguments: list[Floats]
    pairs: list[Floats]


class InteriorPoint:
    """The iterate. The cones of the working sets come first, and then those of the blocks.

    An eigenvalue's μ is `barrier_weight` times a comparison's. Otherwise very many comparisons would outweigh a few
    eigenvalues, and the steps would be short.

    Attributes:
        arguments: Those of the cones, at x.
        boxes: The cones of the working sets.
    """

    def __init__(
        self,
        form: ConicForm,
        metric: MetricMap,
        system: NewtonSystem,
        losses: Sequence[ReducedLoss],
        start: Start,
        barrier_weight: float,
    ) -> None:
        self._form = form
        self._metric = metric
        self._system = system
        self._losses = losses
        self.x = start.x.copy()
        self._linear_in_metrics = sum((one.linear for one in losses), np.zeros(len(metric.offsets)))
        self.arguments = self._arguments()
        residuals = self.arguments[: len(losses)]
        self.boxes: list[Box] = [one.cone(part, start.mu) for one, part in zip(losses, residuals, strict=True)]
        weights = [barrier_weight if isinstance(block, MatrixInequalities) else 1.0 for block in form.blocks]
        self._block_cones = [
            block.cone(start._replace(mu=weight * start.mu)) for block, weight in zip(form.blocks, weights, strict=True)
        ]
        self._cones: list[Cone] = [*self.boxes, *self._block_cones]
        self._weights = [1.0] * len(self.boxes) + weights
        self._degree = sum(weight * cone.degree for weight, cone in zip(self._weights, self._cones, strict=True))
        #: If each task has a separate step length, the task of each cone's members, or −1 for a shared one.
        self._owners: list[Ints] | None = None
        if system.separates_tasks:
            of_blocks = [block.owners(form.layout.owners) for block in form.blocks]
            self._owners = [one.tasks for one in losses] + of_blocks
        self._assemblers = [block.assembler(system) for block in form.blocks]
        self._quadratic_positions = system.positions(form.hessian.rows, form.hessian.columns)

    @property
    def gap(self) -> float:
        """The duality gap, once the equations hold."""
        return sum(float(np.vdot(*cone.pair)) for cone in self._cones)

    def duals(self, drops_inactive: bool) -> Floats:
        """The blocks' multipliers, as `ConicForm` lays them out, perhaps with zeros for inactive scalar constraints."""
        duals = np.zeros(self._form.dual_count)
        for block, cone in zip(self._form.blocks, self._block_cones, strict=True):
            duals[block.places] = block.duals(cone)
            if drops_inactive and isinstance(cone, Box):
                duals[block.places[~cone.is_active & (block.places >= len(self.x))]] = 0.0
        return duals

    def point_in_cones(self, purify: bool) -> Floats:
        """x moved into the variables' cones. To `purify` is to set to zero what only the barrier keeps from it."""
        x = self.x.copy()
        for block, cone in zip(self._form.blocks, self._block_cones, strict=True):
            block.make_feasible(x, cone, self._form.curvatures, purify)
        return x

    def step(self) -> None:
        """Raises LinAlgError once rounding allows no more."""
        cones = self._cones
        self._factor()
        gradient = self._form.hessian.apply(self.x) + self._form.linear
        predictor = self._direction(gradient, [None] * len(cones))
        length = self._lengths(predictor, 1.0)[-1]
        gap = self.gap
        # The products are linear in the length but for this term, since the predictor aims them at zero.
        remaining = 1 - length + length**2 * sum(float(np.vdot(*pair)) for pair in predictor.pairs) / gap
        mu = min(max(remaining, 0.0) ** _CENTRING_POWER, _MOST_CENTRING) * gap / self._degree
        mus = [weight * mu for weight in self._weights]
        targets = [cone.target(mu, pair) for cone, mu, pair in zip(cones, mus, predictor.pairs, strict=True)]
        direction = self._direction(gradient, targets)
        lengths = self._lengths(direction, _TO_BOUNDARY)
        for _ in range(_CORRECTORS):
            if lengths[-1] > _LONG_STEP:
                break
            hoped = min(_HOPED_GROWTH * lengths[-1] + _HOPED_GAIN, 1.0)
            parts = zip(cones, targets, direction.pairs, mus, strict=True)
            targets = [target + cone.correction(hoped * pair, mu) for cone, target, pair, mu in parts]
            corrected = self._direction(gradient, targets)
            longer = self._lengths(corrected, _TO_BOUNDARY)
            if not longer.mean() > lengths.mean():
                break
            direction = corrected
            lengths = longer
        if not (lengths[-1] > _STALLED_STEP and np.isfinite(direction.x).all()):
            raise np.linalg.LinAlgError
        self._move(direction, lengths)

    def _arguments(self) -> list[Floats]:
        metrics = self._metric.apply(self.x) + self._metric.offsets
        residuals = [one.apply(metrics) + one.offsets for one in self._losses]
        return residuals + [block.argument(self.x) for block in self._form.blocks]

    def _factor(self) -> None:
        for cone, argument in zip(self._cones, self.arguments, strict=True):
            cone.linearise(argument)
        self._system.entries[:] = 0.0
        self._system.entries[self._quadratic_positions] = self._form.hessian.values
        for assemble, cone in zip(self._assemblers, self._block_cones, strict=True):
            assemble(cone)
        by_loss = map(ReducedLoss.hessians, self._losses, self.boxes)
        hessians = [sum(others, first) for first, *others in zip(*by_loss, strict=True)]
        self._system.factor(hessians, self._form.atoms.program.context.checkpoint)

    def _direction(self, gradient: Floats, targets: Sequence[Floats | None]) -> _Direction:
        blocks = self._form.blocks
        count = len(self.boxes)
        offsets = [cone.offset(target) for cone, target in zip(self._cones, targets, strict=True)]
        in_metrics = sum(map(ReducedLoss.adjoint, self._losses, offsets), self._linear_in_metrics)
        right = gradient + self._metric.adjoint(in_metrics)
        for block, offset in zip(blocks, offsets[count:], strict=True):
            right += block.matrix.adjoint(offset)
        change = self._system.solve(-right)
        metrics = self._metric.apply(change)
        arguments = [one.apply(metrics) for one in self._losses] + [block.matrix.apply(change) for block in blocks]
        pairs = [cone.step(u, target) for cone, u, target in zip(self._cones, arguments, targets, strict=True)]
        return _Direction(change, arguments, pairs)

    def _lengths(self, direction: _Direction, share: float) -> Floats:
        """The whole step, or this share of the way to the first boundary: for each task, and last for what is shared.

        With one length for all, the nearest boundary of any task would hold back the rest. So the shared variables go
        as far as the median task, and the next step makes up for what that leaves unmet.
        """
        by_cone = [cone.steepest(pair) for cone, pair in zip(self._cones, direction.pairs, strict=True)]
        if self._owners is None:
            return np.array([share / max(-min(part.min(initial=0.0) for part in by_cone), share)])
        steepest = np.full(len(self._metric.places) + 1, -share)
        for owners, part in zip(self._owners, by_cone, strict=True):
            np.minimum.at(steepest, owners, part)
        lengths = share / -steepest
        return np.minimum(lengths, min(np.median(lengths[:-1]), lengths[-1]))

    def _move(self, direction: _Direction, lengths: Floats) -> None:
        if self._owners is None:
            for cone, pair in zip(self._cones, direction.pairs, strict=True):
                cone.move(lengths[0] * pair)
            self.x += lengths[0] * direction.x
            changes = zip(self.arguments, direction.arguments, strict=True)
            self.arguments = [argument + lengths[0] * change for argument, change in changes]
        else:
            for cone, pair, owners in zip(self._cones, direction.pairs, self._owners, strict=True):
                cone.move(cone.shortened(pair, lengths[owners]))
            self.x += lengths[self._form.layout.owners] * direction.x
            self.arguments = self._arguments()
