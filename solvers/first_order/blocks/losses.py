"""A loss of every task's metric, as a block."""

import itertools
from collections.abc import Callable, Hashable
from functools import cached_property

import numpy as np

from mtml_convex.formulations.atoms.atom import Atom
from mtml_convex.formulations.atoms.comparisons import ComparisonSum, HingeMultipliers
from mtml_convex.formulations.atoms.minorant import Minorant
from mtml_convex.formulations.atoms.softmax import Softmax
from mtml_convex.formulations.data.distances import TaskMinorant
from mtml_convex.formulations.maps.in_spans import InSpans
from mtml_convex.formulations.metrics.base import Variable
from mtml_convex.formulations.metrics.expressions import Affine
from mtml_convex.formulations.metrics.variables import BasisMetric
from mtml_convex.formulations.numerics.arrays import Floats, Values
from mtml_convex.solvers.core.multipliers import Multipliers
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.arrow_matrix import ArrowMatrix
from mtml_convex.solvers.first_order.blocks.block import AtomBlock, FactorJobs, HessianModel, Product
from mtml_convex.solvers.first_order.blocks.task_metrics import TaskMetrics, task_metrics
from mtml_convex.solvers.first_order.groups.group import (
    ComparisonTask,
    Evidence,
    Features,
    Listing,
    SoftmaxTask,
    TaskGroup,
)
from mtml_convex.solvers.first_order.groups.grouping import comparison_group, placed, softmax_group, threshold_group
from mtml_convex.solvers.first_order.groups.remote_group import RemoteGroup
from mtml_convex.solvers.first_order.per_task.task_loss import PulledTriples
from mtml_convex.solvers.first_order.space import Space
from mtml_convex.solvers.first_order.workers import Workers


class LossBlock(AtomBlock):
    """Hands the metrics to the group of all tasks, and carries its gradients back to the variables."""

    def __init__(self, space: Space, term: Atom, metrics: TaskMetrics, group: TaskGroup, workers: Workers) -> None:
        super().__init__(space, term)
        self.group = group
        self._workers = workers
        self._metrics = metrics
        self._metric = metrics.matrix
        self._summands = space.moving(self._metric)
        self._zeros = np.zeros(len(space.tasks))
        self._known_evidence: Evidence | None = None

    def measure(self, x: Floats) -> Floats:
        self._x = x
        self._measured = self._metrics.evaluate(x)
        self._known_evidence = None
        measurement = self.group.measure(self._measured, self._thresholds(x))
        self._values, self._gradients, self._in_thresholds, self.movements, self.shortfalls = measurement
        return self._values

    def factor_jobs(self, factors: Values) -> FactorJobs | None:
        return self._metrics.factor_jobs(factors, self.group, self._workers) if self._takes_factors else None

    @cached_property
    def _takes_factors(self) -> bool:
        return bool(self._metrics.factored_summands) and self.group.takes_factors()

    def add_gradient(self, factors: Floats, out: Floats) -> None:
        self._metrics.add_adjoint(self.times(factors, self._gradients), out)

    def along(self, direction: Floats) -> Floats:
        in_metrics = self.by_value(self._gradients * self._metrics.change(direction, np.float64))
        return in_metrics + self._in_thresholds * self._thresholds(direction)

    def exact_value(self, x: Floats) -> float:
        return float(self.group.exact_values(self._metrics.evaluate(x), self._thresholds(x)).sum())

    def estimated_value(self, x: Floats) -> float:
        return float(self.group.estimated_values(self._metrics.evaluate(x), self._thresholds(x)).sum())

    def declared_on_workers(self, x: Floats) -> dict[str, float]:
        """By its name, the weighted term as it is declared, if a cluster has its rows."""
        atom = self.space.problem.terms[self.name]
        if not (atom.is_whole_term and isinstance(self.group, RemoteGroup)) or self.space.problem.metric.is_local:
            return {}
        return {self.name: self.group.declared_value(self._metrics.evaluate(x), self._thresholds(x))}

    def minorants(self) -> dict[str, Minorant]:
        task_minorants = list(map(TaskMinorant, *self._evidence.minorants))
        return {self.name: self._metrics.minorant(task_minorants, self.coefficients)}

    def product(self, dtype: type) -> Product:
        def apply(direction: Floats, out: Floats) -> None:
            changes = self._metrics.change(direction, dtype)
            images, in_thresholds = self.group.multiply(changes, self._thresholds(direction))
            self._metrics.add_adjoint(self.times(self.coefficients, images), out)
            self._add_in_thresholds(in_thresholds, out)

        return apply

    def add_to_model(self, hessian_model: HessianModel) -> None:
        roots, self._threshold_curvatures = self.group.curvatures()
        self._metrics.add_roots(self.times(np.sqrt(self.coefficients), roots), hessian_model)

    def scatters(self) -> tuple[Floats, Floats, Floats]:
        return self.group.scatters()

    def cost(self) -> tuple[float, float]:
        return float(self.group.costs()[0].sum()), 0.0

    @property
    def _evidence(self) -> Evidence:
        if self._known_evidence is None:
            self._known_evidence = self.group.evidence()
        return self._known_evidence

    def _thresholds(self, x: Floats) -> Floats:
        return self._zeros

    def _add_in_thresholds(self, gradients: Floats, out: Floats) -> None:
        pass


