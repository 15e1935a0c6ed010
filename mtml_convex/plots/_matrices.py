"""Plots of the learnt matrices."""

from collections.abc import Hashable, Iterable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mtml_convex._fitted import Fit
from mtml_convex.formulations import PSD, TaskCovariance, tml_omega_step
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.plots import _canvas as canvas
from mtml_convex.plots import _fits as fits
from mtml_convex.solvers.core.result import Result

_MOST_NUMBERED = 8


def parts(fit: Fit, *, tasks: Iterable[Hashable] | None = None, ax: canvas.Surface = None) -> Figure:
    """The shared matrix, and what each task's metric adds to it, on one colour scale.

    The shared matrix is the method's own, such as `M0` or `Mc`; where it has none, the mean of the metrics.

    Args:
        fit: A result or a fitted estimator.
        tasks: The names of the tasks to show; by default the first twelve.
        ax: An Axes for the shared part and one for each task.
    """
    result = fits.solved(fit)
    fits.check_order(result)
    title, shared = _shared_part(result)
    shown = [(title, shared)]
    for name in fits.chosen_tasks(result.problem.tasks, tasks):
        shown.append((f"+ task {canvas.label(name)}", fits.matrix(result, name) - shared))
    limit = max(np.abs(part).max() for _, part in shown) or 1.0
    axes = canvas.panels(ax, len(shown), (2.4, 2.5), columns=4)
    for one, (title, part) in zip(axes, shown, strict=True):
        image = one.imshow(part, cmap="RdBu_r", vmin=-limit, vmax=limit)
        one.set_title(title, fontsize="medium", **canvas.LITERAL)
        one.set(xticks=[], yticks=[], xlabel=f"norm {np.linalg.norm(part):.3g}")
        one.spines[:].set(visible=True, color=canvas.FAINT)
    if len(shared) <= 12:
        canvas.name_ticks(axes[0].yaxis, fits.feature_names(fit), fontsize="small")
    axes[0].figure.colorbar(image, ax=axes, shrink=0.7)
    return canvas.figure_of(axes[0])


def relationships(fit: Fit, *, ax: canvas.Surface = None) -> Axes:
    """The task-relationship matrix Ω, scaled to correlations.

    For a method with no Ω of its own, this is the Ω-step's answer for the fitted metrics. It is computed from PSD
    matrices, so even unrelated tasks tend to correlate above zero: compare the entries with each other.

    Args:
        fit: A result or a fitted estimator.
        ax: The Axes to draw in.
    """
    names, omega = _omega(fits.solved(fit))
    scale = np.sqrt(np.maximum(np.diag(omega), 1e-300))
    correlations = omega / np.outer(scale, scale)
    side = float(np.clip(2.4 + 0.3 * len(names), 3.4, 7.0))
    ax = canvas.panel(ax, (side + 1.2, side))
    image = ax.imshow(correlations, cmap="RdBu_r", vmin=-1, vmax=1)
    canvas.name_ticks(ax.xaxis, names, rotation=45, ha="right", rotation_mode="anchor")
    canvas.name_ticks(ax.yaxis, names)
    ax.spines[:].set_visible(False)
    if len(names) <= _MOST_NUMBERED:
        for (row, column), value in np.ndenumerate(correlations):
            shade = "white" if abs(value) > 0.6 else canvas.INK
            ax.text(column, row, f"{value:z.2f}", ha="center", va="center", color=shade, fontsize="small")
    ax.figure.colorbar(image, ax=ax, shrink=0.8, label="correlation in Ω")
    return ax


def features(fit: Fit, *, top: int = 15, ax: canvas.Surface = None) -> Axes:
    """The features that weigh most: a bar for the mean over tasks, and a dot for each task.

    A feature's weight is its diagonal entry of the metric times its variance, as a share of all features'. That does
    not depend on units. It leaves out how features combine, so correlated ones may share or swap their weight.

    Args:
        fit: A result or a fitted estimator.
        top: How many features to show.
        ax: The Axes to draw in.
    """
    result = fits.solved(fit)
    shares, names = fits.importance(result), fits.feature_names(fit)
    order = np.argsort(-shares.mean(axis=0), kind="stable")[: checks.integer("top", top)]
    ax, places = canvas.panel(ax, (7.0, 1.2 + 0.24 * len(order))), np.arange(len(order))
    bars = ax.barh(places, shares[:, order].mean(axis=0), color=canvas.colour(4))
    dots = ax.scatter(shares[:, order].ravel(), np.tile(places, len(shares)), s=9, color=canvas.INK, alpha=0.6)
    canvas.name_ticks(ax.yaxis, [names[column] for column in order])
    ax.set(xlabel="share of the distance", ylim=(len(order) - 0.4, -0.6))
    ax.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    canvas.legend_beside(ax, [bars[0], dots], ["mean", "one task"])
    return ax


def _shared_part(result: Result) -> tuple[str, Floats]:
    problem, values = result.problem, result.variables or {}
    shared = [name for name, v in problem.variables.items() if isinstance(v, PSD) and not v.per_task]
    if len(shared) == 1:
        return f"shared, {shared[0]}", values[shared[0]]
    total = sum(fits.matrix(result, name) for name in problem.tasks.names)
    return "mean of the tasks", np.asarray(total) / len(problem.tasks)


def _omega(result: Result) -> tuple[list[Hashable], Floats]:
    problem, names = result.problem, list(result.problem.tasks.names)
    for name, variable in problem.variables.items():
        if isinstance(variable, TaskCovariance):
            return [f"source {s}" for s in range(variable.sources)] + names, (result.variables or {})[name]
    step = tml_omega_step(list(fits.matrices(result).values()))
    return names, step.point({}).values["Omega"]
