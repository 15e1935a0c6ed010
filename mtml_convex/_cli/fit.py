"""`mtml fit`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mtml_convex._cli import options

if TYPE_CHECKING:
    from mtml_convex import Result, Table


@click.command("fit")
@options.table_options
@options.method_options
@options.solver_options
@options.seed_option
@click.option("--out", metavar="MODEL", type=options.OUTPUT, help="Save the model to this file.")
@click.option("--json", "as_json", is_flag=True, help="Print the outcome as one JSON object.")
def command(out: Path | None, as_json: bool, **settings: Any) -> None:
    """Learn a metric for each task of a table.

    FILE is CSV, TSV, Excel, Parquet or .npz. Ctrl-C during the solve keeps the best model so far.
    """
    from mtml_convex._cli import setup
    from mtml_convex._storage import save

    if out is not None:
        options.check_output(out, settings["files"])
    model, table = setup.estimator(settings), setup.read_tasks(settings)
    model.set_params(preprocessor=setup.preprocessor(settings, table)).fit(table)
    model.table_ = table.record
    if out is not None:
        save(model, out)
    summary = _summary(settings["method"], model.result_, table, out)
    click.echo(json.dumps(summary, allow_nan=False) if as_json else _as_text(summary))
    options.say(
        "The model was not saved; pass --out MODEL to keep it." if out is None else f"Saved the model to {out}."
    )
    if model.result_.status == "interrupted":
        raise KeyboardInterrupt


def _summary(method: str, result: "Result", table: "Table", out: Path | None) -> dict[str, object]:
    return {
        "method": method,
        "solver": result.solver,
        "status": result.status.value,
        **options.finite_numbers(result, ["objective", "lower_bound", "gap"]),
        "iterations": result.iterations,
        "seconds": result.seconds,
        "rows": len(table.X),
        "features": table.n_features,
        "tasks": len(table),
        "task_names": list(table.names),
        "columns": {column.name: column.describe() for column in table.record.columns},
        "notes": [*table.record.notes, *result.notes],
        "model": None if out is None else str(out),
    }


def _as_text(summary: dict[str, object]) -> str:
    forms = dict.fromkeys(["method", "solver", "status"], "") | {"objective": ".9g", "lower_bound": ".9g", "gap": ".1e"}
    forms |= dict.fromkeys(["rows", "features", "tasks"], "")
    shown = {name: format(summary[name], form) for name, form in forms.items() if summary[name] is not None}
    return "\n".join(f"{name.replace('_', ' '):12} {value}" for name, value in shown.items())
