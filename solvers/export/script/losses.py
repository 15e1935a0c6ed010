"""How the atoms on all of a task's distances are written in a script."""

from collections.abc import Sequence

import numpy as np

from mtml_convex.formulations.atoms.comparisons import ComparisonSum
from mtml_convex.formulations.atoms.softmax import Softmax
from mtml_convex.formulations.data.comparison_sets import ListedComparisons
from mtml_convex.formulations.maps.local import LocalMetric
from mtml_convex.formulations.metrics.base import Metric
from mtml_convex.formulations.metrics.variables import BasisMetric
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.numerics.distance_shapes import Overshoot
from mtml_convex.formulations.numerics.shapes import LargestHinges
from mtml_convex.solvers.export.script.draft import Draft, short_form
from mtml_convex.solvers.export.script.shapes import shape_code

_OVERSHOOT = '''
def overshoot(u, bound):
    """z − log z − 1, for the factor z by which a pair's bound has to move to meet its distance."""
    v = cp.Variable(u.size)
    constraints.append(v >= u)
    return v / bound - cp.log1p(v / bound)
'''
_UNORDERED = '''
def unordered_distance(t, i, j):
    """The mean of the two directions, which differ under a local metric."""
    return (distance(t, i, j) + distance(t, j, i)) / 2
'''


@short_form.register
def _(atom: ComparisonSum, draft: Draft, index: str) -> str:
    distance = _distance_function(draft)
    if atom.on_pairs and draft.problem.metric.is_local:
        draft.function(_UNORDERED)
        distance = "unordered_distance"
    selections = (draft.working_set.get((atom.name, task)) for task in range(len(draft.tasks)))
    lists = [
        comparisons.listed() if selection is None else selection.listed(comparisons)
        for comparisons, selection in zip(atom.sets, selections, strict=True)
    ]
    offset = _numbers(draft, "offset", [listed.offsets for listed in lists])
    if atom.on_pairs or atom.threshold is not None:
        meaning = "Similar pairs (s = 1) should be near, and the others (s = −1) far."
        pairs = [np.array([*listed.pairs.T, listed.signs], dtype=np.int64) for listed in lists]
        unpacking = f"i, j, s = {draft.store('signed_pairs', pairs)}[t]"
        threshold = "" if atom.threshold is None else f" - {draft.scalar(atom.threshold)}"
        residuals = f"{offset} + cp.multiply(s, {distance}(t, i, j){threshold})"
    else:
        meaning = "Each row i should be nearer to j than to l, by a margin."
        unpacking = f"i, j, l = {draft.store('triplets', [listed.triples.T for listed in lists])}[t]"
        residuals = f"{offset} + {distance}(t, i, j) - {distance}(t, i, l)"
    pull = _pull_lines(draft, atom, distance)
    *preparation, total = _shape_sum_lines(draft, lists, offset)
    if any(listed.weight != 1 for listed in lists):
        total = f"{draft.setting(f'{atom.name} factor', [listed.weight for listed in lists])} * {total}"
    body = [
        f'"""{meaning}{" The pulled pairs are drawn together." * bool(pull)}"""',
        *pull,
        unpacking,
        "if len(i) == 0:",
        f"    return {'pull' if pull else 0}",
        f"u = {residuals}",
        *preparation,
        f"return {'pull + ' * bool(pull)}{total}",
    ]
    function = draft.identifier(atom.name)
    draft.function("\n    ".join([f"def {function}(t):", *body]))
    return f"{function}(t)"


def _pull_lines(draft: Draft, atom: ComparisonSum, distance: str) -> list[str]:
    if not any(len(pulls.pairs) for pulls in atom.pulls):
        return []
    pairs = draft.store("pulled_pairs", [pulls.pairs.T for pulls in atom.pulls])
    total = _weighted_sum(draft, "pull_weights", [pulls.weights for pulls in atom.pulls], f"{distance}(t, i, j)")
    return [f"i, j = {pairs}[t]", f"pull = {total} if len(i) else 0"]


