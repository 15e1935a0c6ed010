"""The record of how a table was read, which a model keeps so that new rows are read the same way."""

from collections.abc import Hashable
from dataclasses import dataclass

from mtml_convex._tables.columns import Column
from mtml_convex._tables.reading import Reading
from mtml_convex.formulations.numerics import checks

_LISTED_NUMBERS = 30


@dataclass(frozen=True)
class Record:
    """What was done to each column.

    Attributes:
        label: The name of the label column.
        task: The name of the task column, or None if each file was a task.
        columns: Every other column, used or not.
        notes: What was done to these particular rows, such as how many cells were filled.
    """

    label: str
    task: str | None
    classes: tuple[Hashable, ...]
    tasks: tuple[Hashable, ...]
    columns: tuple[Column, ...]
    reading: Reading
    notes: tuple[str, ...] = ()

    @property
    def used(self) -> list[Column]:
        return [column for column in self.columns if column.used]

    @property
    def features(self) -> list[str]:
        return [feature for column in self.columns for feature in column.features]

    def describe(self) -> list[str]:
        """The record in words, a line for each column and then the notes."""
        entries = [
            (self.label, f"the label, {len(self.classes)} classes ({checks.listing(self.classes)})"),
            (self.task or "(file)", f"the task, {len(self.tasks)} in all ({checks.listing(self.tasks)})"),
        ]
        plain = [column.name for column in self.columns if column.describe() == "number"]
        folded = set(plain) if len(plain) > _LISTED_NUMBERS else set()
        entries += [(column.name, column.describe()) for column in self.columns if column.name not in folded]
        if folded:
            entries.append((f"({len(plain)} columns)", f"numbers ({checks.listing(plain, 3)})"))
        width = min(max(len(name) for name, _ in entries), 32)
        return [f"{name:{width}}  {what}" for name, what in entries] + list(self.notes)

    def __str__(self) -> str:
        return "\n".join(self.describe())
