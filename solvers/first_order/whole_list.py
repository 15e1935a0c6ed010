"""A small problem of hinges and ridges, with all its hinges in one list that outlives a change of its weights."""

from typing import NamedTuple

import numpy as np

from mtml_convex.formulations.data.distances import Distances, Line
from mtml_convex.formulations.data.hinges import Hinges
from mtml_convex.formulations.metrics.base import Cone
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.shapes import Ramp
from mtml_convex.formulations.terms.comparison_loss import ComparisonLoss, HingeMultipliers
from mtml_convex.formulations.terms.offers import Minorant
from mtml_convex.solvers.core.quadratic_form import QuadraticForm
from mtml_convex.solvers.first_order import kernels, tuning
from mtml_convex.solvers.first_order.interior import Kinks

Losses = dict[str, ComparisonLoss]


class _Part(NamedTuple):
    """One loss in one task, whose hinges lie at `span` of the list."""

    name: str
    task: int
    span: slice
    pull: Floats
    pulled: float


class WholeList:
    """Arrays run over the hinges, and `x` is the stack of the quadratic form.

    Attributes:
        sizes: How fast each residual can change with the metric.
        form, loads, ridges: Under the weights last given to `weigh`. A load is the most that a multiplier can be.
        place: The logarithms of those weights.
    """

    def __init__(self, form: QuadraticForm, losses: Losses, hinges: dict[tuple[str, int], Hinges]) -> None:
        problem, self._made_of = form.problem, _ingredients(form, losses)
        self._tasks = tasks = problem.tasks
        self._parts, end, self.unknowns = list[_Part](), 0, _unknowns(form)
        lists = [own.listed() for own in hinges.values()]
        for (name, t), listed in zip(hinges, lists, strict=True):
            pulled = float(losses[name].pull_weights(tasks, t, losses[name].pulled(tasks, t)).sum())
            span = slice(end, end := end + listed.count)
            self._parts.append(_Part(name, t, span, losses[name].pull_matrix(tasks, t), pulled))
        self._counts = [listed.count for listed in lists]
        self._triples = np.concatenate([listed.triples for listed in lists]).astype(np.int32)
        self._offsets = np.concatenate([listed.offsets for listed in lists])
        self._masses = np.concatenate([listed.weight * listed.masses for listed in lists])
        self.widths = np.repeat([listed.shape.ramp or 0.0 for listed in lists], self._counts)
        self._task = np.repeat([part.task for part in self._parts], self._counts).astype(np.int32)
        self._in_table = np.concatenate([tasks.members[p.task].rows[self._triples[p.span]] for p in self._parts])
        self._in_table = self._in_table.astype(np.int32)
        self.sizes = np.concatenate([_sizes(tasks.centred(p.task), self._triples[p.span]) for p in self._parts])
        self._mixing = np.zeros((len(tasks), form.size))
        for variable, multiple in (problem.fixed_point.affine.coefficients(problem.fixed) or {}).items():
            self._mixing[:, form.slots[variable.name]] = multiple * (np.eye(len(tasks)) if variable.per_task else 1.0)

    def is_of(self, form: QuadraticForm, losses: Losses) -> bool:
        """Whether all but the weights is the very same. The bound rests on that."""
        given = _ingredients(form, losses)
        return given.keys() == self._made_of.keys() and all(own is given[key] for key, own in self._made_of.items())

    def weigh(self, form: QuadraticForm, losses: Losses) -> None:
        self.form, self._losses, self._fixed, self.ridges = form, losses, form.problem.fixed_point, 2 * form.diagonal
        weights = {name: term.weights(self._tasks) for name, term in losses.items()}
        self._weights = np.array([weights[part.name][part.task] for part in self._parts])
        self.loads = np.repeat(self._weights, self._counts) * self._masses
        self.place = np.log(np.maximum(np.append(self.ridges, self._weights), 1e-300))

    def residuals(self, x: Floats) -> Floats:
        metrics, found = self._fixed.moved(self.form.unstack(x)).metrics, self._offsets.copy()
        for part in self._parts:
            rows = self._tasks.centred(part.task)
            found[part.span] += kernels.differences(rows, rows @ metrics[part.task], self._triples[part.span])
        return found

    def distances_to_kinks(self, residuals: Floats) -> Floats:
        """As a change of the metric. They are negative within the bend of the Huber shape, and ∞ without a load."""
        return np.where(self.loads > 0, (np.abs(residuals - self.widths / 2) - self.widths / 2) / self.sizes, np.inf)

    def objective(self, x: Floats, residuals: Floats) -> float:
        problem, point = self.form.problem, self._fixed.moved(self.form.unstack(x))
        total = sum(term.weighted_value(point) for name, term in problem.terms.items() if name not in self._losses)
        for part, weight in zip(self._parts, self._weights, strict=True):
            shape = Ramp(float(self.widths[part.span][:1].sum()))
            hinges = shape.total(residuals[part.span], self._masses[part.span])
            total += weight * (hinges + np.vdot(part.pull, point.metrics[part.task]))
        return float(total)

    def kinks(self, chosen: Ints, residuals: Floats) -> Kinks:
        anchor, near, far = self._tasks.X[self._in_table[chosen].T]
        own = self._mixing[self._task[chosen]], self.loads[chosen], self.widths[chosen], residuals[chosen]
        return Kinks(far - near, (anchor - near) + (anchor - far), *own)

    def slope(self, shares: Floats) -> Floats:
        """That of the objective where `x` is zero, if the multipliers are these shares of the loads."""
        slopes = np.array([line.slope for line in self._lines(shares)])
        mixing = self._mixing[[part.task for part in self._parts]].T * self._weights
        losses = (mixing @ slopes.reshape(len(slopes), -1)).reshape(-1, *slopes.shape[1:])
        return losses + self.form.evaluate(np.zeros_like(losses))[1]

    def minorants(self, shares: Floats) -> dict[str, Minorant]:
        lines = list(zip(self._parts, self._lines(shares), strict=True))
        return {
            name: term.of_lines(self._fixed, [line for part, line in lines if part.name == name])
            for name, term in self._losses.items()
        }

    def multipliers(self, shares: Floats) -> dict[str, object]:
        found: dict[str, object] = {}
        values = self.loads * shares
        for name in self._losses:
            spans = [part.span for part in self._parts if part.name == name]
            held = spans[0].start + np.flatnonzero(values[spans[0].start : spans[-1].stop] > 0)
            found[name] = HingeMultipliers(self._task[held], self._in_table.take(held, axis=0), values[held])
        return found

    def _lines(self, shares: Floats) -> list[Line]:
        """Below each part, without its term's weight."""
        lines, all_loads = [], self._masses * shares
        for part in self._parts:
            rows, loads, offsets = self._tasks.centred(part.task), all_loads[part.span], self._offsets[part.span]
            sums = np.zeros(len(rows)), np.zeros(rows.shape)
            slope = kernels.spread(rows, self._triples[part.span], loads, -1.0, *sums) + part.pull
            conjugates = float(loads @ (self.widths[part.span] * shares[part.span])) / 2
            size = float(loads @ np.abs(offsets)) + conjugates
            lines.append(Line(float(loads @ offsets) - conjugates, slope, 2 * float(loads.sum()) + part.pulled, size))
        return lines


