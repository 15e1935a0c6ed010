"""A loss of every task's metric, as a piece."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial

import numpy as np

from mtml_convex.formulations.metrics.base import Variable
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.metrics.in_spans import InSpans
from mtml_convex.formulations.metrics.variables import BasisMetric
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.formulations.numerics.linalg import symmetrise
from mtml_convex.formulations.term import Term
from mtml_convex.formulations.terms.comparison_loss import ComparisonLoss, HingeMultipliers
from mtml_convex.formulations.terms.mcml import MCMLLoss
from mtml_convex.formulations.terms.offers import Minorant
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.first_order.blocks import BlockMatrix
from mtml_convex.solvers.first_order.hinge_loss import HingeSum, suits_kernels
from mtml_convex.solvers.first_order.kernels import packed_products
from mtml_convex.solvers.first_order.listed_loss import ListedSum
from mtml_convex.solvers.first_order.piece import FactorJobs, Product, Stiffness, TermPiece, pulled_roots
from mtml_convex.solvers.first_order.softmax_loss import SoftmaxSum
from mtml_convex.solvers.first_order.space import Space
from mtml_convex.solvers.first_order.task_loss import TaskLoss
from mtml_convex.solvers.first_order.workers import Workers


class LossPiece(TermPiece):
    """Runs the tasks' losses, and carries their slopes from the metrics back to the variables."""

    def __init__(self, space: Space, term: Term, parts: Sequence[TaskLoss], workers: Workers) -> None:
        super().__init__(space, term)
        self.parts, self._workers = parts, workers
        assert isinstance(space.problem.metric, Affine)
        self._metric = space.problem.metric
        self._summands = space.moving(self._metric)

    def measure(self, x: Floats) -> Floats:
        metrics = self._metrics(x)
        values = self._workers.map(lambda t: self.parts[t].evaluate(metrics[t]), range(len(metrics)))
        self._slopes = np.array([part.slope for part in self.parts])
        self.movements, self.shortfalls = np.array([(part.movement, part.shortfall) for part in self.parts]).T
        self.sloped, self._values = [(self._metric, self._slopes)], np.array(values)
        return self._values

    def add_gradient(self, factors: Floats, out: Floats) -> None:
        self.space.add(out, self._metric.pull_back(self.times(factors, self._slopes)))

    def exact_value(self, x: Floats) -> float:
        metrics = self._metrics(x)
        return sum(self._workers.map(lambda t: self.parts[t].exact_value(metrics[t]), range(len(metrics))))

    def minorants(self) -> dict[str, Minorant]:
        return {self.name: Minorant.of_tasks(self._metric, [p.line for p in self.parts], self.prices, self.space.tasks)}

    def product(self, dtype: type) -> Product:
        products = self._workers.map(lambda part: part.product(dtype), self.parts)
        images: Floats = np.empty(self._slopes.shape, dtype)

        def apply(direction: Floats, out: Floats) -> None:
            change: Floats = self.space.change(self._metric, direction).astype(dtype, copy=False)
            change = change if change.ndim else np.zeros(images.shape[1:], dtype)

            def one(t: int) -> None:
                images[t] = products[t](change[t] if change.ndim == 3 else change)

            self._workers.map(one, range(len(images)))
            self.space.add(out, self._metric.pull_back(self.times(self.prices, images)))

        return apply

    def add_stiffness(self, stiffness: Stiffness) -> None:
        roots = self.times(
            np.sqrt(self.prices), np.array(self._workers.map(lambda part: part.root_curvature(), self.parts))
        )
        sizes = np.trace(roots, axis1=1, axis2=2)
        pooled = roots * (sizes / (np.linalg.norm(sizes) or 1.0))[:, None, None]
        for summand in self._summands:
            ((name, pulled),) = pulled_roots(summand, roots if summand.variables[0].per_task else pooled).items()
            stiffness.roots[name] += pulled

    def cost(self) -> tuple[float, float]:
        return sum(part.product_cost() + 7e5 for part in self.parts), 0.0

    def _metrics(self, x: Floats) -> Floats:
        return symmetrise(self.space.point(x).metrics)


class SoftmaxPiece(LossPiece):
    parts: Sequence[SoftmaxSum]

    def __init__(self, term: MCMLLoss, space: Space, workers: Workers) -> None:
        tasks = space.tasks
        parts = [
            SoftmaxSum(tasks.centred(t), float(weight), term.neighbourhoods(tasks, t))
            for t, weight in enumerate(term.weights(tasks))
        ]
        super().__init__(space, term, parts, workers)

    def multipliers(self) -> dict[str, object]:
        return {self.name: np.array([part.metric for part in self.parts])}


