"""`slider`: solves made beforehand, as HTML in which a range input chooses the one to show."""

import os
from collections.abc import Hashable, Iterable
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.problem import Problem, check_problem
from mtml_convex.plots import _canvas as canvas
from mtml_convex.plots import _fits as fits
from mtml_convex.plots._slider import drawing
from mtml_convex.plots._slider.frames import Frame, solved_frames
from mtml_convex.solvers.export.atomic import atomic_path

_PAGES = Environment(
    loader=PackageLoader(__name__, "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class Slider:
    """What `slider` gives. A notebook shows it when it is a cell's last value.

    Attributes:
        results: The `Result` at each value.
        html: A fragment for any page. It needs no other file, and any number of them can share a page.
    """

    def __init__(self, name: str, frames: list[Frame], tasks: list[Hashable]) -> None:
        self._name, self.results = name, [frame.result for frame in frames]
        self.html = _PAGES.get_template("slider.html").render(
            name=name,
            frames=frames,
            panels=[drawing.panel(frames, task) for task in tasks],
            charts=drawing.charts(frames),
            has_lines=any(frame.active for frame in frames),
            canvas=canvas,
            side=drawing.SIDE,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a page of its own, which opens in any browser with no server and no network."""
        page = _PAGES.get_template("page.html").render(name=self._name, slider=self.html)
        with atomic_path(path) as temporary:
            temporary.write_text(page, encoding="utf-8")

    def _repr_html_(self) -> str:
        return self.html

    def __repr__(self) -> str:
        return f"<slider over {len(self.results)} values of {self._name!r}; show it in a notebook, or call save(path)>"


def slider(problem: Problem, /, *, tasks: Iterable[Hashable] | None = None, **settings: Any) -> Slider:
    """Move the ellipses, the active triplets and the gap together, as in `slider(problem, gamma=[1, 10])`.

    Every value is solved now, so moving the slider needs neither Python nor a network. The arrow keys move it too. A
    notebook that is not trusted shows no picture until its cell is run again.

    The ellipses are those of `metrics`. With more than two features the plane is that of the mean metric, and an
    ellipse is the ellipsoid's cut by it. Lines join the rows of the pairs and triplets that `Result.kkt` lists, up to
    100 a task, nearest their margin first. A solve that is infeasible or stops early says so in the picture, and gives
    no warning. After Ctrl-C the slider ends with that solve.

    Args:
        problem: A `Problem` whose metric is a matrix.
        tasks: The names of the tasks to draw; by default the first twelve.
        settings: One list of 2 to 60 values: for a named `Weight`; for the bound of a limit, by the constraint's
            name; or for `max_iter`, to watch the gap close. A single number sets a weight or a bound throughout. All
            else goes to `solve`.
    """
    chosen = fits.chosen_tasks(check_problem(problem).tasks, tasks)
    if not problem.metric.has_matrix or problem.tasks.n_features < 2:
        raise UnsupportedError(
            "A slider draws ellipses, so it needs a metric that is a matrix over two features or more."
        )
    return Slider(*solved_frames(problem, settings), chosen)
