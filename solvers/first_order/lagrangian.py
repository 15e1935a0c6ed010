"""The augmented Lagrangian of a program, as a sum of blocks.

For a nonsmooth atom f(Ax + b) with multiplier y, minimising over the splitting variable leaves a Moreau envelope:

    min_z  f(z) + ⟨y, Ax + b − z⟩ + σ/2 · ‖Ax + b − z‖².

It is smooth in x, and its gradient in Ax + b is the updated multiplier y⁺. A smooth atom enters as it is, a constraint
by the Powell–Hestenes–Rockafellar penalty, and a variable's cone by the envelope of its indicator function.

The *movement* ‖y⁺ − y‖²/2σ is the length of the next dual step, in the units of the objective.
"""

import operator
from collections.abc import Sequence
from functools import partial, singledispatch

import numpy as np

from mtml_convex.formulations.atoms.atom import Atom
from mtml_convex.formulations.atoms.comparisons import ComparisonSum
from mtml_convex.formulations.atoms.indicators import terms_of
from mtml_convex.formulations.atoms.linear import Entries
from mtml_convex.formulations.atoms.minorant import Minorant
from mtml_convex.formulations.atoms.on_tasks import OnTasks
from mtml_convex.formulations.atoms.softmax import Softmax
from mtml_convex.formulations.atoms.vector_atom import VectorLoss
from mtml_convex.formulations.atoms.von_neumann import VonNeumann
from mtml_convex.formulations.maps.local import LocalMetric
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.program import Program
from mtml_convex.formulations.term import ScalarConstraint
from mtml_convex.solvers.core.domains import confinement
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.core.quadratic_form import QuadraticForm
from mtml_convex.solvers.first_order.active_faces import onto_active_faces
from mtml_convex.solvers.first_order.blocks.block import AtomBlock, Block, HessianModel
from mtml_convex.solvers.first_order.blocks.constraints import ConstraintBlock
from mtml_convex.solvers.first_order.blocks.divergence import DivergenceBlock
from mtml_convex.solvers.first_order.blocks.losses import LossBlock, SoftmaxBlock, comparison_block
from mtml_convex.solvers.first_order.blocks.matrix_inequality import MatrixInequalityBlock
from mtml_convex.solvers.first_order.blocks.regularisers import EnvelopeBlock, QuadraticBlock, SmoothBlock
from mtml_convex.solvers.first_order.blocks.vectors import VectorLossBlock, linear_block
from mtml_convex.solvers.first_order.cones import ConePenalty, MatrixCone, cone_penalty
from mtml_convex.solvers.first_order.space import Space, is_scalar
from mtml_convex.solvers.first_order.workers import Workers


def obstacles(problem: Program) -> list[str]:
    """In words, whatever keeps this convex problem from the first-order solver."""
    reasons = [
        f"the variable {name!r} is a {type(variable).__name__}, for which it has no penalty"
        for name, variable in problem.primary.items()
        if not variable.fills_cone
    ]
    if not isinstance(problem.metric, Affine | LocalMetric):
        reasons.append("the metric is not a sum of matrix variables, constants and basis metrics")
    fixed = problem.fixed_point
    terms = _moving_terms(problem)
    reasons += filter(None, (confinement(problem, term) for term in terms.values()))
    return reasons + [
        f"the term {name!r} has neither a gradient nor a prox in one variable"
        for name, term in terms.items()
        if _block.dispatch(type(term)) is _block.dispatch(Atom)
        if not (
            term.is_differentiable
            or term.proximal_map(fixed)
            or (name in problem.terms and term.quadratic_parts(fixed))
        )
    ]


def _moving_terms(problem: Program) -> dict[str, Atom]:
    """Those of the objective and of the constraints."""
    return (problem.with_parts(problem.all_terms, {}) if problem.constraints else problem).varying_terms


@singledispatch
def _block(term: Atom, space: Space, workers: Workers) -> AtomBlock:
    """From what the term offers. The families below have kernels of their own."""
    proximal = term.proximal_map(space.problem.fixed_point)
    return SmoothBlock(space, term) if proximal is None else EnvelopeBlock(space, term, proximal)


@_block.register
def _block_on_tasks(term: OnTasks, space: Space, workers: Workers) -> AtomBlock:
    block = _block(term.loss, space.within(term.scope), workers)
    # Its tasks are not those of the arrow matrix.
    block.has_dense_hessian = False
    block.couples_tasks = True
    return block


_block.register(ComparisonSum, comparison_block)
_block.register(Entries, linear_block)
_block.register(VectorLoss, VectorLossBlock)
_block.register(Softmax, SoftmaxBlock)
_block.register(VonNeumann, DivergenceBlock)


