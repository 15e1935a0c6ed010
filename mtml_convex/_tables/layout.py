"""Finds the table in a grid of cells: its header, and the rows that are data."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mtml_convex._tables import cells, numbers
from mtml_convex._tables.sheet import Sheet
from mtml_convex.formulations.numerics import checks

#: The header must lie within this many lines that are not blank.
HEAD = 200
_RULE = re.compile(r"[-=_*+:| ]*")
_SUMMARY = re.compile(r"(?:(?:grand |sub-?)?totals?|sum|summe|gesamt|mean|average|count)\b:?", re.IGNORECASE)

Row = Sequence[object]


@dataclass
class Grid:
    """The lines of a text file or worksheet that are not blank. Only a text file has a `separator`."""

    source: str
    title: str
    rows: list[Row]
    lines: list[int]
    separator: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def unit(self) -> str:
        return "row" if self.separator is None else "line"


def is_blank(row: Row) -> bool:
    return not any(map(cells.text, row))


def find_header(rows: Sequence[Row], wanted: Sequence[str]) -> tuple[int, int]:
    """The position of the row most like a header with the wanted names, and how many of them it has."""
    head = [[cells.text(cell) for cell in row] for row in rows[: max(5, min(HEAD, 200_000 // len(rows[-1])))]]
    filled = [sum(map(bool, row)) for row in head]
    # A title or a line of metadata is narrower than the table, even if it mentions a column.
    usual = np.median(filled[len(filled) // 2 :])
    wide = [position for position, count in enumerate(filled) if count > usual / 2]
    found = {position: len(cells.match_names(wanted, head[position])) for position in wide}
    best = max(wide, key=lambda position: (found[position], filled[position] >= usual))
    return best, found[best]


def to_sheet(grid: Grid, wanted: Sequence[str], label: str, header: bool) -> Sheet:
    if not grid.rows:
        raise ValueError(f"{grid.source} is empty. A table needs a header and at least one row.")
    if header:
        start = find_header(grid.rows, wanted)[0] + 1
        names = [cells.text(cell) for cell in grid.rows[start - 1]]
    else:
        start, names = 0, [str(number + 1) for number in range(_usual_length(grid.rows))]
    body = list(range(start, len(grid.rows)))
    skipped = dict.fromkeys(range(start - 1), "above the header") | _not_data(grid, body, names, label)
    body = [position for position in body if position not in skipped]
    if header and _is_units_row([grid.rows[position] for position in body[:50]]):
        skipped[body.pop(0)] = "units or a second header"
    if not body:
        raise ValueError(f"{grid.source} has no rows below its header, {checks.listing(names)}.")
    if grid.separator is not None:
        _check_lengths(grid, body, names)
    width = max(len(names), *(len(grid.rows[position]) for position in body))
    table = np.full((len(body), width), "", dtype=object, order="F")
    for at, position in enumerate(body):
        table[at, : len(grid.rows[position])] = grid.rows[position]
    names += [""] * (width - len(names))
    lines, notes = np.array(grid.lines)[body], grid.notes + _skip_notes(grid, skipped)
    return Sheet(grid.source, grid.title, names, list(table.T), lines, grid.unit, grid.separator, notes)


def _not_data(grid: Grid, body: list[int], names: list[str], label: str) -> dict[int, str]:
    label_at = cells.match_names([label], names).get(label)
    width, skipped = sum(map(bool, names)), {}
    for position in body:
        row = grid.rows[position]
        at, first = next((at, text) for at, cell in enumerate(row) if (text := cells.text(cell)))
        unlabelled = label_at is not None and (label_at >= len(row) or is_blank([row[label_at]]))
        if at < len(names) and first == names[at] and not numbers.parse(first) and _repeats(row, names):
            skipped[position] = "the header again"
        elif _RULE.fullmatch(first) and len(first) > 2 and _RULE.fullmatch("".join(map(cells.text, row))):
            skipped[position] = "a rule"
        elif first.startswith("#") and at == 0 and _filled_length(row) < width and (unlabelled or len(row) < width):
            skipped[position] = "a comment"
        elif _SUMMARY.match(first) and _is_summary(grid, body, position, at, unlabelled):
            skipped[position] = "a total"
        elif width > 2 and is_blank(row[at + 1 :]) and at == 0 and _is_remark(grid, body, position, first):
            skipped[position] = "a remark"
    return skipped


def _repeats(row: Row, names: list[str]) -> bool:
    return all(cells.text(cell) == name for cell, name in zip(row, names, strict=False))


def _occurs_elsewhere(grid: Grid, body: list[int], position: int, at: int) -> bool:
    own = grid.rows[position][at]
    return any(other != position and own in grid.rows[other][at : at + 1] for other in body)


def _is_summary(grid: Grid, body: list[int], position: int, at: int, unlabelled: bool) -> bool:
    """Whether a row that starts with "Total" or "Average" is no class or task of that name."""
    first = cells.text(grid.rows[position][at])
    if unlabelled and "total" in first.casefold():
        return bool(_SUMMARY.fullmatch(first)) or not _occurs_elsewhere(grid, body, position, at)
    at_end = len(body) > 5 and position in body[-4:]
    return at_end and bool(_SUMMARY.fullmatch(first)) and not _occurs_elsewhere(grid, body, position, at)


def _is_remark(grid: Grid, body: list[int], position: int, first: str) -> bool:
    """Whether a lone cell is a heading or a footnote, and not a row that has lost its other cells."""
    return not numbers.parse(first) and not _occurs_elsewhere(grid, body, position, 0)


def _is_units_row(rows: list[Row]) -> bool:
    """Whether the first row has no number above the numbers, but words there, or nothing anywhere else."""
    if len(rows) < 3:
        return False
    above: dict[bool, list[str]] = {True: [], False: []}
    for top, *below in zip(*rows, strict=False):
        kinds = Counter(map(_kind, below))
        above[kinds["number"] > kinds["word"]].append(_kind(top))
    if not above[True] or "number" in above[True]:
        return False
    return above[True].count("word") >= 2 or set(above[False]) <= {"missing"}


def _kind(cell: object) -> str:
    text = cells.text(cell).casefold()
    if text in cells.MISSING or text in cells.NO_NUMBER:
        return "missing"
    return "number" if numbers.parse(text) else "word"


def _filled_length(row: Row) -> int:
    return next((length for length in range(len(row), 0, -1) if cells.text(row[length - 1])), 0)


def _usual_length(rows: Sequence[Row]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0]


def _check_lengths(grid: Grid, body: list[int], names: list[str]) -> None:
    """A line with more or fewer cells than the rest would put values under the wrong names."""
    named = _filled_length(names)
    allowed = {len(names), named, max(_usual_length([grid.rows[position] for position in body]), named)}
    for position in body:
        row = grid.rows[position]
        if len(row) not in allowed or _filled_length(row) > len(names):
            cause = (
                f"A cell that holds {grid.separator!r} needs double quotes around it, and each column a name"
                if len(row) > named
                else "The line may be cut short; an empty cell still needs its separator"
            )
            raise ValueError(
                f"{grid.source}, line {grid.lines[position]} has {len(row)} cells, but the header has {named}. {cause}."
            )


def _skip_notes(grid: Grid, skipped: dict[int, str]) -> list[str]:
    lines: dict[str, list[int]] = {}
    for position, reason in sorted(skipped.items()):
        lines.setdefault(reason, []).append(grid.lines[position])
    return [f"{grid.source}: skipped {grid.unit} {checks.listing(at)} ({reason})." for reason, at in lines.items()]
