"""A tree over the classes: given, or built from the data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from mtml_convex.formulations.data import columns
from mtml_convex.formulations.data.clusters import kmeans_centres, nearest_to
from mtml_convex.formulations.data.columns import MISSING
from mtml_convex.formulations.data.frames import familiar
from mtml_convex.formulations.errors import silenced
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.formulations.numerics.types import ByName, Column, Features, LabelColumns

_GROUP = Mapping | list | tuple | set | frozenset | range | np.ndarray
_SMALLEST_SPLIT = 4


@dataclass(frozen=True)
class ClassTree:
    """A tree whose leaves are class labels. Make one with a `from_` method; print it to see it.

    Attributes:
        root: The top node. It is called "root" unless the input has a single top node.
        children: Each inner node's children, with every node listed after its parent.

    Examples:
        >>> from mtml_convex import formulations as F
        >>> tree = F.ClassTree.from_nested({"mammal": ["cat", "dog"], "bird": ["hen", "owl"]})
        >>> tree.leaves("bird"), tree.parents["cat"]
        (('hen', 'owl'), 'mammal')
    """

    root: Hashable
    children: Mapping[Hashable, tuple[Hashable, ...]]

    @classmethod
    def from_parents(cls, parents: Mapping[Hashable, Hashable]) -> Self:
        """From each node's parent, as in {"cat": "mammal", "dog": "mammal", "hen": None}."""
        return cls._from_edges(parents.items())

    @classmethod
    def from_nested(cls, nested: object) -> Self:
        """From dicts and lists, as in {"mammal": ["cat", "dog"], "bird": {"fowl": ["hen"]}} or [[0, 1], [2, 3]]."""
        return cls._from_edges(_nested_edges(nested, None, (f"group {number}" for number in count(1))))

    @classmethod
    def from_label_columns(cls, levels: LabelColumns) -> Self:
        """From columns of labels (a DataFrame, a dict or a 2-D array), coarsest first; the last holds the classes.

        A missing cell skips that level. Where labels alone would be ambiguous, inner nodes are named by
        their path, as in "family=1/genus=4".
        """
        frame = pd.DataFrame(familiar(levels))
        if frame.empty:
            raise ValueError(f"levels must hold at least one row and one column of labels; got shape {frame.shape}.")
        read = [columns.read_labels(f"levels[{name!r}]", column, len(frame)) for name, column in frame.items()]
        paths = [
            tuple((name, level.classes[c]) for name, level, c in zip(frame, read, codes, strict=True) if c != MISSING)
            for codes in np.unique(np.column_stack([level.codes for level in read]), axis=0)
            if codes[-1] != MISSING
        ]
        inner = {path[:depth] for path in paths for depth in range(1, len(path))}
        labels = [path[-1][1] for path in inner] + list(read[-1].classes)
        plain = len(set(labels)) == len(labels)
        names = {path: path[-1][1] if plain else "/".join(f"{a}={b}" for a, b in path) for path in inner}
        return cls._from_edges(
            (names[path[:depth]] if depth < len(path) else path[-1][1], names.get(path[: depth - 1]))
            for path in paths
            for depth in range(1, len(path) + 1)
        )

    @classmethod
    def from_data(cls, X: Features, y: Column, *, representatives: int = 5, random_state: int = 0) -> Self:
        """By affinity propagation from the top down, until a group has under four classes or will not split.

        Each class is represented by the rows nearest its k-means centres, and two classes are as far
        apart as the mean squared distance between their representatives.
        """
        table = columns.read_features(X)[0]
        labels = columns.read_labels("y", y, len(table))
        checks.integer("representatives", representatives)
        checks.integer("random_state", random_state, least=0)
        chosen = [
            _representatives(table[labels.codes == code], representatives, np.random.default_rng(random_state))
            for code in range(len(labels.classes))
        ]
        if not chosen:
            raise ValueError("y must hold at least one label; got only missing ones.")
        means = np.array([c.mean(axis=0) for c in chosen])
        spreads = np.array([c.var(axis=0).sum() for c in chosen])
        apart = cdist(means, means, "sqeuclidean") + spreads + spreads[:, None]
        names = (name for number in count(1) if (name := f"group {number}") not in labels.classes)

        def edges(members: Ints, parent: Hashable) -> Iterator[tuple[Hashable, Hashable]]:
            for group in _split(members, apart, random_state):
                name = labels.classes[group[0]] if len(group) == 1 else next(names)
                yield name, parent
                if len(group) > 1:
                    yield from edges(group, name)

        return cls._from_edges(edges(np.arange(len(chosen)), None))

    @classmethod
    def _from_edges(cls, edges: Iterable[tuple[Hashable, Hashable]]) -> Self:
        """From (child, parent), with None for no parent."""
        parents: dict[Hashable, Hashable] = {}
        for edge in edges:
            child, parent = (node.item() if isinstance(node, np.generic) else node for node in edge)
            known = parents.get(child)
            if None not in (known, parent) and known != parent:
                raise ValueError(f"A node of a tree has one parent; got {child!r} under {known!r} and {parent!r}.")
            parents[child] = parent if known is None else known
            if parent is not None:
                parents.setdefault(parent, None)
        if not parents:
            raise ValueError("A tree must hold at least one class; got an empty one.")
        below: dict[Hashable, list[Hashable]] = {}
        for child, parent in parents.items():
            below.setdefault(parent, []).append(child)
        tops = below.pop(None, [])
        if len(tops) == 1 and tops[0] in below:
            root = tops[0]
        else:
            root = next(name for extra in count() if (name := "root" + "_" * extra) not in parents)
            below[root] = tops
        order = [root]
        for node in order:
            order += below.get(node, [])
        reached = set(order)
        circular = [node for node in parents if node not in reached]
        if circular:
            raise ValueError(f"A tree must have no cycle; {checks.listing(circular)} lie on or under one.")
        return cls(root, {node: tuple(below[node]) for node in order if node in below})

    @cached_property
    def parents(self) -> dict[Hashable, Hashable]:
        """The parent of every node but the root."""
        return {child: parent for parent, children in self.children.items() for child in children}

    def leaves(self, node: Hashable = None) -> tuple[Hashable, ...]:
        """The classes under a node, or all of them."""
        node = self.root if node is None else node
        if node in self.children:
            return tuple(leaf for child in self.children[node] for leaf in self.leaves(child))
        if node not in self.parents:
            raise KeyError(f"There is no node {node!r}; the nodes are {checks.listing([self.root, *self.parents])}.")
        return (node,)

    def pruned(self, classes: Sequence[Hashable]) -> Self:
        """The tree without the branches that hold none of these classes, each of which must be a leaf."""
        leaves = set(self.leaves())
        absent = [label for label in classes if label not in leaves]
        if absent:
            raise ValueError(
                f"Every class must be a leaf of the tree; {checks.listing(absent)} is not. "
                f"The leaves are {checks.listing(self.leaves())}."
            )
        wanted = set(classes)
        kept = {p: tuple(c for c in below if wanted & set(self.leaves(c))) for p, below in self.children.items()}
        return type(self)(self.root, {parent: below for parent, below in kept.items() if below})

    def __str__(self) -> str:
        def lines(node: Hashable, depth: int) -> Iterator[str]:
            yield "  " * depth + str(node)
            for child in self.children.get(node, ()):
                yield from lines(child, depth + 1)

        return "\n".join(lines(self.root, 0))


