"""A problem for each parent of a class tree, and prediction down that tree."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from scipy.special import log_softmax

from mtml_convex.formulations.atoms.linear import Trace
from mtml_convex.formulations.data.class_tree import ClassTree
from mtml_convex.formulations.data.columns import MISSING, Labels, read_labels
from mtml_convex.formulations.data.row_labels import row_labels
from mtml_convex.formulations.data.task import Task
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.metrics.expressions import Constant, identity
from mtml_convex.formulations.metrics.variables import PSD
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints, Values, row_blocks
from mtml_convex.formulations.numerics.linalg import square_root
from mtml_convex.formulations.numerics.types import ByName
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.term import Objective
from mtml_convex.formulations.terms.quadratic import Frobenius
from mtml_convex.formulations.terms.triplets import LMNNLoss
from mtml_convex.formulations.typeset import typeset
from mtml_convex.formulations.weight import Weight

#: From a row's distances to a child's nearest rows, and to its siblings', to how much the child is favoured.
Rule = Callable[[Floats, Floats], Floats]

_SHARPNESS = 4.0
_M0 = PSD("M0")
_M = PSD("M", per_task=True)


def distance_ratio(inside: Floats, outside: Floats) -> Floats:
    """A multiple of log(outside/inside), so that the scale of each child's metric drops out."""
    floor = 1e-9 * (inside + outside) + 1e-300
    return _SHARPNESS * (np.log(outside + floor) - np.log(inside + floor))