def _shape_sum_lines(draft: Draft, lists: list[ListedComparisons], offset: str) -> list[str]:
    """Any statements that are needed, and then the sum of the shape over the residuals u."""
    shape = lists[0].shape
    masses = [listed.masses for listed in lists]
    if isinstance(shape, LargestHinges):
        count = draft.setting("worst_count", [listed.shape.budget for listed in lists])
        total = _weighted_sum(draft, "weights", masses, "cp.pos(u - v)")
        return ["v = cp.Variable(nonneg=True)  # the least of the hinges that count", f"({count} * v + {total})"]
    if isinstance(shape, Overshoot):
        draft.function(_OVERSHOOT)
        return [_weighted_sum(draft, "weights", masses, f"overshoot(u, -{offset})")]
    return [_weighted_sum(draft, "weights", masses, shape_code(shape, draft))]


def _weighted_sum(draft: Draft, wish: str, weights: Sequence[Floats], vector: str) -> str:
    if all((of_task == 1).all() for of_task in weights):
        return f"cp.sum({vector})"
    return f"cp.sum(cp.multiply({draft.store(wish, weights)}[t], {vector}))"


def _numbers(draft: Draft, wish: str, by_task: Sequence[Floats]) -> str:
    """A setting if all are equal, and else task t's array."""
    distinct = np.unique(np.concatenate(by_task))
    return draft.setting(wish, distinct) if len(distinct) == 1 else f"{draft.store(wish, by_task)}[t]"


@short_form.register
def _(atom: Softmax, draft: Draft, index: str) -> str:
    _distance_function(draft)
    anchors = draft.store("anchor_rows", [soft.anchors for soft in atom.sets])
    candidates = draft.store("candidate_rows", [soft.candidates for soft in atom.sets])
    labels = draft.store("labels", [soft.codes for soft in atom.sets])
    total = _weighted_sum(draft, "weights", [soft.row_weights[soft.anchors] for soft in atom.sets], "cp.hstack(total)")
    function = draft.identifier(atom.name)
    draft.function(f'''
        def {function}(t):
            """For each row i: the mean of d(i, j) over its class-mates, plus log Σ exp(−d(i, l)) over l ≠ i."""
            total = []
            candidates = {candidates}[t]
            for i in {anchors}[t]:
                others = candidates[candidates != i]
                mates = {labels}[t][others] == {labels}[t][i]
                u = distance(t, np.full(len(others), i), others)
                total.append(cp.mean(u[mates]) + cp.log_sum_exp(-u))
            return {total} if total else 0
    ''')
    return f"{function}(t)"


def _distance_function(draft: Draft) -> str:
    if "X" in draft.data:
        return "distance"
    metric = draft.problem.metric
    lines = [f"u = {_lengths(draft, metric.base if isinstance(metric, LocalMetric) else metric)}"]
    for part in metric.parts if isinstance(metric, LocalMetric) else ():
        by_task = [factor * part.weights[task.rows] for factor, task in zip(part.factors, draft.tasks, strict=True)]
        shares = draft.store(f"{part.variable.name} shares", by_task)
        lines += [
            f"for g, V in enumerate({draft.listed(part.variable)}):  # the matrices of the rows measured to",
            f"    u += cp.multiply({shares}[t][pairs[1], g], cp.sum(cp.multiply(z @ V, z), axis=1))",
        ]
    draft.data["X"] = [draft.tasks.centred(index) for index in range(len(draft.tasks))]
    body = [
        '"""The squared distances d(i, j) under task t\'s metric, for arrays of row numbers i and j."""',
        "# Solvers are far quicker when each distinct pair is a variable, however often it is used.",
        "pairs, which = np.unique([i, j], axis=1, return_inverse=True)",
        'X = data["X"][t]  # the rows of the task less their mean, which changes no distance',
        "z = X[pairs[0]] - X[pairs[1]]",
        *lines,
        "lengths = cp.Variable(len(z))",
        "constraints.append(lengths == u)",
        "return lengths[which.ravel()]",
    ]
    draft.function("\n    ".join(["def distance(t, i, j):", *body]))
    return "distance"


def _lengths(draft: Draft, metric: Metric) -> str:
    if isinstance(metric, BasisMetric):
        return f"(z @ {draft.array('basis', metric.basis)}.T) ** 2 @ {draft.code(metric.weights)}"
    return f"cp.sum(cp.multiply(z @ {draft.bracketed(metric)}, z), axis=1)"
