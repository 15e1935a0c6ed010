"""What a solver's file says, and the numbers that it says it in."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Answer:
    """The variables of an exported file, and what the solver says of them, where its file says anything.

    Attributes:
        slack: In CSDP's or DSDP's file, the (block, row, column) and the value of each entry of the slack matrix.
        lacks_last_block: Whether `slack` goes without the last block, as in DSDP's file.
        last_entry: In CSDP's file, the (block, row, column) at which the dual matrix ends.
        names: Those of `x`, if the file goes by name and not by order.
        omits_zeros: Whether a variable that is not named is 0.
        digits: The significant digits of `x`, if they can be too few; `more_digits` then says how to get more.
    """

    x: Floats
    solver: str | None = None
    status: str | None = None
    objective: float | None = None
    slack: tuple[Ints, Floats] | None = None
    lacks_last_block: bool = False
    last_entry: tuple[int, ...] | None = None
    names: list[str] | None = None
    omits_zeros: bool = False
    digits: int | None = None
    more_digits: str | None = None


def entry(content: object, *keys: str) -> Any:
    """From nested JSON."""
    for key in keys:
        if not isinstance(content, dict) or key not in content:
            raise ValueError(f"it lacks the entry {' > '.join(keys)}")
        content = content[key]
    return content


def refuse_certificate(solver: str, status: str) -> None:
    if any(word in status.lower() for word in ("infeas", "illposed", "ill_posed", "unbounded")):
        raise ValueError(f"{solver} ended with {status[:40]!r}, so the file holds no solution")


def is_number(word: str | float) -> bool:
    try:
        float(word)
    except (TypeError, ValueError, OverflowError):
        return False
    return True


def number(word: str | float) -> float:
    if isinstance(word, bool) or not is_number(word) or not math.isfinite(float(word)):
        raise ValueError(f"it has {str(word).strip()[:40]!r} where a finite number belongs")
    return float(word)


def numbers(words: object) -> Floats:
    if not isinstance(words, list):
        raise ValueError(f"it has {str(words)[:40]!r} where a list of numbers belongs")
    return np.array([number(word) for word in words])