class HingePiece(LossPiece):
    parts: Sequence[HingeSum]
    has_blocks, moves_threshold = True, False

    def __init__(self, term: ComparisonLoss, space: Space, workers: Workers) -> None:
        self._term, tasks = term, space.tasks
        self._neutral = space.problem.point(space.problem.start())
        parts = []
        for t, weight in enumerate(term.weights(tasks)):
            hinges = term.hinges(tasks, t) if self.moves_threshold else term.hinges_at(self._neutral, t)
            kind = HingeSum if suits_kernels(hinges) and not self.moves_threshold else ListedSum
            pulled = float(term.pull_weights(tasks, t, term.pulled(tasks, t)).sum())
            parts.append(kind(tasks.centred(t), float(weight), hinges, term.pull_matrix(tasks, t), pulled))
        super().__init__(space, term, parts, workers)
        self.keeps_lists = any(part.working.keeps_list for part in parts)

    def factor_jobs(self, factors: Values) -> FactorJobs | None:
        summands = self._factored_summands
        ends = list(itertools.accumulate((factors[s.name].shape[2] for s in summands), initial=0))
        if not summands or ends[-1] > 0.8 * self.space.tasks.n_features + 20:
            return None

        joined = np.empty((len(self.parts), self.space.tasks.n_features, ends[-1]))
        halves = [(s.name, joined[:, :, ends[k] : ends[k + 1]]) for k, s in enumerate(summands)]
        for name, half in halves:
            half[:] = factors[name]
        return FactorJobs([partial(part.evaluate_factor, joined[t]) for t, part in enumerate(self.parts)], halves)

    @cached_property
    def _factored_summands(self) -> list[Variable]:
        """The metric's summands, if their factors side by side are a factor of what the hinges measure."""
        multiples = self._metric.coefficients(()) or {}
        free = [v for v, multiple in multiples.items() if multiple == 1 and v.name in self.space.variables]
        plain = len(free) == len(self._metric.summands) and all(part.takes_factors for part in self.parts)
        return free if plain else []

    def set_penalty(self, penalty: float, stiffness: Callable[[], Stiffness]) -> None:
        for part in self.parts:
            part.set_penalty(penalty)

    @property
    def has_drifted(self) -> bool:
        return any(part.has_drifted for part in self.parts)

    def expire(self, insist: bool = False) -> None:
        for part in self.parts:
            part.working.expire(insist)

    def refresh(self, x: Floats, gradient: Floats) -> float | None:
        if not self.keeps_lists:
            return None
        self.expire()
        self.add_gradient(-self.prices, gradient)
        return -float(self.prices @ self._values) + self.evaluate(x, gradient)

    def update_multipliers(self) -> None:
        for part in self.parts:
            part.update_multipliers()

    def shift_multipliers(self) -> None:
        for part in self.parts:
            part.working.shift(part.alpha)

    def multipliers(self) -> dict[str, object]:
        # Where some hinges are folded, a zero has to be listed too, or the reference could overrule it.
        folded = any(part.working.folded for part in self.parts)
        listed = [(part.alpha > 0) | folded for part in self.parts]
        together = list(zip(self.space.tasks, self.parts, listed, strict=True))
        found = HingeMultipliers(
            np.repeat(np.arange(len(listed), dtype=np.int32), [mask.sum() for mask in listed]),
            np.concatenate([task.rows.astype(np.int32)[part.working.triples[mask]] for task, part, mask in together]),
            np.concatenate(
                [price * part.loads[mask] for price, (_, part, mask) in zip(self.prices, together, strict=True)]
            ),
            np.array([part.reference for part in self.parts]) if folded else None,
        )
        return {self.name: found}

    def start_from(self, multipliers: Multipliers) -> None:
        given = multipliers.get(self.name)
        if not isinstance(given, HingeMultipliers) or not len(given.task):
            return
        if given.task.max() >= len(self.parts) or given.rows.max() >= len(self.space.tasks.X):
            return
        listed_only = HingeMultipliers(given.task, given.rows, given.values)
        for part, chunks in zip(self.parts, self._term.valid_multipliers(self._neutral, listed_only), strict=True):
            hinges, alpha = next(chunks)
            part.working.remember(hinges.triples[alpha > 0], alpha[alpha > 0])

    def add_blocks(self, matrix: BlockMatrix) -> None:
        kinds = {self._kind(summand): summand for summand in self._summands}
        for t, part in enumerate(self.parts):
            left, right, weights = part.factors()
            factors = left, right, self.prices[t] * weights
            features = {kind: self._features(summand, t, *factors) for kind, summand in kinds.items()}
            blocks = {(a, b): features[a].T @ features[b] for a in kinds for b in kinds}
            placed = [
                ((s.variables[0].name, t if s.variables[0].per_task else 0), self._kind(s)) for s in self._summands
            ]
            for (row, a), (column, b) in itertools.product(placed, placed):
                matrix.add(row, column, blocks[a, b])

    def cost(self) -> tuple[float, float]:
        name = self._summands[0].variables[0].name
        entries = self.space.entries.get(name)
        width = len(entries[0]) if entries else self.space.variables[name].item_shape(self.space.tasks)[0]
        mapping = 0.0 if entries else 4.0 * len(self.parts) * width * self.space.tasks.n_features**2
        blocks = sum(len(part.curved[0]) * width * (width + 60.0) + 2e6 for part in self.parts)
        return super().cost()[0] + mapping, blocks

    def _kind(self, summand: Affine) -> Hashable:
        """Summands of one kind have the same features."""
        variable = summand.variables[0]
        return len(variable.blocks(self.space.tasks)) if summand == variable else summand

    def _features(self, summand: Affine, t: int, left: Floats, right: Floats, weights: Floats) -> Floats:
        if isinstance(summand, InSpans):
            left, right, summand = left @ summand.bases[t].T, right @ summand.bases[t].T, summand.whole
        factor, core = summand.unscaled
        left = factor * left
        if isinstance(core, BasisMetric):
            return np.sqrt(weights)[:, None] * (left @ core.basis.T) * (right @ core.basis.T)
        return packed_products(left, right, weights, *self.space.entries[summand.variables[0].name])


