"""What `compare` returns."""

import textwrap
from collections.abc import Hashable
from dataclasses import dataclass
from html import escape

import pandas as pd

from mtml_convex._compare.baselines import EUCLIDEAN, PER_TASK, SHARED
from mtml_convex._estimators.base import MetricEstimator
from mtml_convex.formulations.numerics import checks


@dataclass(frozen=True, eq=False)
class Comparison:
    """The outcome of `compare`. Print it for a summary. Errors are shares of held-out rows, from 0 to 1.

    Attributes:
        methods: A row per baseline, method and setting: `method`, `settings`, the mean `error` over the tasks
            that are not harmful, and its `standard_error`.
        tasks: A row per task: `task`, `rows`, the error of the baselines `euclidean`, `per_task` and `shared`,
            the best method's `error`, its `change` from `per_task`, and `sharing`: "helped", "hurt", "unclear"
            or "set apart". Each figure has its standard error beside it, as in `change_se`.
        suspects: A row per task that was left out on trial: `task`, what that did to the others under one shared
            metric (`precision_change` and `error_change`, each with an `_se`), and `harmful`.
        harmful: The tasks found to harm the others.
        best: The method or baseline that won, and its settings.
        model: That one, fitted on all rows. Harmful tasks are learnt alone, and do not affect the others.
        notes: Whatever else a user should know.
        best_method: The best of the methods asked for, whose errors `tasks` holds.
    """

    methods: pd.DataFrame
    tasks: pd.DataFrame
    suspects: pd.DataFrame
    harmful: tuple[Hashable, ...]
    best: str
    model: MetricEstimator
    notes: tuple[str, ...] = ()
    best_method: str = ""

    def __repr__(self) -> str:
        tables = [f"{title}\n{table.to_string(index=False)}" for title, table in self._tables()]
        return "\n\n".join([*tables, "\n".join(textwrap.fill(line, 100) for line in self._findings())])

    def _repr_html_(self) -> str:
        tables = [f"<h4>{escape(title)}</h4>{table.to_html(index=False)}" for title, table in self._tables()]
        return "".join([*tables, *(f"<p>{escape(line)}</p>" for line in self._findings())])

    def _findings(self) -> list[str]:
        tried = ~self.methods["method"].isin([EUCLIDEAN, PER_TASK, SHARED])
        lines = [f"Best multi-task method: {self.best_method or self.best}."] if tried.sum() > 1 else []
        if self.best_method not in ("", self.best):
            lines.append(f"A baseline won: {self.best}." + " It is the model." * hasattr(self.model, "result_"))
        for verdict in ("helped", "hurt"):
            names = self.tasks["task"][self.tasks["sharing"] == verdict].tolist()
            lines.append(f"Sharing clearly {verdict}: {checks.listing(names, 12) or 'no task'}.")
        if self.harmful:
            lines.append(
                f"Harmful to the others: {checks.listing(self.harmful, 12)}. The model learns each of these alone. "
                "Check their labels and columns."
            )
        elif len(self.suspects):
            lines.append(f"None of the {len(self.suspects)} likeliest tasks was found to harm the others.")
        return lines + list(self.notes)

    def _tables(self) -> list[tuple[str, pd.DataFrame]]:
        methods, tasks, suspects = self.methods, self.tasks, self.suspects
        by_method = {
            "method": methods["method"],
            "settings": [describe(settings) for settings in methods["settings"]],
            "error": _with_errors(methods["error"], methods["standard_error"], ""),
        }
        shown = {"euclidean": "Euclidean", "per_task": "per task", "shared": "shared", "error": "multi-task"}
        by_task = {
            "task": tasks["task"].map(str),
            "rows": tasks["rows"],
            **{title: tasks[column].map(_percent) for column, title in shown.items()},
            "change from per task": _with_errors(tasks["change"], tasks["change_se"]),
            "sharing": tasks["sharing"],
        }
        by_suspect = {
            "left out": suspects["task"].map(str),
            "mean average precision": _with_errors(suspects["precision_change"], suspects["precision_change_se"]),
            "error": _with_errors(suspects["error_change"], suspects["error_change_se"]),
            "harmful": ["yes" if harmful else "no" for harmful in suspects["harmful"]],
        }
        titled = {
            "Cross-validated error in %, mean over tasks ± standard error": by_method,
            "Error in % by task": by_task,
            "Change in the other tasks under one shared metric, in points": by_suspect,
        }
        tables = [(title, pd.DataFrame(columns)) for title, columns in titled.items()]
        return [(title, table) for title, table in tables if len(table)]


def describe(settings: dict[str, object]) -> str:
    return ", ".join(f"{n}={v:g}" if isinstance(v, float) else f"{n}={v}" for n, v in settings.items())


def _percent(share: float, sign: str = "") -> str:
    return "-" if pd.isna(share) else f"{100 * share:{sign}.1f}"


def _with_errors(means: pd.Series, errors: pd.Series, sign: str = "+") -> list[str]:
    pairs = zip(means, errors, strict=True)
    return ["-" if pd.isna(mean) else f"{_percent(mean, sign)} ± {_percent(error)}" for mean, error in pairs]