class SoftmaxBlock(LossBlock):
    is_smooth = True

    def __init__(self, term: Softmax, space: Space, workers: Workers) -> None:
        metrics = task_metrics(space)
        weights = term.weights(space.tasks).tolist()
        tasks = [SoftmaxTask(metrics.geometry(t, False), weight, term.sets[t]) for t, weight in enumerate(weights)]
        super().__init__(space, term, metrics, placed(softmax_group, tasks, workers), workers)

    def multipliers(self) -> dict[str, object]:
        return {self.name: self._metrics.as_multiplier(self._x, self._measured.copy())}


class ComparisonBlock(LossBlock):
    has_dense_hessian = True
    moves_threshold = False
    _unit = 1.0

    def __init__(self, term: ComparisonSum, space: Space, workers: Workers) -> None:
        self._term = term
        tasks = space.tasks
        self._neutral = space.problem.point(space.problem.start())
        metrics = task_metrics(space)
        task_losses = []
        for t, weight in enumerate(term.weights(tasks)):
            comparisons = term.sets[t] if self.moves_threshold else term.comparisons_at(self._neutral, t)
            pulled = term.pulls[t].pairs
            pairs = PulledTriples(pulled.take([0, 1, 0], 1).astype(np.int32), term.pulls[t].weights)
            geometry = metrics.geometry(t, term.on_pairs)
            pull = geometry.scatter(*pairs) if geometry.is_local else term.pull_matrix(tasks, t)
            task_losses.append(
                ComparisonTask(geometry, float(weight), comparisons, pull, float(pairs.weights.sum()), pairs)
            )
        super().__init__(
            space,
            term,
            metrics,
            placed(threshold_group if self.moves_threshold else comparison_group, task_losses, workers),
            workers,
        )
        self.has_dense_hessian = (
            self.has_dense_hessian and self._has_plain_summands and not space.problem.metric.is_local
        )
        self._table_rows = np.concatenate([task.rows for task in tasks]).astype(np.int32)
        self._first_rows = np.cumsum([0, *(len(task.rows) for task in tasks)], dtype=np.int32)

    def suit_scale(self, x: Floats) -> None:
        """Where a regulariser keeps distances far above the margin, the residuals are as large as the distances."""
        near, suited, _ = self.group.scatters()
        ratio = float(
            np.einsum("tab,tab->", near, self._metric.matrices(self.space.point(x).values, self.space.tasks))
            / (suited.sum() or np.inf)
        )
        self._unit = max(tuning.FAR_SHARE * (ratio - tuning.USUAL_DISTANCES), 1.0)

    def set_penalty(self, penalty: float, hessian_model: Callable[[], HessianModel]) -> None:
        self.group.set_penalty(penalty / self._unit)

    @cached_property
    def keeps_lists(self) -> bool:
        return self.group.keeps_lists()

    @property
    def has_drifted(self) -> bool:
        return self.keeps_lists and self.group.has_drifted()

    def expire(self, insist: bool = False) -> None:
        self.group.expire(insist)

    def refresh(self, x: Floats, gradient: Floats) -> float | None:
        if not self.keeps_lists:
            return None
        self.expire()
        self.add_gradient(-self.coefficients, gradient)
        return -float(self.coefficients @ self._values) + self.evaluate(x, gradient)

    def update_multipliers(self) -> None:
        self.group.update_multipliers()

    def shift_multipliers(self) -> None:
        self.group.shift_multipliers()

    def multipliers(self) -> dict[str, object]:
        _, _, (task, triples, alpha), weighted_multipliers, references = self._evidence
        if references:  # a zero then has to be listed too, or the reference could overrule it
            searched_at = np.array([references.get(t, metric) for t, metric in enumerate(self._measured)])
            reference = self._metrics.as_multiplier(self._x, searched_at)
        else:
            task = task[alpha > 0]
            triples = triples[alpha > 0]
            weighted_multipliers = weighted_multipliers[alpha > 0]
            reference = None
        rows = self._table_rows[triples + self._first_rows[task, None]]
        return {self.name: HingeMultipliers(task, rows, self.coefficients[task] * weighted_multipliers, reference)}

    def start_from(self, multipliers: Multipliers) -> None:
        given = multipliers.get(self.name)
        if not isinstance(given, HingeMultipliers) or not len(given.task):
            return
        if given.task.max() >= len(self.space.tasks) or given.rows.max() >= len(self.space.tasks.X):
            return
        listed_only = HingeMultipliers(given.task, given.rows, given.values)
        valid = [next(chunks) for chunks in self._term.valid_multipliers(self._neutral, listed_only)]
        triples = [comparisons.triples[alpha > 0] for comparisons, alpha in valid]
        self.group.remember(Listing.of_tasks(triples, [alpha[alpha > 0] for _, alpha in valid]))

    @property
    def _has_plain_summands(self) -> bool:
        """Whether `Features` can describe every summand of the metric. If not, the blocks are found by probing."""
        wholes = (summand.whole if isinstance(summand, InSpans) else summand for summand in self._summands)
        return all(isinstance(whole.unscaled[1], Variable | BasisMetric) for whole in wholes)

    def add_dense_hessian(self, matrix: ArrowMatrix) -> None:
        kinds: dict[Hashable, list[Affine]] = {}
        for summand in self._summands:
            kinds.setdefault(self._kind(summand), []).append(summand)
        variables = [[summand.variables[0] for summand in alike] for alike in kinds.values()]
        for t, a, b, block in self.group.blocks([*map(self._features, kinds.values())], self.coefficients):
            for row, column in itertools.product(variables[a], variables[b]):
                matrix.add((row.name, t if row.per_task else 0), (column.name, t if column.per_task else 0), block)

    def cost(self) -> tuple[float, float]:
        if not self.has_dense_hessian:
            return super().cost()
        name = self._summands[0].variables[0].name
        products, curved = self.group.costs()
        entries = self.space.entries.get(name)
        width = len(entries[0]) if entries else self.space.variables[name].item_shape(self.space.tasks)[0]
        mapping = 0.0 if entries else 4.0 * len(curved) * width * self.space.tasks.n_features**2
        return float(products.sum()) + mapping, float((curved * width * (width + 60.0) + 2e6).sum())

    def _kind(self, summand: Affine) -> Hashable:
        """Summands of one kind have the same features."""
        variable = summand.variables[0]
        return len(variable.blocks(self.space.tasks)) if summand == variable else summand

    def _features(self, alike: list[Affine]) -> Features:
        summand = alike[0]
        is_shared = not any(one.variables[0].per_task for one in alike)
        spans, whole = (summand.bases, summand.whole) if isinstance(summand, InSpans) else (None, summand)
        factor, core = whole.unscaled
        basis = core.basis if isinstance(core, BasisMetric) else None
        return Features(factor, basis, spans, self.space.entries.get(summand.variables[0].name), is_shared)


