"""What each column is taken for, and how it becomes features."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mtml_convex._tables import cells
from mtml_convex._tables.sheet import Numbers
from mtml_convex._tables.stack import Stack
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats

MOST_CATEGORIES = 50
MOST_FORCED_CATEGORIES = 2000
_FEWEST_COUNTED = 10
_LARGEST_CODE = 20
_ID_NAME = re.compile(
    r"(?:.* )?(?:id|uuid|guid|identifier)|id .*|unnamed:? \d+|#|row ?names?"
    r"|(?:(?:sample|row|record|case|patient|subject|serial|customer|participant) ?)?(?:number|no\.?|nr\.?|index|id)"
)
_DATE_NAME = re.compile(r"\b(?:date|datetime|timestamp)\b")
# Dates of our times as a spreadsheet's day numbers, as YYYYMMDD, and as seconds to nanoseconds since 1970.
_DATE_RANGES = ((1e4, 8e4), (1.9e7, 2.2e7), (1e8, 5e18))
_REMARK_NAME = re.compile(r"(?:.* )?(?:comments?|notes?|remarks?|description)")


@dataclass(frozen=True)
class Column:
    """What is done to one column.

    Attributes:
        kind: "number", "boolean", "category", or, for one that is left out, "id" or "unused".
        reason: Why it is left out.
        categories: Each gives a feature of 0 and 1, except the first of only two.
        unit: What each number is written with, such as "kg".
        fill: The features' values where the cell is missing, or is a category that the training rows lacked.
    """

    name: str
    kind: str
    reason: str = ""
    categories: tuple[str, ...] = ()
    unit: str = ""
    fill: tuple[float, ...] = ()

    @property
    def used(self) -> bool:
        return self.kind not in ("id", "unused")

    @property
    def features(self) -> list[str]:
        if self.kind == "category":
            return [f"{self.name}={category}" for category in self.categories[len(self.categories) == 2 :]]
        return [self.name] * self.used

    def encode(self, stack: Stack, notes: list[str]) -> Floats:
        """A row of features for each row, all NaN where the cell is missing."""
        if self.kind == "number":
            return _checked_numbers(stack, self.name, stack.numbers(self.name), self.unit)[:, None]
        codes, texts = pd.factorize(stack.texts(self.name))
        if self.kind == "boolean":
            values = np.array([_truth(text) for text in texts], dtype=float)[codes]
            if (other := np.isnan(values) & (texts != "")[codes]).any():
                raise ValueError(f"{stack.first(self.name, other)}, where true or false is expected. Correct it.")
            return values[:, None]
        notes += case_notes(self.name, self.categories)
        known = {cells.key(category): at for at, category in enumerate(self.categories)}
        positions = np.array([known.get(cells.key(text), -1) for text in texts])[codes]
        block = (positions[:, None] == np.arange(len(known))[len(known) == 2 :]).astype(float)
        block[positions < 0] = np.nan
        if (unseen := (positions < 0) & (texts != "")[codes]).any():
            notes.append(f"{stack.first(self.name, unseen)}, a category that training never saw; taken as missing.")
        return block

    def with_fill(self, block: Floats) -> "Column":
        known = block[~np.isnan(block[:, 0])]
        typical = np.median(known, axis=0) if self.kind == "number" else known.mean(axis=0)
        return replace(self, fill=tuple(typical.tolist()))

    def describe(self) -> str:
        if not self.used:
            return f"left out ({self.reason})"
        if self.kind == "category":
            return f"{len(self.categories)} categories ({checks.listing(map(cells.shown, self.categories), 4, False)})"
        return "true or false" if self.kind == "boolean" else "number" + f" in {self.unit}" * bool(self.unit)


def infer(stack: Stack, name: str, keep: bool, categorical: bool) -> Column:
    """Decide what a column is. `keep` overrules the guess that it is an id or free text."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).casefold()
    if categorical:
        return _categories(stack, name, forced=True)
    if not keep and _ID_NAME.fullmatch(words):
        return Column(name, "id", "its name marks an id")
    if not keep and _REMARK_NAME.fullmatch(words) and stack.numbers(name).other.any():
        return Column(name, "unused", "free text")
    found = stack.numbers(name)
    known = ~np.isnan(found.values)
    if known.any() and _mostly_numbers(stack, name, found, known) and not _are_codes(found, known):
        unit = Counter(found.units[known].tolist()).most_common(1)[0][0]
        values = _checked_numbers(stack, name, found, unit)[known]
        if values.min() == values.max():
            return Column(name, "unused", "constant")
        if not keep and _counts_rows(found.values, stack):
            return Column(name, "id", "it counts the rows")
        if (
            not keep
            and _DATE_NAME.search(words)
            and any(a < values.min() and values.max() < b for a, b in _DATE_RANGES)
        ):
            return Column(name, "unused", "dates or times")
        return Column(name, "number", unit=unit)
    return _categories(stack, name, forced=keep)


