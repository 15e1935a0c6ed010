"""Excel workbooks."""

import datetime as dt
import warnings
from collections.abc import Sequence
from contextlib import closing
from io import BytesIO
from typing import Any

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell

from mtml_convex._tables import layout
from mtml_convex._tables.layout import Grid
from mtml_convex._tables.limits import check_size
from mtml_convex.formulations.numerics import checks


class WorkbookError(ValueError):
    """The workbook is sound, but its table cannot be used as it is."""


def read_workbook(data: bytes, source: str, title: str, wanted: Sequence[str], sheets: Sequence[str]) -> list[Grid]:
    """The worksheets asked for, or else the only visible one that has the wanted columns."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions, which we do not read
        with closing(openpyxl.load_workbook(BytesIO(data), read_only=True, data_only=True)) as book:
            by_name = {sheet.title: sheet for sheet in book.worksheets}
            if absent := [name for name in sheets if name not in by_name]:
                raise WorkbookError(f"{source} has no sheet {absent[0]!r}; it has {checks.listing(by_name, 20)}.")
            names = sheets or [name for name, sheet in by_name.items() if sheet.sheet_state == "visible"]
            read = {name: _read_sheet(by_name[name], f"{source}, sheet {name!r}") for name in names}
        chosen = sheets or [_choose({name: grid for name, (grid, _) in read.items()}, source, wanted)]
        for name in chosen:
            _check_formulas(data, name, *read[name])
    grids = [read[name][0] for name in chosen]
    if not sheets:
        grids[0].title = title
    return grids


def _read_sheet(sheet: Any, source: str) -> tuple[Grid, set[str]]:
    """The grid, and the cells that are there but hold no value."""
    grid, valueless, count = Grid(source, sheet.title, [], []), set(), 0
    sheet.reset_dimensions()  # some programs write a wrong size
    for line, row in enumerate(sheet.iter_rows(), start=1):
        values = [_plain(cell.value) for cell in row]
        count += len(values)
        check_size(source, cells=count)
        valueless |= {
            c.coordinate for c in row if isinstance(c, ReadOnlyCell) and c.value is None and c.data_type == "n"
        }
        if not layout.is_blank(values):
            grid.rows.append(values)
            grid.lines.append(line)
    return grid, valueless


def _plain(value: object) -> object:
    if isinstance(value, dt.datetime) and value.time() == dt.time():
        return value.date().isoformat()
    return value if type(value) in (int, float) else "" if value is None else str(value)


def _choose(grids: dict[str, Grid], source: str, wanted: Sequence[str]) -> str:
    found = {name: layout.find_header(grid.rows, wanted)[1] for name, grid in grids.items() if grid.rows}
    if not found:
        raise WorkbookError(f"{source} is empty. A table needs a header and at least one row.")
    best = [name for name, count in found.items() if count == max(found.values())]
    if len(best) > 1 and found[best[0]]:
        raise WorkbookError(
            f"{source} has such a table on the sheets {checks.listing(best)}. Set `sheet` to one of them, "
            "or to several to read them all."
        )
    return max(best, key=lambda name: len(grids[name].rows))


def _check_formulas(data: bytes, name: str, grid: Grid, valueless: set[str]) -> None:
    """A formula that a script wrote has no value until a spreadsheet program has worked it out."""
    if not valueless:
        return
    with closing(openpyxl.load_workbook(BytesIO(data), read_only=True)) as book:
        book[name].reset_dimensions()
        for cell in (cell for row in book[name].iter_rows() for cell in row):
            if cell.data_type == "f" and cell.coordinate in valueless:
                raise WorkbookError(
                    f"{grid.source}, cell {cell.coordinate} holds a formula that was never worked out. "
                    "Open the file in a spreadsheet program and save it again."
                )