#: A tree in any form that `read_tree` takes.
TreeLike: TypeAlias = ClassTree | ByName[object] | Sequence[object] | np.ndarray | pd.DataFrame


def read_tree(tree: object) -> ClassTree:
    """A tree in any of the forms that the `from_` methods take. Label columns must be a DataFrame or an array."""
    if isinstance(tree, ClassTree):
        return tree
    tree = familiar(tree)
    if isinstance(tree, pd.DataFrame) or (isinstance(tree, np.ndarray) and tree.ndim == 2):
        return ClassTree.from_label_columns(tree)
    if isinstance(tree, Mapping) and not any(isinstance(value, _GROUP) for value in tree.values()):
        return ClassTree.from_parents(tree)
    if isinstance(tree, _GROUP):
        return ClassTree.from_nested(tree)
    raise TypeError(
        "tree must be a ClassTree, nested dicts and lists, a dict from child to parent, or a DataFrame of "
        f"label columns; got {type(tree).__name__}. Leave it out to build one from the data."
    )


def _nested_edges(nested: object, parent: Hashable, names: Iterator[str]) -> Iterator[tuple[Hashable, Hashable]]:
    if isinstance(nested, Mapping):
        for name, below in nested.items():
            yield name, parent
            yield from _nested_edges(below, name, names)
    elif isinstance(nested, _GROUP):
        repeated = [
            item for item, times in Counter(i for i in nested if not isinstance(i, _GROUP)).items() if times > 1
        ]
        if repeated:
            raise ValueError(
                f"A tree lists each node once; got {checks.listing(repeated)} several times under {parent!r}. "
                "If these are columns of labels, pass them as a DataFrame."
            )
        for item in sorted(nested, key=repr) if isinstance(nested, set | frozenset) else nested:
            unnamed = isinstance(item, _GROUP) and not isinstance(item, Mapping)
            yield from _nested_edges({next(names): item} if unnamed else item, parent, names)
    elif nested is not None:
        yield nested, parent


def _representatives(rows: Floats, most: int, rng: np.random.Generator) -> Floats:
    rows = np.unique(rows, axis=0)  # sorted, so that a tie does not go by the order of the rows
    return rows[np.concatenate([nearest_to(centre, rows, 1) for centre in kmeans_centres(rows, most, rng)])]


def _split(members: Ints, apart: Floats, seed: int) -> list[Ints]:
    """The groups that affinity propagation finds, or else one group a class."""
    if len(members) >= _SMALLEST_SPLIT:
        from sklearn.cluster import affinity_propagation  # slow to import, and only needed here

        similarity = -apart[np.ix_(members, members)]
        preference = np.median(similarity[~np.eye(len(members), dtype=bool)])
        with silenced():  # any partition will do, and so will none
            _, clusters = affinity_propagation(
                similarity, preference=preference, damping=0.8, convergence_iter=50, max_iter=1000, random_state=seed
            )
        if clusters.max() > 0:
            return [members[clusters == group] for group in range(clusters.max() + 1)]
    return list(members[:, None])
