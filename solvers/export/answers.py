"""The solution files of MOSEK, COPT and CSDP, told apart by what they hold and not by their names.

Every parser raises ValueError with a clause that can follow "Cannot read the file:".
"""

import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats, Ints

_COPT_HEADING = "# Objective value"


@dataclass(frozen=True, eq=False)
class Answer:
    """The variables of an exported file, and what the solver says of them, where its file says anything.

    Attributes:
        slack: In CSDP's file, the (block, row, column) and the value of each entry of the slack matrix.
        last_entry: In CSDP's file, the (block, row, column) at which the dual matrix ends.
    """

    x: Floats
    solver: str | None = None
    status: str | None = None
    objective: float | None = None
    slack: tuple[Ints, Floats] | None = None
    last_entry: tuple[int, ...] | None = None


def parse_answer(text: str) -> Answer:
    """Any of the known layouts, or bare numbers on one line or one to a line."""
    start = text.lstrip()
    if not start:
        raise ValueError("it is empty")
    if start.startswith("{"):
        return _json(start)
    if not text.rstrip(" \t").endswith(("\n", "\r")):
        raise ValueError("it ends in the middle of a line, so it was probably cut short")
    lines = [line for line in start.splitlines() if line.strip()]
    if start.startswith("NAME"):
        return _mosek_text(lines)
    if start.startswith(_COPT_HEADING):
        return _copt_text(lines)
    if not _is_number(lines[0].split()[0]):
        raise ValueError(f"it is no solution file of MOSEK, COPT or CSDP; it starts with {lines[0][:40]!r}")
    if len(lines) == 1 or all(len(line.split()) == 1 for line in lines):
        return Answer(_numbers(start.split()))
    return _csdp(lines)


def _mosek_text(lines: list[str]) -> Answer:
    """A heading of KEY : VALUE lines, then tables, of which VARIABLES has INDEX NAME AT ACTIVITY …."""
    heading = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines[:6])}
    titles = [line.strip() for line in lines]
    if "SOLUTION STATUS" not in heading or "PRIMAL OBJECTIVE" not in heading or "VARIABLES" not in titles[:-1]:
        raise ValueError("it starts like MOSEK's solution file, but lacks the heading or the table VARIABLES")
    _refuse_certificate(heading["SOLUTION STATUS"])
    start = titles.index("VARIABLES") + 1
    columns = lines[start].split()
    if columns[:4] != ["INDEX", "NAME", "AT", "ACTIVITY"]:
        raise ValueError(f"the table VARIABLES should start INDEX NAME AT ACTIVITY; it starts {lines[start][:40]!r}")
    values: list[str] = []
    for line in titles[start + 1 :]:
        if line == "SYMMETRIC MATRIX VARIABLES":
            break
        fields = line.split()
        if len(fields) < 8 or fields[0] != str(len(values)):
            raise ValueError(f"the line for variable {len(values)} is missing or damaged; got {line[:60]!r}")
        values.append(fields[3])
    return Answer(_numbers(values), "MOSEK", heading["SOLUTION STATUS"], _number(heading["PRIMAL OBJECTIVE"]))


def _copt_text(lines: list[str]) -> Answer:
    """The objective, then a line NAME VALUE for each variable, with names from C0000000 on."""
    values: list[str] = []
    for line in lines[1:]:
        if line.strip() == "SYMMETRIC MATRIX VARIABLES":
            raise ValueError(
                "COPT takes an SDPA file as its dual problem, so its answer lacks the exported variables. "
                "Give COPT a CBF export (.cbf)"
            )
        fields = line.split()
        if len(fields) != 2 or fields[0] != f"C{len(values):07d}":
            raise ValueError(f"the line for variable {len(values)} is missing or damaged; got {line[:60]!r}")
        values.append(fields[1])
    return Answer(_numbers(values), "COPT", objective=_number(lines[0].removeprefix(_COPT_HEADING)))


def _csdp(lines: list[str]) -> Answer:
    """The variables on one line, then lines MATRIX BLOCK I J VALUE of the slack (1) and dual (2) matrices."""
    place: tuple[int, ...] = ()
    slack = {}
    for number, line in enumerate(lines[1:], start=2):
        *indices, value = line.split()
        whole = len(indices) == 4 and all(index.isdecimal() and len(index) < 19 for index in indices)
        if not whole or indices[0] not in ("1", "2") or not _is_number(value):
            raise ValueError(f"line {number} should be MATRIX BLOCK I J VALUE, as CSDP writes; got {line[:60]!r}")
        place = tuple(map(int, indices))
        if place[0] == 1:
            slack[place[1:]] = value
    entries = np.array(list(slack), dtype=np.int64).reshape(-1, 3), _numbers(list(slack.values()))
    return Answer(_numbers(lines[0].split()), "CSDP", slack=entries, last_entry=place[1:] if place[0] == 2 else ())


def _json(text: str) -> Answer:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it starts like JSON, but is cut short or damaged ({error})") from None
    if "CoptVersion" in content:
        raise ValueError("COPT packs the numbers in its JSON files. Have it write a .sol file")
    if "Task/solutions" not in content:
        raise ValueError("it is JSON, but not MOSEK's solution (.jsol)")
    status = str(_field(content, "Task/solutions", "interior", "solsta"))
    _refuse_certificate(status)
    return Answer(_numbers(_field(content, "Task/solutions", "interior", "xx")), "MOSEK", status.upper())


def _field(content: object, *keys: str) -> Any:
    for key in keys:
        if not isinstance(content, dict) or key not in content:
            raise ValueError(f"it lacks the entry {' > '.join(keys)}")
        content = content[key]
    return content


def _refuse_certificate(status: str) -> None:
    if any(word in status.lower() for word in ("infeas", "illposed", "ill_posed")):
        raise ValueError(f"MOSEK ended with {status[:40]!r}, so the file holds a certificate and no solution")


def _is_number(word: str | float) -> bool:
    try:
        float(word)
    except (TypeError, ValueError, OverflowError):
        return False
    return True


def _number(word: str | float) -> float:
    if isinstance(word, bool) or not _is_number(word) or not math.isfinite(float(word)):
        raise ValueError(f"it has {str(word).strip()[:40]!r} where a finite number belongs")
    return float(word)


def _numbers(words: object) -> Floats:
    if not isinstance(words, list):
        raise ValueError(f"it has {str(words)[:40]!r} where a list of numbers belongs")
    return np.array([_number(word) for word in words])