class ThresholdPiece(HingePiece):
    """Pair hinges whose threshold is a variable too."""

    parts: Sequence[ListedSum]
    has_blocks, moves_threshold = False, True

    def measure(self, x: Floats) -> Floats:
        self._set_thresholds(x)
        values = super().measure(x)
        self.sloped.append((self.space.variables[self._threshold], self._in_threshold))
        return values

    def add_gradient(self, factors: Floats, out: Floats) -> None:
        TermPiece.add_gradient(self, factors, out)

    def exact_value(self, x: Floats) -> float:
        self._set_thresholds(x)
        return super().exact_value(x)

    def minorants(self) -> dict[str, Minorant]:
        in_threshold = Minorant(0.0, {self._threshold: self.prices * self._in_threshold})
        return {self.name: super().minorants()[self.name] + in_threshold}

    def product(self, dtype: type) -> Product:
        def apply(direction: Floats, out: Floats) -> None:
            changes = self.space.change(self._metric, direction) + np.zeros_like(self._slopes)
            together = zip(self.parts, changes, direction[self._span], strict=True)
            images, in_threshold = zip(*(part.hessian_product(*along) for part, *along in together), strict=True)
            self.space.add(out, self._metric.pull_back(self.times(self.prices, np.array(images))))
            out[self._span] += self.prices * in_threshold

        return apply

    def add_stiffness(self, stiffness: Stiffness) -> None:
        super().add_stiffness(stiffness)
        stiffness.add_level(self._threshold, self.prices * np.array([part.threshold_curvature for part in self.parts]))

    def cost(self) -> tuple[float, float]:
        return LossPiece.cost(self)

    def _set_thresholds(self, x: Floats) -> None:
        for part, threshold in zip(self.parts, x[self._span], strict=True):
            part.threshold = threshold

    @property
    def _in_threshold(self) -> Floats:
        return np.array([-part.loads @ part.listed.signs for part in self.parts])

    @property
    def _threshold(self) -> str:
        return self._term.variables[0].name

    @property
    def _span(self) -> slice:
        return self.space.spans[self._threshold]


def comparison_piece(term: ComparisonLoss, space: Space, workers: Workers) -> HingePiece:
    moves = term.threshold_variable in space.variables.values()
    return (ThresholdPiece if moves else HingePiece)(term, space, workers)
