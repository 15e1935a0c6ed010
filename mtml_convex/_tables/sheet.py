"""One file's, or one worksheet's, named columns."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from mtml_convex._tables import cells
from mtml_convex._tables.numbers import Number, parse
from mtml_convex._tables.reading import Reading
from mtml_convex.formulations.numerics.arrays import Bools, Floats, Ints

_PLAIN = re.compile(r"[-+0-9.,eE ]*")
_SAMPLE_CELLS = 50_000


class Numbers(NamedTuple):
    """A column read as numbers: NaN where a cell is missing or is `other` than a number."""

    values: Floats
    other: Bools
    units: np.ndarray


@dataclass(eq=False)
class Sheet:
    """Columns as they were stored: numeric arrays, or object arrays of text, numbers and None.

    Attributes:
        source: The file, for messages.
        title: The task's name where each file is a task.
        lines: Each row's line in the file, counted from 1.
        unit: What the file's kind calls a line.
        decimal: The decimal mark that the user gave.
    """

    source: str
    title: str
    names: list[str]
    columns: list[np.ndarray]
    lines: Ints
    unit: str = "row"
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    reading: Reading = field(default_factory=Reading)
    decimal: str | None = None
    marks_seen: set[str] = field(default_factory=set)

    def place(self, row: int) -> str:
        return f"{self.source}, {self.unit} {self.lines[row]}"

    def texts(self, column: int) -> np.ndarray:
        """Each cell's text, with "" where it is missing."""
        codes, distinct = self._distinct(column)
        return np.array(["" if self._is_missing(text) else text for text, _ in distinct], dtype=object)[codes]

    def numbers(self, column: int) -> Numbers:
        plain = self._plain_numbers(column)
        found = self._spelled_numbers(column) if plain is None else plain
        marks = [number.point for mark in self.reading.na if (number := parse(mark)) and number.point is not None]
        return found._replace(values=np.where(np.isin(found.values, marks), np.nan, found.values))

    def _distinct(self, column: int) -> tuple[Ints, list[tuple[str, str | float]]]:
        codes, stored = pd.factorize(self.columns[column], use_na_sentinel=False)
        return codes, [(cells.text(cell), cell) for cell in stored.tolist()]

    @cached_property
    def _missing_marks(self) -> frozenset[str]:
        added, removed = ({mark.casefold() for mark in marks} for marks in (self.reading.na, self.reading.not_na))
        return (cells.MISSING | added) - removed | {""}

    def _is_missing(self, text: str) -> bool:
        return text.casefold() in self._missing_marks

    def _plain_numbers(self, column: int) -> Numbers | None:
        """The quick way, for a full column of stored numbers, or of digits with at most a decimal mark."""
        stored = self.columns[column]
        try:
            values = self._plain_text(stored) if stored.dtype.hasobject else stored.astype(float)
        except (TypeError, ValueError):
            return None
        return Numbers(values, np.zeros(len(stored), dtype=bool), np.full(len(stored), ""))

    def _plain_text(self, stored: np.ndarray) -> Floats:
        joined = "".join(stored)
        marks = {mark for mark in ".," if mark in joined}
        proofs = (number.mark for number in map(parse, stored) if number and number.mark)
        if not _PLAIN.fullmatch(joined) or (marks and marks != {self.decimal or next(proofs, None)}):
            raise ValueError("not plain")
        values = np.array([cell.replace(",", ".") for cell in stored] if "," in marks else stored, dtype=float)
        self.marks_seen.update(marks)
        return values

    def _spelled_numbers(self, column: int) -> Numbers:
        codes, distinct = self._distinct(column)
        missing = np.array([self._is_missing(text) or text.casefold() in cells.NO_NUMBER for text, _ in distinct])
        parsed = [None if skip else _number(*cell) for cell, skip in zip(distinct, missing, strict=True)]
        is_number = np.array([number is not None for number in parsed])
        # Among mostly text, the odd number is a category, and its decimal mark does not matter.
        mostly_numbers = 2 * is_number[codes].sum() >= (~missing)[codes].sum()
        mark = self._decimal_mark(column, codes, parsed) if mostly_numbers else "."
        values = np.array([n and (n.point if mark == "." else n.comma) for n in parsed], dtype=float)
        units = np.array([n.unit if n else "" for n in parsed])
        return Numbers(values[codes], (np.isnan(values) & ~missing)[codes], units[codes])

    def _decimal_mark(self, column: int, codes: Ints, parsed: list[Number | None]) -> str:
        """The user's; else what the column proves, or the rest of the file, or the training file."""
        if self.decimal is not None:
            return self.decimal
        proofs = {n.mark: code for code, n in reversed(list(enumerate(parsed))) if n and n.mark}
        if len(proofs) == 2:
            point, comma = (self._quote(column, codes, proofs[mark]) for mark in ".,")
            raise ValueError(
                f"Column {self.names[column]!r} mixes decimal marks: {point} and {comma}. Write them all one way."
            )
        self.marks_seen.update(proofs)
        unclear = next((code for code, n in enumerate(parsed) if n and n.ambiguous), None)
        if proofs or unclear is None:
            return next(iter(proofs), ".")
        if len(self._marks_in_file) == 1:
            return next(iter(self._marks_in_file))
        written = cells.text(self.columns[column][np.argmax(codes == unclear)])
        if not self._marks_in_file and self.separator == "," and "." in written:
            return "."  # 1.234 between commas
        if not self._marks_in_file and self.reading.decimal:
            return self.reading.decimal
        raise ValueError(
            f"In column {self.names[column]!r}, {self._quote(column, codes, unclear)} could have decimals or "
            "thousands, and the rest of the file does not settle which. Set `decimal` to '.' or ','."
        )

    @cached_property
    def _marks_in_file(self) -> set[str]:
        marks: set[str] = set()
        for stored in self.columns:
            sample = {
                cells.text(c) for c in stored[: max(_SAMPLE_CELLS // len(self.columns), 20)] if isinstance(c, str)
            }
            parsed = [number for number in map(parse, sample) if number]
            if 2 * len(parsed) >= len(sample):
                marks.update(number.mark for number in parsed if number.mark)
        return marks

    def _quote(self, column: int, codes: Ints, code: int) -> str:
        row = int(np.argmax(codes == code))
        return f"{cells.shown(cells.text(self.columns[column][row]))} ({self.place(row)})"


def _number(text: str, cell: str | float) -> Number | None:
    return parse(text) if isinstance(cell, str) else Number(float(cell), float(cell))