def spellings(texts: np.ndarray) -> dict[str, str]:
    """For each category's key, its most frequent spelling."""
    usual: dict[str, str] = {}
    for text, _ in sorted(Counter(texts[texts != ""]).items(), key=lambda item: (-item[1], item[0])):
        usual.setdefault(cells.key(text), text)
    return usual


def case_notes(name: str, values: Iterable[str]) -> list[str]:
    """Point out codes that were kept apart though they may be one value typed in two ways."""
    values = sorted(values)
    counts = Counter(value.casefold() for value in values)
    alike = [value for value in values if counts[value.casefold()] > 1]
    return [f"Column {name!r}: kept {checks.listing(alike)} apart, though some differ only in case."] if alike else []


def _categories(stack: Stack, name: str, forced: bool) -> Column:
    texts = stack.texts(name)
    usual, filled = spellings(texts), int((texts != "").sum())
    if len(usual) < 2:
        return Column(name, "unused", "constant" if usual else "empty")
    if {_truth(text) for text in usual.values()} == {0.0, 1.0}:
        return Column(name, "boolean")
    if forced and len(usual) > MOST_FORCED_CATEGORIES:
        raise ValueError(f"Column {name!r} has {len(usual)} categories; it may have {MOST_FORCED_CATEGORIES}. Drop it.")
    if not forced:
        if 2 * sum(bool(cells.DATE.fullmatch(text)) for text in usual.values()) > len(usual):
            return Column(name, "unused", "dates or times")
        if len(usual) == len(texts) > 4:
            return Column(name, "id", "text that differs in every row")
        if len(usual) > min(MOST_CATEGORIES, max(filled / 2, 4)):
            return Column(name, "unused", f"text with {len(usual)} different values")
    return Column(name, "category", categories=tuple(usual[key] for key in sorted(usual)))


def _truth(text: str) -> float | None:
    return {"0": 0.0, "1": 1.0}.get(cells.key(text), cells.BOOLEANS.get(cells.key(text).casefold()))


def _mostly_numbers(stack: Stack, name: str, found: Numbers, known: np.ndarray) -> bool:
    """By cells, or by distinct values, so that measurements among many "<0.1" do not become categories."""
    if known.sum() >= found.other.sum():
        return True
    return len(np.unique(found.values[known])) > 4 * len(set(stack.texts(name)[found.other]))


def _are_codes(found: Numbers, known: np.ndarray) -> bool:
    """Whether cells such as 1st, 2nd and 3rd, or 1A and 1B, only look like numbers with units."""
    values, units = found.values[known], found.units[known]
    return bool(
        np.isin(values, range(_LARGEST_CODE + 1)).all() and (units != "").all() and len(set(units.tolist())) > 1
    )


def _counts_rows(values: Floats, stack: Stack) -> bool:
    steps = np.diff(values)[np.diff(stack.sheet_of) == 0]
    return len(values) >= _FEWEST_COUNTED and bool((steps == 1).all())


def _checked_numbers(stack: Stack, name: str, found: Numbers, unit: str) -> Floats:
    if found.other.any():
        raise ValueError(
            f"{stack.first(name, found.other)}, but the column is one of numbers. Correct it, list it under `na` if "
            "it marks a missing value, or list the column under `categorical` or `drop`."
        )
    if (infinite := np.isinf(found.values)).any():
        raise ValueError(f"{stack.first(name, infinite)}, which is not finite. Correct it, or list it under `na`.")
    known = ~np.isnan(found.values)
    # New rows may all leave the unit unsaid, unless that leaves open whether 5 is 5% or 500%.
    unsaid = unit != "%" and (found.units[known] == "").all()
    if not unsaid and (found.units[known] != unit).any():
        raise ValueError(
            f"{stack.first(name, known & (found.units != unit))}, but the column's numbers are "
            f"{'in ' + repr(unit) if unit else 'plain'}. Write them all in one unit, or list the column under "
            "`categorical` or `drop`."
        )
    return found.values