def whole_list(forms: list[QuadraticForm], last: WholeList | None) -> WholeList | None:
    """The list under the problem's weights, which is `last` if that still serves. None if the problem has none."""
    losses = _plain_losses(form := forms[0]) if len(forms) == 1 else None
    if losses is None:
        return None
    if last is None or not last.is_of(form, losses):
        tasks = form.problem.tasks
        hinges = {(name, t): term.hinges(tasks, t) for name, term in losses.items() for t in range(len(tasks))}
        are_ramps = all(isinstance(own.shape, Ramp) and own.shape.cap == 1 for own in hinges.values())
        if not (are_ramps and 0 < sum(own.count for own in hinges.values()) <= tuning.MOST_FOLLOWED_HINGES):
            return None
        last = WholeList(form, losses, hinges)
    last.weigh(form, losses)
    return last


def _plain_losses(form: QuadraticForm) -> Losses | None:
    """The losses, if all else is a ridge on each of a few full PSD matrices, and there are no constraints."""
    problem, d = form.problem, form.problem.tasks.n_features
    if problem.constraints or form.order != d or not 0 < _unknowns(form) <= tuning.MOST_FOLLOWED_UNKNOWNS:
        return None
    others = {name: term for name, term in problem.varying_terms.items() if name not in form.terms}
    losses = {n: t for n, t in others.items() if isinstance(t, ComparisonLoss) and t.threshold_variable is None}
    are_full = all(v.cone is Cone.SEMIDEFINITE and v.present(problem.tasks).all() for v in problem.free.values())
    are_ridges = form.is_diagonal and form.diagonal.all()
    is_sum = problem.fixed_point.affine.coefficients(problem.fixed)
    return losses if 0 < len(losses) == len(others) and are_full and are_ridges and is_sum else None


def _unknowns(form: QuadraticForm) -> int:
    return form.size * form.order * (form.order + 1) // 2


def _ingredients(form: QuadraticForm, losses: Losses) -> dict[tuple[str, str], object]:
    held = {(name, key): own for name, term in losses.items() for key, own in vars(term).items()}
    shared = {("", "tasks"): form.problem.tasks, ("", "metric"): form.problem.metric}
    return shared | {key: own for key, own in held.items() if key[1] not in ("weight", "_factors")}


def _sizes(rows: Floats, triples: Ints) -> Floats:
    (i, j, l), distances = triples.T, Distances.euclidean(rows)
    return np.maximum(np.hypot(distances.pairs(i, j), distances.pairs(i, l)), 1e-150)
