"""The plots of a report, as images inside the page."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import matplotlib
from matplotlib.figure import Figure

from mtml_convex import plots
from mtml_convex._compare import Comparison
from mtml_convex._fitted import Fit
from mtml_convex.formulations.errors import UnsupportedError, silenced
from mtml_convex.solvers.core.result import Result

_MOST_TASKS = 6
#: Past this many entries in all the tasks' matrices, which low-rank methods never form, they are not drawn.
_MOST_ENTRIES = 50_000_000
_PIXELS_PER_INCH = 96


@dataclass(frozen=True)
class Image:
    source: str
    width: int
    caption: str


def draw(fit: Fit, result: Result, comparison: Comparison | None) -> dict[str, list[Image]]:
    """The images of each section. A plot that does not apply to this fit is left out."""
    tasks = result.problem.tasks
    shown = list(tasks.names[:_MOST_TASKS])
    which = f" These are the first {len(shown)} of {len(tasks)} tasks." * (len(shown) < len(tasks))
    wanted: list[tuple[str, bool, Callable[..., object], str]] = [
        (
            "certificate",
            len(result.history) > 2,
            partial(plots.bounds, result),
            "The best objective so far, and any lower bound, as the solver ran.",
        ),
        (
            "scores",
            comparison is not None,
            lambda ax: comparison and plots.comparison(comparison, ax=ax),
            "Lower is better. A bar that does not cross zero marks a clear change.",
        ),
        ("metrics", result.nodes is not None, partial(plots.class_tree, result), "The tree of classes."),
    ]
    if len(tasks) * tasks.n_features**2 <= _MOST_ENTRIES:
        wanted += [
            (
                "features",
                True,
                partial(plots.features, fit),
                "Each feature's weight in the metric times its variance, as a share of all features'. This says what "
                "the distance uses, not what causes the label; correlated features may share or swap their weight.",
            ),
            (
                "metrics",
                True,
                partial(plots.metrics, fit, tasks=shown),
                "Training rows, a colour for each class. Around one row of a class, the ellipse is the neighbourhood "
                "that other classes should stay out of; those that intrude are ringed. With more than two features "
                "this is a shadow on a plane, in which rows look closer than they are." + which,
            ),
            (
                "metrics",
                len(tasks) > 1,
                partial(plots.parts, fit, tasks=shown),
                "The matrix that the tasks share, and what each adds to it. Pale panels mean much sharing." + which,
            ),
            (
                "metrics",
                len(tasks) > 2,
                partial(plots.relationships, result),
                "How alike the tasks' metrics are. Compare the entries with each other, not with zero.",
            ),
        ]
    images: dict[str, list[Image]] = {"certificate": [], "scores": [], "features": [], "metrics": []}
    for section, applies, plot, caption in wanted:
        if applies and (image := _image(plot, caption)):
            images[section].append(image)
    return images


def _image(plot: Callable[..., object], caption: str) -> Image | None:
    # Text stays text in the SVG, so the browser's fonts draw names in any script.
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "mtml"}),
        silenced(message="Glyph .* missing"),
    ):
        figure, svg = Figure(), io.BytesIO()
        try:
            plot(ax=figure)
        except UnsupportedError:
            return None
        figure.savefig(svg, format="svg", dpi=150, metadata={"Date": None})
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    return Image(source, round(_PIXELS_PER_INCH * figure.get_figwidth()), caption)
