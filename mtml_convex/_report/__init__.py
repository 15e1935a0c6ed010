"""`report`: one HTML page about a fit or a comparison, which needs no other file and no network."""

import os
from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from mtml_convex import __version__
from mtml_convex._compare import Comparison
from mtml_convex._estimators.base import MetricEstimator
from mtml_convex._fitted import result_in
from mtml_convex._report import figures, scoring
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.mathml import to_mathml
from mtml_convex.solvers.core.result import Result, result_html
from mtml_convex.solvers.export.atomic import atomic_path, check_writable

__all__ = ["report"]

_PAGES = Environment(loader=PackageLoader(__name__, "."), autoescape=True, undefined=StrictUndefined)


def report(
    subject: Result | MetricEstimator | Comparison,
    path: str | os.PathLike[str],
    *,
    cv: int = 3,
    title: str | None = None,
) -> None:
    """Write one self-contained HTML page: the certificate, the scores, the features, the plots and the problem.

    The page holds names and plots of the training rows, so share it as you would the data.

    Args:
        subject: A fitted estimator, a `Result` or a `Comparison`.
        path: The file to write. An old one is replaced only once the page is whole.
        cv: How many folds in which to score a fit beside the baselines. That refits it, and takes most of the
            time; 0 leaves the scores out. A `Comparison` brings its own. The features' importance is measured in as
            many folds.
        title: The page's heading.
    """
    fit = subject.model if isinstance(subject, Comparison) else subject
    if (result := result_in(fit)) is None:
        raise TypeError(
            f"A report needs a fitted estimator, a Result or a Comparison; got {type(subject).__name__} "
            "with nothing fitted. Call fit, solve or compare first."
        )
    if checks.integer("cv", cv, least=0) == 1:
        raise ValueError("cv must be at least 2, or 0 for no scores; got 1.")
    check_writable(path)
    scores = scoring.of_comparison(subject) if isinstance(subject, Comparison) else scoring.of_fit(fit, result, cv)
    # The automatic model's own result is a blend, so the problem shown is that of its last convex fit.
    posed = (getattr(fit, "fits_", None) or [result])[-1].problem
    page = _PAGES.get_template("page.html").render(
        title=title or f"{result.problem.name if fit is result else type(fit).__name__} report",
        version=__version__,
        size=_size(result.problem.tasks),
        # Markup marks the fragments that were escaped where they were made.
        certificate=Markup(result_html(result)),
        apart=[(one.problem.tasks.names, Markup(result_html(one))) for one in getattr(fit, "added_", ())],
        scores=scores,
        score_tables=scores.comparison and Markup(scores.comparison._repr_html_()),
        figures=figures.draw(fit, result, scores.comparison, scoring.importances(fit, cv)),
        formula=_formula(posed.latex()) if getattr(posed, "terms", True) else None,
        columns=fit.table_.describe() if hasattr(fit, "table_") else (),
        settings={} if isinstance(fit, Result) else _settings(fit.get_params(deep=False)),
    )
    with atomic_path(path) as draft:
        draft.write_text(page, encoding="utf-8", errors="backslashreplace")


def _size(tasks: Tasks) -> str:
    counts = {"task": len(tasks), "row": len(tasks.X), "feature": tasks.n_features}
    return ", ".join(f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items())


def _formula(latex: str) -> Markup:
    try:
        return Markup(to_mathml(latex, block=True))
    except ValueError:  # a user's own term may use any LaTeX
        return Markup("<p>This formula could not be typeset, so here is its LaTeX.</p><pre>{}</pre>").format(latex)


def _settings(parameters: Mapping[str, object]) -> dict[str, str]:
    shown = {name: repr(value) for name, value in parameters.items() if value is not None}
    return {name: text if len(text) <= 200 else text[:200] + "…" for name, text in shown.items()}