class Lagrangian:
    """The sum of the blocks and the cones' penalties. `x`, `value` and `gradient` are those last evaluated."""

    def __init__(self, problem: Program, forms: Sequence[QuadraticForm], workers: Workers) -> None:
        terms = problem.varying_terms
        moving = _moving_terms(problem)
        self.space = space = Space(problem)
        self.workers = workers
        squared = {name for form in forms for name in form.terms}
        blocks: list[Block] = [_block(term, space, workers) for name, term in terms.items() if name not in squared]
        blocks += [QuadraticBlock(space, form) for form in forms if form.terms]
        held = [p.proximal.operand for p in blocks if isinstance(p, EnvelopeBlock) and p.proximal.keeps_feasible]
        for constraint in problem.open_constraints.values():
            atoms = [term for term in terms_of(constraint) if term.name in moving]
            if isinstance(constraint, ScalarConstraint):
                inner = [_block(atom, space, workers) for atom in atoms]
                blocks.append(ConstraintBlock(space, constraint, inner, lambda: self.size))
            else:
                blocks += [MatrixInequalityBlock(space, atom, workers) for atom in atoms]
        #: That of the objective, against which the constraints' penalties are set.
        self.size = 1.0
        self.blocks = sorted(blocks, key=lambda block: block.uses_hessian_model)
        self.losses = [block for block in blocks if isinstance(block, LossBlock)]
        self.cones = [cone_penalty(space, v, workers, is_held=v in held) for v in space.variables.values()]
        neutral = problem.point(problem.start())
        #: The sum of the terms that no free variable moves.
        self._constant = sum(term.weighted_value(neutral) for name, term in problem.terms.items() if name not in terms)
        self._others: tuple[Values | None, float, Values] = None, 0.0, {}
        self.evaluations = 0
        self.is_smooth = all(block.is_smooth for block in blocks)
        matrices = [cone for cone in self.cones if not is_scalar(cone.variable, space.tasks)]
        are_full = bool(matrices) and all(type(cone) is MatrixCone for cone in matrices)
        self.allows_factors = are_full and all(block.allows_factors for block in blocks)

    def evaluate(self, x: Floats) -> float:
        return self._add_cones() if np.isfinite(self.evaluate_blocks(x)) else np.inf

    def evaluate_blocks(self, x: Floats) -> float:
        """As `evaluate`, but without the cones' penalties."""
        self.x = x
        self.gradient = np.zeros_like(x)
        self.value = self._constant
        self.evaluations += 1
        for block in reversed(self.blocks):  # the cheap ones, which alone can be infinite, come first
            self.value += block.evaluate(x, self.gradient)
            if not np.isfinite(self.value):
                self.value = np.inf
                break
        return self.value

    def evaluate_factors(self, factors: Values) -> tuple[float, Values]:
        """The blocks' value at Y Yᵀ, and half its gradient in each stack Y. Follow it with `evaluate_blocks`."""
        offered = [block.factor_jobs(factors) for block in self.blocks]
        direct = [work for work in offered if work is not None]
        space = self.space
        rest = [block for block, work in zip(self.blocks, offered, strict=True) if work is None]

        def others() -> float:
            # A search or a shift comes back to the same factors, and changes no smooth block.
            if self._others[0] is not factors or not all(block.is_smooth for block in rest):
                x = space.squares(factors)
                gradient = np.zeros(space.size)
                value = sum([block.evaluate(x, gradient) for block in rest])
                gradients = space.half_gradients(gradient, factors)
                self._others = factors, value, gradients
            return self._others[1]

        values = self.workers.map(
            operator.call, [others] * bool(rest) + [j for work in direct[::-1] for j in work.jobs]
        )
        halves = dict(self._others[2]) if rest else {}
        for name, half in (pair for work in direct for pair in work.halves):
            half = half if space.variables[name].is_stacked else np.add.reduce(half, 0, keepdims=True)
            halves[name] = halves[name] + half if name in halves else half
        if not rest:
            for name in factors.keys() - halves.keys():
                halves[name] = np.zeros_like(factors[name])
        return self._constant + sum(values), halves

    def centre_cones(self, rho: float) -> None:
        """After `evaluate_blocks`, have the cones hold a projected gradient step of length 1/rho and its multiplier."""
        hessian_model = self._hessian_model()

        def centre(cone: ConePenalty) -> None:
            cone.old = self.space.items(self.gradient, cone.variable) * cone.present
            cone.rescale(hessian_model.roots[cone.variable.name], rho)
            cone.evaluate(self.space.items(self.x, cone.variable))
            cone.movement = 0.0

        self.workers.map(centre, sorted(self.cones, key=lambda cone: not cone.variable.per_task))

    def expire(self, insist: bool = False) -> None:
        """Have the next evaluation renew the working sets, and with `insist` not refuse a point that crowds them."""
        for block in self.blocks:
            block.expire(insist)

    def refresh(self) -> float | None:
        """Renew the working sets at `x`, if there are any, and give what the value had missed."""
        changes = [change for block in self.blocks if (change := block.refresh(self.x, self.gradient)) is not None]
        self.value += sum(changes)
        self.evaluations += len(changes)
        return sum(changes) if changes else None

    def exact_value(self, x: Floats) -> float:
        """The objective at a feasible point, over all pairs and triplets."""
        return self._constant + sum(block.exact_value(x) for block in self.blocks)

    def estimated_value(self, x: Floats) -> float:
        """The objective at a feasible point, for which the losses may take a sample of their anchors."""
        return self._constant + sum(block.estimated_value(x) for block in self.blocks)

    @property
    def movement(self) -> float:
        return sum(block.movement for block in self.blocks) + sum(cone.movement for cone in self.cones)

    @property
    def plain_value(self) -> float:
        """The Lagrangian without penalties, at `x` and the current multipliers."""
        return self.value + self.movement + sum(block.shortfall for block in self.blocks)

    def begin(self, x: Floats, multipliers: Multipliers | None, penalty: float) -> None:
        """Take any given multipliers, and set the blocks' penalties from the curvature at `x`."""
        if multipliers is not None:
            for block in self.blocks:
                block.start_from(multipliers)
            for cone in self.cones:
                given = multipliers.get(cone.variable.name)
                if isinstance(given, np.ndarray) and given.size == cone.old.size and np.isfinite(given).all():
                    cone.old = given.reshape(cone.old.shape) * cone.present
        self.x = x
        self.gradient = np.zeros_like(x)
        self.value = self._constant
        for place, block in enumerate(self.blocks):
            block.suit_scale(x)
            block.set_penalty(penalty, partial(self._hessian_model, place))
            self.value += block.evaluate(x, self.gradient)
        self._flat_curvature = float(np.linalg.norm(self.gradient) / (np.linalg.norm(x) or 1.0)) or 1.0

    def penalise_cones(self, rho: float) -> None:
        """After `begin`, set the cones' penalties, and evaluate the whole."""
        self._rescale(self._hessian_model(), rho)
        self._add_cones()

    def advance(self, penalty: float, rho: float) -> None:
        """Update the multipliers, and move on to these penalties."""
        for cone in self.cones:
            cone.old = cone.multiplier
        self._rescale(self._hessian_model(), rho)
        self.advance_blocks(penalty)
        self.evaluate(self.x)

    def advance_blocks(self, penalty: float) -> None:
        """As `advance` for the blocks alone, which are left to be evaluated.

        The new penalties go by the last model of the Hessian, so over factors it must follow `centre_cones`.
        """
        total = self.movement
        for block, before in zip(self.blocks, self._earlier_models, strict=True):
            block.balance(total)
            block.update_multipliers()
            block.set_penalty(penalty, before.copy)

    def shift_multipliers(self) -> None:
        """Update the blocks' multipliers within an outer iteration, after `evaluate_factors`."""
        for block in self.blocks:
            block.shift_multipliers()

    def feasible_point(self) -> Floats:
        x = self.space.flatten({cone.variable.name: cone.feasible() for cone in self.cones})
        for block in self.blocks:
            block.settle(x)
        return x

    def on_active_faces(self, x: Floats) -> Floats:
        """A point near `x` at which the matrix inequalities are complementary to their multipliers, where possible."""
        proximals = [block.proximal for block in self.blocks if isinstance(block, EnvelopeBlock)]
        pinned = {variable for one in proximals if one.needs_zeros for variable in one.operand.variables}
        inequalities = [block for block in self.blocks if isinstance(block, MatrixInequalityBlock)]
        return onto_active_faces(x, inequalities, pinned)

    def multipliers(self) -> dict[str, object]:
        shapes = self.space.views(self.x)
        of_cones: dict[str, object] = {
            c.variable.name: c.multiplier.reshape(shapes[c.variable.name].shape) for c in self.cones
        }
        return of_cones | {name: value for block in self.blocks for name, value in block.multipliers().items()}

    def minorants(self) -> dict[str, Minorant]:
        return {name: minorant for block in self.blocks for name, minorant in block.minorants().items()}

    def _hessian_model(self, count: int | None = None) -> HessianModel:
        """That of the first `count` blocks. What came before each is kept for its next penalty."""
        hessian_model = HessianModel(self.space)
        self._earlier_models = []
        for block in self.blocks[:count]:
            self._earlier_models.append(hessian_model.copy())
            block.add_to_model(hessian_model)
        if count is None:
            # Under a linear objective a cone's penalty has no curvature to follow. This one gives steps of x's size.
            for name in self.space.orders:
                hessian_model.add_level(name, self._flat_curvature * ~hessian_model.roots[name].any(axis=(1, 2)))
        return hessian_model

    def _add_cones(self) -> float:
        for cone in self.cones:
            self.value += cone.evaluate(self.space.items(self.x, cone.variable))
            self.space.items(self.gradient, cone.variable)[:] -= cone.multiplier
        return self.value

    def _rescale(self, hessian_model: HessianModel, rho: float) -> None:
        for cone in self.cones:
            cone.rescale(hessian_model.roots[cone.variable.name], rho)
