"""The plot of a class tree."""

from collections.abc import Hashable
from typing import Any

from matplotlib.axes import Axes

from mtml_convex._fitted import Fit
from mtml_convex.formulations import ClassTree, Hierarchy
from mtml_convex.plots import _canvas as canvas

_MOST_NAMED_LEAVES = 120


def class_tree(tree: ClassTree | Hierarchy | Fit, *, ax: canvas.Surface = None) -> Axes:
    """A tree of classes, from its root on the left to the classes on the right.

    Parameters
    ----------
    tree
        A `ClassTree`, or an HMML problem, result or fitted estimator. Past 120 classes, only the inner nodes are named.
    ax
        The Axes to draw in.

    Returns
    -------
    Axes
        The Axes that hold the plot.

    Examples
    --------
    >>> import mtml_convex as mc
    >>> tree = mc.formulations.ClassTree.from_nested({"mammal": ["cat", "dog"], "bird": ["hen", "owl"]})
    >>> ax = mc.plots.class_tree(tree)
    """
    tree = _tree_of(tree)
    places = _layout(tree)
    leaves = len(tree.leaves())
    levels = max(depth for depth, _ in places.values())
    ax = canvas.panel(
        ax,
        (
            1.0 + levels * max(1.3, 0.2 + canvas.inches_for(tree.children)) + canvas.inches_for(tree.leaves()),
            0.6 + 0.2 * min(leaves, _MOST_NAMED_LEAVES),
        ),
    )
    for child, parent in tree.parents.items():
        left, fork = places[parent]
        right, height = places[child]
        ax.plot([left, left, right], [fork, height, height], color=canvas.FAINT, linewidth=1)
    for node, place in places.items():
        is_leaf = node not in tree.children
        ax.plot(*place, "o", color=canvas.colour(0 if is_leaf else 1), markersize=5)
        side: dict[str, Any] = {"xytext": (6, 0), "va": "center"} if is_leaf else {"xytext": (-5, 3), "ha": "right"}
        if not is_leaf or leaves <= _MOST_NAMED_LEAVES:
            ax.annotate(canvas.label(node), place, textcoords="offset points", size="small", **side, **canvas.LITERAL)
    ax.set(xlim=(-0.5, levels + 0.5), ylim=(leaves - 0.4, -0.6))
    ax.set_axis_off()
    return ax


def _tree_of(given: object) -> ClassTree:
    held = given
    for step in ("result_", "problem", "tree"):
        held = getattr(held, step, held)
    if not isinstance(held, ClassTree):
        raise TypeError(
            f"tree must be a ClassTree, or an HMML problem, result or fitted estimator; got {type(given).__name__}."
        )
    return held


def _layout(tree: ClassTree) -> dict[Hashable, tuple[int, float]]:
    """Each node's depth and height: leaves one apart, and a parent midway between its children."""
    heights: dict[Hashable, float] = {leaf: float(place) for place, leaf in enumerate(tree.leaves())}
    for parent, children in reversed(list(tree.children.items())):
        heights[parent] = (heights[children[0]] + heights[children[-1]]) / 2
    depths = {tree.root: 0}
    for child, parent in tree.parents.items():
        depths[child] = depths[parent] + 1
    return {node: (depth, heights[node]) for node, depth in depths.items()}
