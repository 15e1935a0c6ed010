"""How to read cells: the settings that a model keeps, and those that belong to one file."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mtml_convex.formulations.numerics import checks


@dataclass(frozen=True)
class Reading:
    """What new rows must have in common with the training rows.

    Attributes:
        missing: What to do about an empty feature cell.
        na: Further marks of a missing cell.
        not_na: Usual marks of a missing cell that are values here.
        header: Whether the columns have names.
        decimal: The training file's decimal mark, for a later file too short to show its own.
    """

    missing: str = "fill"
    na: tuple[str, ...] = ()
    not_na: tuple[str, ...] = ()
    header: bool = True
    decimal: str | None = None

    def __post_init__(self) -> None:
        checks.choice("missing", self.missing, ["fill", "drop", "error"])


@dataclass(frozen=True)
class Dialect:
    """How one file is written. Whatever is None is found from the file."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheets: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.decimal is not None:
            checks.choice("decimal", self.decimal, [".", ","])
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise ValueError(f"separator must be one character, such as ';'; got {self.separator!r}.")


class Sought(NamedTuple):
    """The names that a header should have, the label's among them, and the values that training has seen."""

    names: Sequence[str]
    label: str
    values: Collection[object] = ()
