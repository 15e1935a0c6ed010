"""`mtml export`."""

from pathlib import Path
from typing import Any

import click

from mtml_convex._cli import options


@click.command("export")
@options.table_options
@options.method_options
@options.seed_option
@click.option(
    "--out",
    type=options.OUTPUT,
    required=True,
    help="The file to write: .cbf, .dat-s, .ptf or .task, optionally with .gz; or .py for a CVXPY script.",
)
@click.option(
    "--working-set", is_flag=True, help="Solve roughly, and write only the pairs or triplets that matter there."
)
@click.option(
    "--max-size",
    metavar="GB",
    type=click.FloatRange(min=0, min_open=True),
    default=1.0,
    show_default=True,
    help="Refuse a file that is expected to be larger.",
)
def command(out: Path, working_set: bool, max_size: float, **settings: Any) -> None:
    """Write a problem for MOSEK, COPT, CSDP or CVXPY.

    No solver and no licence are needed. Keep the file OUT.sidecar that is written too: it holds the problem
    with its data, and `mtml verify OUT SOLUTION` reads it.
    """
    from mtml_convex._cli.setup import read_problem
    from mtml_convex._export.formats import Format, in_words
    from mtml_convex._export.write import Plan

    Format.of(out)  # so that a wrong ending is refused before the tables are read
    options.check_output(out, settings["files"])
    plan = Plan.of(read_problem(settings), out, working_set)
    plan.check_size(max_size)
    options.say(plan.describe())
    written = plan.write()
    options.say(f"Wrote {written.path} ({in_words(written.size)}) and {written.sidecar}.")
    options.say(f"To check an answer: mtml verify {written.path} SOLUTION")
