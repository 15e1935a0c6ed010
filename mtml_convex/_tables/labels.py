"""The label column and the task column."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from mtml_convex._tables import cells
from mtml_convex._tables.columns import case_notes, spellings
from mtml_convex._tables.stack import Stack
from mtml_convex.formulations.numerics import checks

_FRACTION = re.compile(r"-?(?:0|[1-9][0-9]*)(?:[.,][0-9]+)?")


def read_names(texts: np.ndarray, column: str, notes: list[str], known: Sequence[Hashable] = ()) -> np.ndarray:
    """Each row's class or task, or None. A `known` one is recognised in any of its spellings."""
    usual = spellings(texts)
    if known:
        values = {key: _known_value(text, known) for key, text in usual.items()}
    else:
        values = dict(zip(usual, _typed(list(usual.values())), strict=True))
    codes, distinct = pd.factorize(texts)
    merged = [f"{text!r} as {usual[key]!r}" for text in distinct if text and usual[key := cells.key(text)] != text]
    notes += case_notes(column, usual.values())
    if merged:
        notes.append(f"Column {column!r}: read {checks.listing(merged, quote=False)}.")
    return np.array([values[cells.key(text)] if text else None for text in distinct], dtype=object)[codes]


def file_tasks(stack: Stack) -> np.ndarray:
    """Each row's task where each file is one: its name, with the folder if two files share a name."""
    repeats = Counter(sheet.title for sheet in stack.sheets)
    titles = [s.title if repeats[s.title] == 1 else f"{Path(s.source).parent.name}/{s.title}" for s in stack.sheets]
    if len({cells.key(title) for title in titles}) < len(titles):
        raise ValueError(
            f"With no task column each file names a task, so the names must differ; got {checks.listing(titles)}."
        )
    return np.array(titles, dtype=object)[stack.sheet_of]


def check_classes(labels: np.ndarray, column: str) -> None:
    classes = Counter(label for label in labels if label is not None)
    if len(classes) < 2:
        found = f"only {checks.listing(classes)}" if classes else "none"
        raise ValueError(f"The label column {column!r} must hold at least two classes; it has {found}.")
    if len(classes) > max(classes.total() / 2, 10) and any(isinstance(label, float) for label in classes):
        raise ValueError(
            f"The label column {column!r} holds measurements ({len(classes)} different numbers in "
            f"{classes.total()} rows), but labels must be classes. Group the numbers into a few ranges first."
        )


def _typed(texts: list[str]) -> Sequence[Hashable]:
    """Numbers or booleans if all are, and if that keeps them apart, as it would not 1.1 and 1.10."""
    if None not in (whole := [cells.whole_number(text) for text in texts]):
        return whole
    if all(cells.key(text) in ("true", "false") for text in texts):
        return [cells.key(text) == "true" for text in texts]
    if all(map(_FRACTION.fullmatch, texts)):
        numbers = [float(text.replace(",", ".")) for text in texts]
        if len(set(numbers)) == len(texts):
            return numbers
    return texts


def _known_value(text: str, known: Sequence[Hashable]) -> Hashable:
    if text in known:
        return text
    typed = _typed([text])[0]
    same = (name for name in known if name == typed or cells.key(cells.text(name)) == cells.key(text))
    return next(same, text)