@dataclass(frozen=True, eq=False)
class ChildRows:
    """A node's training rows, embedded by one child's metric: the child's own, and its siblings'."""

    root: Floats
    inside: Floats
    outside: Floats

    @classmethod
    def of(cls, root: Floats, rows: Floats, is_inside: Bools) -> ChildRows:
        return cls(root, rows[is_inside] @ root, rows[~is_inside] @ root)

    @property
    def nbytes(self) -> int:
        return self.root.nbytes + self.inside.nbytes + self.outside.nbytes

    def mean_nearest(self, rows: Floats, k: int) -> Floats:
        """Shape (2, rows): the mean squared distance to the child's k nearest rows, and to its siblings'."""
        queries = rows @ self.root
        return np.array([_mean_nearest(queries, side, k) for side in (self.inside, self.outside)])


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """What `hmml` gives: an ordinary `Problem` for each node of `tree` that has several children.

    A node's problem depends on the solution of the node above it, so `solve` works from the root down.

    Attributes:
        tasks: The data.
        tree: The class tree, without the branches that hold no class of the data. The other attributes are the
            arguments of `hmml`.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> X = [[0.0], [0.1], [1.0], [1.1], [5.0], [5.1]]
        >>> tasks = mc.Tasks.from_arrays(X, ["cat", "cat", "dog", "dog", "hen", "hen"])
        >>> hierarchy = F.hmml(tasks, {"mammal": ["cat", "dog"], "bird": ["hen"]}, k=1)
        >>> hierarchy.nodes
        ('root', 'mammal')
        >>> hierarchy.problem("root").tasks.names
        ('mammal', 'bird')
    """

    tasks: Tasks
    tree: ClassTree
    k: int
    gamma0: float
    gamma: float | ByName[float]
    alpha: float | ByName[float]
    beta: float
    push: float

    name: ClassVar[str] = "hmml"
    convex: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not self.nodes:
            raise ValueError(f"Nothing can be learnt from one class; got {checks.listing(self.classes)} alone.")
        if not self._has_targets(self.nodes[0]):
            raise ValueError(
                f"Nothing can be learnt from one row a class; got that for {checks.listing(self.classes)}."
            )
        for node in self.nodes:
            self._objective(node, identity)  # refuses bad weights now, and not halfway down the tree

    @property
    def nodes(self) -> tuple[Hashable, ...]:
        """The nodes that have a problem, each after the one above it."""
        return tuple(node for node, children in self.tree.children.items() if len(children) > 1)

    @property
    def classes(self) -> tuple[Hashable, ...]:
        """The classes, in the order of the columns of `probabilities`."""
        return self._labels.classes

    def problem(self, node: Hashable, parent_part: ArrayLike | None = None) -> Problem:
        """A node's problem, whose tasks are its children. Below the top it needs M_p, as `parent_part` gives it."""
        if (parent_part is None) != (self._above(node) is None):
            wanted = "must be given" if parent_part is None else "must be left out"
            raise ValueError(
                f"parent_part {wanted} for node {node!r}: every node but the top one, {self.nodes[0]!r}, has one. "
                "After a solve, each node's problem is result.nodes[node].problem."
            )
        labels = self._child_labels(node)
        rows = np.flatnonzero(labels.codes != MISSING)
        members = tuple(
            replace(Task.between(child, rows[labels.codes[rows] == code], rows, labels), weights=self._weights_of(rows))
            for code, child in enumerate(labels.classes)
        )
        tasks = Tasks(self.tasks.X, members, self.tasks.views, self.tasks.feature_names, self.tasks.image_shape)
        tasks = tasks.grouped(self.tasks.groups)
        Mp = None if parent_part is None else Constant(parent_part, "P")
        return Problem(tasks, _M0 + _M, self._objective(node, Mp), "hmml_node")

    def parent_part(self, node: Hashable, variables: Mapping[Hashable, Values]) -> Floats | None:
        """M_p: the node's task-specific part in the problem above it, from the solved nodes. None at the top."""
        above = self._above(node)
        return None if above is None else variables[above[0]]["M"][above[1]]

    def probabilities(self, metrics: Mapping[Hashable, Floats], X: ArrayLike, n_neighbors: int = 3) -> Floats:
        """A score for each row of X and each of `classes`; a row's scores add up to 1.

        Under each child's metric (`result.metrics`), a row has a mean squared distance a to the child's
        `n_neighbors` nearest rows, and b to those of its siblings. A node shares its score among its
        children in proportion to (b/a)⁴. The scores are not calibrated.
        """
        return np.exp(self.log_scores(metrics, X, n_neighbors))

    def predict(self, metrics: Mapping[Hashable, Floats], X: ArrayLike, n_neighbors: int = 3) -> list[Hashable]:
        """The class of highest score for each row of X."""
        return [self.classes[code] for code in self.log_scores(metrics, X, n_neighbors).argmax(axis=1)]

    def log_scores(
        self, metrics: Mapping[Hashable, Floats], X: ArrayLike, n_neighbors: int = 3, rule: Rule = distance_ratio
    ) -> Floats:
        """The logarithms of `probabilities`, or those under another rule of (a, b)."""
        rows = checks.finite_array("X", X, (None, self.tasks.n_features))
        return self._log_scores(lambda node: self._child_rows(node, metrics), rows, n_neighbors, rule)

    def _log_scores(
        self, child_rows: Callable[[Hashable], list[ChildRows]], rows: Floats, k: int, rule: Rule = distance_ratio
    ) -> Floats:
        """`child_rows` gives each node's embedded rows, which a caller may keep from one call to the next."""
        checks.integer("n_neighbors", k)
        scores = {self.tree.root: np.zeros(len(rows))}
        for node, children in self.tree.children.items():
            logits: Floats = np.zeros((1, len(rows)))
            if len(children) > 1:
                logits = rule(*np.stack([child.mean_nearest(rows, k) for child in child_rows(node)], axis=1))
            scores.update(zip(children, scores[node] + log_softmax(logits, axis=0), strict=True))
        return np.column_stack([scores[label] for label in self.classes])

    def latex(self) -> str:
        """A node's problem as a LaTeX formula, without the delimiters of math mode."""
        node = self.nodes[0]
        children = self.tree.children[node]
        none = np.empty(0, dtype=np.int64)
        tasks = Tasks(self.tasks.X, tuple(Task.labelled(c, none, self._labels) for c in children), self.tasks.views)
        formula = typeset(tasks, _M0 + _M, self._objective(node, Constant(None, "P")).terms, [_M0, _M], ())
        scope = (
            r"\text{at} \quad & \text{each parent, over its children } t \text{; } "
            r"P \text{ is the parent's task-specific part}\\"
            "\n"
            r"& \text{(at the top, whose } T \text{ is shown, } \beta = 0 \text{)}"
        )
        return formula.replace("\n\\end{aligned}", f" \\\\\n{scope}\n\\end{{aligned}}")

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"

    def __repr__(self) -> str:
        sizes = f"{len(self.classes)} classes, {self.tasks.n_features} features"
        return f"Hierarchy({sizes}; nodes {checks.listing(self.nodes)})"

    @cached_property
    def _labels(self) -> Labels:
        return pooled_labels(self.tasks)

    def _objective(self, node: Hashable, Mp: Constant | None) -> Objective:
        objective = (
            Weight(checks.number("gamma0", self.gamma0, least=0), "gamma0") * Frobenius(_M0, identity).named("shared")
            + self._child_weight("alpha", self.alpha, node) * Trace(_M0 + _M).named("trace")
            + self._child_weight("gamma", self.gamma, node) * Frobenius(_M).named("own")
        )
        if self._has_targets(
            node
        ):  # otherwise the loss is an empty sum, and only the penalties shape the node's metric
            objective += LMNNLoss(self.k, self.push).named("loss")
        beta = Weight(checks.number("beta", self.beta, least=0), "beta")
        return objective if Mp is None else objective + beta * Frobenius(_M0, Mp).named("parent")

    def _weights_of(self, rows: Ints) -> Floats | None:
        if all(task.weights is None for task in self.tasks):
            return None
        weights = np.ones(len(self.tasks.X))
        for task in self.tasks:
            weights[task.rows] = task.row_weights
        return weights[rows]

    def _has_targets(self, node: Hashable) -> bool:
        return bool((self._child_labels(node).codes != MISSING).sum() > len(self.tree.children[node]))

    def _child_weight(self, name: str, value: float | ByName[float], node: Hashable) -> Weight:
        if not isinstance(value, Mapping):
            return Weight(checks.number(name, value, least=0), name)
        absent = [child for child in self.tree.children[node] if child not in value]
        if absent:
            raise ValueError(f"{name} must be one number, or name every node; it lacks {checks.listing(absent)}.")
        return Weight({child: value[child] for child in self.tree.children[node]}, name)

    def _above(self, node: Hashable) -> tuple[Hashable, int] | None:
        """The nearest node above that has a problem, and which of its children leads here."""
        if node not in self.nodes:
            raise KeyError(
                f"There is no problem at {node!r}; the nodes that have one are {checks.listing(self.nodes)}."
            )
        while node != self.tree.root:
            child = node
            node = self.tree.parents[child]
            if len(self.tree.children[node]) > 1:
                return node, self.tree.children[node].index(child)
        return None

    def _child_labels(self, node: Hashable) -> Labels:
        """For each row of the table, the child of `node` that it falls under."""
        children = self.tree.children[node]
        under = {leaf: code for code, child in enumerate(children) for leaf in self.tree.leaves(child)}
        lookup = np.array([*(under.get(label, MISSING) for label in self.classes), MISSING])
        return Labels(lookup[self._labels.codes], children)

    def _child_rows(self, node: Hashable, metrics: Mapping[Hashable, Floats]) -> list[ChildRows]:
        labels = self._child_labels(node)
        known = self.tasks.X[labels.codes != MISSING]
        codes = labels.codes[labels.codes != MISSING]
        children = []
        for code, child in enumerate(labels.classes):
            if not isinstance(metrics, Mapping) or child not in metrics:
                raise ValueError(f"metrics must hold a matrix for node {child!r}, as result.metrics does.")
            children.append(ChildRows.of(square_root(metrics[child]), known, codes == code))
        return children


def pooled_labels(tasks: Tasks) -> Labels:
    """One label for each row of the table, taking equal labels in different tasks as one class."""
    values = row_labels(
        tasks,
        "A class tree",
        if_unlabelled="Choose the tasks that have labels with tasks.select(names).",
        if_ambiguous="Choose one task with tasks.select([name]); coarser label columns can be passed as tree.",
    )
    return read_labels("y", values, len(values))


def _mean_nearest(queries: Floats, pool: Floats, k: int) -> Floats:
    k = min(k, len(pool))
    means = np.empty(len(queries))
    for part in row_blocks(len(queries), len(pool)):
        means[part] = np.partition(cdist(queries[part], pool, "sqeuclidean"), k - 1, axis=1)[:, :k].mean(axis=1)
    return means
