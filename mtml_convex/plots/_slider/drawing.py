"""The shapes of a slider's pictures, in the units of their SVG. The axes are the same in every frame."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mtml_convex.formulations.data.columns import MISSING
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.plots import _canvas as canvas
from mtml_convex.plots import _fits as fits
from mtml_convex.plots._plane import View, class_styles, view_of
from mtml_convex.plots._slider.frames import Frame

SIDE = 500
_FILLED = 0.78  # of a panel by the rows, which leaves room for the ellipses
_MOST_POINTS = 400
_MOST_COMPARISONS = 100
#: Paths from a point. The classes differ in shape as well as in colour.
_MARKERS = (
    "m-7 0a7 7 0 0 0 14 0a7 7 0 0 0-14 0",
    "m-6-6h12v12h-12z",
    "m0-9l8 14h-16z",
    "m0-9l8 9-8 9-8-9z",
    "m0 9l8-14h-16z",
)
_CHART_LEFT = 8
_CHART_RIGHT = 192
_CHART_TOP = 8
_CHART_BOTTOM = 52
_LEAST_GAP = 1e-16


class Ellipse(NamedTuple):
    x: float
    y: float
    rx: float
    ry: float
    angle: float
    colour: str


class Lines(NamedTuple):
    path: str
    colour: str
    at_limit: bool


class Panel(NamedTuple):
    title: str
    #: A colour and a path for each class.
    points: list[tuple[str, str]]
    frames: list[tuple[list[Ellipse], list[Lines]]]
    view: View


class Chart(NamedTuple):
    """A quantity along the slider: a path through its values, and each frame's text and dot."""

    title: str
    path: str
    texts: list[str]
    dots: list[tuple[float, float] | None]


def panel(frames: Sequence[Frame], task: Hashable) -> Panel:
    solved = [frame.result for frame in frames if frame.result.variables is not None]
    metrics = [fits.matrix(result, task) for result in solved]
    view = view_of(solved[0], task, np.mean([metric / (np.trace(metric) or 1.0) for metric in metrics], axis=0))
    middle = (view.points.min(axis=0) + view.points.max(axis=0)) / 2
    spread = np.ptp(view.points, axis=0).max()
    scale = _FILLED * SIDE / (float(spread) or 1.0)

    def placed(points: Floats) -> Floats:
        return SIDE / 2 + (points - middle) * [scale, -scale]

    codes = view.task.labels.codes
    shown = view.some_rows(_MOST_POINTS)
    points = []
    for code in np.unique(codes):
        colour, marker = (canvas.FAINT, _MARKERS[-1]) if code == MISSING else _look(view.styles[code])
        path = "".join(f"M{x:.0f} {y:.0f}{marker}" for x, y in placed(view.points)[shown & (codes == code)])
        points.append((colour, path))
    drawn = [(_ellipses(frame, view, placed, scale), _lines(frame, view, placed(view.points))) for frame in frames]
    return Panel(f"task {canvas.label(task)}", points, drawn, view)


def class_key(panels: Sequence[Panel]) -> list[tuple[str, str, str]]:
    """The name, colour and marker of each class."""
    styles = class_styles(one.view for one in panels)
    return [(canvas.label(canvas.class_name(label)), *_look(style)) for label, style in styles.items()]


def _look(style: int) -> tuple[str, str]:
    return canvas.colour(style), _MARKERS[style % len(_MARKERS)]


def _ellipses(frame: Frame, view: View, placed: Callable[[Floats], Floats], scale: float) -> list[Ellipse]:
    if frame.result.variables is None:
        return []
    view = replace(view, metric=fits.matrix(frame.result, view.task.name))
    neighbours = frame.result.problem.neighbours
    around = [] if view.task.has_labels else [(view.points.mean(axis=0), 1.0, 0)]
    for anchor in view.central_rows():
        targets, reach = view.reach(anchor, neighbours)
        around += [(view.points[anchor], reach, view.styles[view.task.labels.codes[anchor]])] * bool(len(targets))
    ellipses = []
    for centre, level, style in around:
        x, y = placed(centre).round()
        first, second, angle = view.ellipse(level)
        rx, ry = np.minimum([scale * first, scale * second], 100 * SIDE).round(1)
        ellipses.append(Ellipse(x, y, rx, ry, round(-angle, 1), canvas.colour(style)))
    return ellipses


def _lines(frame: Frame, view: View, places: Floats) -> list[Lines]:
    if frame.comparisons is None:
        return []
    in_task = np.array([name == view.task.name for name in frame.comparisons["task"]], dtype=bool)
    listed = frame.comparisons[in_task].head(_MOST_COMPARISONS)
    lines = []
    for at_limit in (True, False):
        for end, colour in (("j", canvas.INK), ("l", canvas.IMPOSTOR)):
            chosen = (listed["at_limit"] == at_limit) & (listed["i"] != listed[end])
            rows = listed.loc[chosen, ["i", end]].to_numpy(dtype=np.int64)
            ends = places[np.unique(np.sort(view.task.local(rows), axis=1), axis=0)].reshape(-1, 4)
            path = "".join("M{:.0f} {:.0f} {:.0f} {:.0f}".format(*segment) for segment in ends)
            lines += [Lines(path, colour, at_limit)] * bool(path)
    return lines


def charts(frames: Sequence[Frame]) -> list[Chart]:
    results = [frame.result for frame in frames]
    kinds = {kind for frame in frames if frame.comparisons is not None for kind in frame.comparisons["kind"].unique()}
    active = "triplets" if kinds == {"triplet"} else "comparisons" if not kinds or "triplet" in kinds else "pairs"
    quantities = [
        _chart("objective", [result.objective for result in results], "{:.6g}".format),
        _chart("lower bound", [result.lower_bound for result in results], "{:.6g}".format),
        _chart("gap", [result.gap for result in results], _gap_text, lambda gap: np.log(max(gap, _LEAST_GAP))),
        _chart(f"active {active}", [frame.active for frame in frames], "{:,}".format),
    ]
    return [chart for chart in quantities if any(chart.dots)]


def _gap_text(gap: float) -> str:
    """Rounded up, so that no more is claimed than was proven."""
    if not 0 < gap < np.inf:
        return f"{gap:g}"
    unit = 10 ** (np.floor(np.log10(gap)) - 1)
    return f"{np.ceil(gap / unit) * unit:.1e}"


def _chart(
    title: str, values: Sequence[float | None], text: Callable[[float], str], height: Callable[[float], float] = float
) -> Chart:
    heights = np.array([np.nan if value is None else height(value) for value in values])
    known = np.isfinite(heights)
    low = heights[known].min(initial=np.inf)
    high = heights[known].max(initial=-np.inf)
    shares = (heights - low) / (high - low) if high > low else np.full(len(heights), 0.5)
    xs = np.linspace(_CHART_LEFT, _CHART_RIGHT, len(values))
    ys = _CHART_BOTTOM + shares * (_CHART_TOP - _CHART_BOTTOM)
    dots = [(round(x, 1), round(y, 1)) if is_known else None for x, y, is_known in zip(xs, ys, known, strict=True)]
    path = "".join(
        f"{'L' if before else 'M'}{dot[0]} {dot[1]}" for before, dot in zip([None, *dots], dots, strict=False) if dot
    )
    return Chart(title, path, ["none" if value is None else text(value) for value in values], dots)
