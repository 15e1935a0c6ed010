"""Which tasks differ from the rest, and which go together."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import pdist, squareform

from mtml_convex._fitted import Fit
from mtml_convex._task_structure import equal_groups, own_sizes
from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.plots import _canvas as canvas
from mtml_convex.plots import _fits as fits


def outlier_tasks(fit: Fit, *, ax: canvas.Surface = None) -> Axes:
    """The size of each task's own part, the largest first. A ring marks a task that has none.

    Args:
        fit: A result or a fitted estimator whose metric has a shared part and an own one, as `robust_mt_lmnn`'s has.
        ax: The Axes to draw in.
    """
    result = fits.solved(fit)
    if len({variable.per_task for variable in result.problem.metric.variables}) < 2:
        raise UnsupportedError(
            f"This plot needs a shared part and an own one; {result.problem.name} has not both. Try task_groups."
        )
    ranked = sorted(own_sizes(result).items(), key=lambda item: -item[1])
    sizes, places = np.array([size for _, size in ranked]), np.arange(len(ranked))
    ax = canvas.panel(ax, (7.0, 1.2 + 0.24 * min(len(ranked), 30)))
    bars = ax.barh(places, sizes, color=canvas.colour(5))
    rings = ax.scatter(sizes[sizes == 0], places[sizes == 0], facecolor="white", edgecolor=canvas.INK, clip_on=False)
    rings.set_zorder(3)
    canvas.name_ticks(ax.yaxis, [name for name, _ in ranked])
    ax.set(xlabel="norm of the own part", xlim=(0, 1.05 * sizes[0] or 1.0), ylim=(len(ranked) - 0.4, -0.6))
    canvas.legend_beside(ax, [bars[0], rings], ["own part", "shared metric only"])
    return ax


def task_groups(fit: Fit, *, ax: canvas.Surface = None) -> Axes:
    """The distance between each two tasks' metrics, with near ones side by side. A box holds tasks with one metric.

    Args:
        fit: A result or a fitted estimator, such as of `clustered_mcml`.
        ax: The Axes to draw in.
    """
    result = fits.solved(fit)
    metrics = fits.matrices(result)
    groups = equal_groups(metrics)
    between = pdist([metrics[group[0]].ravel() for group in groups])
    order = leaves_list(linkage(between, "average")) if len(groups) > 1 else np.zeros(1, dtype=int)
    counts = [len(groups[place]) for place in order]
    names, owners = [name for place in order for name in groups[place]], np.repeat(order, counts)
    side = float(np.clip(2.4 + 0.3 * len(names), 3.4, 7.0))
    ax = canvas.panel(ax, (side + 1.2, side))
    distances = squareform(between)[np.ix_(owners, owners)]
    image = ax.imshow(distances, cmap="Blues", vmin=0, vmax=distances.max() or 1.0)
    for end, count in zip(np.cumsum(counts), counts, strict=True):
        if count > 1:
            corner = float(end - count - 0.5)
            ax.add_patch(Rectangle((corner, corner), count, count, fill=False, color=canvas.colour(5), linewidth=2))
    canvas.name_ticks(ax.xaxis, names, rotation=45, ha="right", rotation_mode="anchor")
    canvas.name_ticks(ax.yaxis, names)
    ax.spines[:].set_visible(False)
    ax.figure.colorbar(image, ax=ax, shrink=0.8, label="distance between the metrics")
    return ax