class ThresholdBlock(ComparisonBlock):
    """Pair comparisons whose threshold is a variable too."""

    has_dense_hessian = False
    moves_threshold = True

    def add_gradient(self, factors: Floats, out: Floats) -> None:
        super().add_gradient(factors, out)
        out[self.space.spans[self._threshold]] += factors * self._in_thresholds

    def minorants(self) -> dict[str, Minorant]:
        in_threshold = Minorant(0.0, {self._threshold: self.coefficients * self._evidence.in_thresholds})
        return {self.name: super().minorants()[self.name] + in_threshold}

    def add_to_model(self, hessian_model: HessianModel) -> None:
        super().add_to_model(hessian_model)
        hessian_model.add_level(self._threshold, self.coefficients * self._threshold_curvatures)

    def _thresholds(self, x: Floats) -> Floats:
        return x[self.space.spans[self._threshold]]

    def _add_in_thresholds(self, gradients: Floats, out: Floats) -> None:
        out[self.space.spans[self._threshold]] += self.coefficients * gradients

    @property
    def _threshold(self) -> str:
        return self._term.variables[0].name


def comparison_block(term: ComparisonSum, space: Space, workers: Workers) -> ComparisonBlock:
    moves = term.threshold in space.variables.values()
    return (ThresholdBlock if moves else ComparisonBlock)(term, space, workers)
