"""`mtml handout`."""

import json
from pathlib import Path
from typing import Any

import click

from mtml_convex._cli import options


@click.command("handout")
@click.argument("lessons", metavar="LESSON...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--out",
    metavar="FOLDER",
    default="handout",
    show_default=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write the copies.",
)
def command(lessons: tuple[Path, ...], out: Path) -> None:
    """Copy the course's notebooks without their solutions.

    A LESSON is a notebook or a folder of them, such as docs/lessons in a clone. Cells tagged "solution" are left
    out, and so is all output. No file is replaced, since it may hold a student's work.
    """
    copies: dict[Path, str] = {}
    for source in (path for lesson in lessons for path in _notebooks(lesson)):
        target = out / source.name
        if target in copies:
            raise ValueError(f"Two lessons are named {source.name}. Give each once, or rename one.")
        if target.exists():
            raise ValueError(f"{target} exists. Delete it, or name another folder with --out.")
        copies[target] = _without_solutions(source)
    out.mkdir(parents=True, exist_ok=True)
    for target, text in copies.items():
        target.write_text(text, encoding="utf-8")
    options.say(f"Wrote {len(copies)} notebook{'s' * (len(copies) > 1)} without solutions to {out}.")


def _notebooks(lesson: Path) -> list[Path]:
    found = sorted(lesson.glob("*.ipynb")) if lesson.is_dir() else [lesson]
    if not found:
        raise ValueError(f"{lesson} holds no notebook. The course's are in docs/lessons of a clone.")
    return found


def _without_solutions(source: Path) -> str:
    try:
        notebook = json.loads(source.read_bytes())
        cells = [_cleared(cell) for cell in notebook["cells"] if "solution" not in cell["metadata"].get("tags", ())]
        # Widgets keep their output in the notebook's own metadata.
        metadata = {key: value for key, value in notebook["metadata"].items() if key != "widgets"}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{source} is not a Jupyter notebook of format 4.") from error
    if len(cells) == len(notebook["cells"]):
        options.say(f'Warning: {source} has no cell tagged "solution", so all its cells are handed out.')
    return json.dumps(notebook | {"cells": cells, "metadata": metadata}, indent=1, ensure_ascii=False) + "\n"


def _cleared(cell: dict[str, Any]) -> dict[str, Any]:
    return cell | {"outputs": [], "execution_count": None} if cell["cell_type"] == "code" else cell
