"""Numbers as people write them: 1,234.5 or 1.234,5 or (12) or 5 kg."""

import re
import unicodedata
from typing import NamedTuple

_CURRENCY = "[$€£¥₹]"
_PARTS = re.compile(
    rf"(?P<sign>[-+]?) ?(?P<before>{_CURRENCY}?) ?(?P<inner>-?)"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?)(?P<exponent>[eE][-+]?[0-9]+)?(?P<minus>-?)"
    rf" ?(?P<after>%|{_CURRENCY}|°?[^\W\d_]{{1,8}}(?:/[^\W\d_]{{1,4}}[23]?)?|°)?"
)
_DIGITS = {
    mark: re.compile(rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:([{other}' ])[0-9]{{3}})(?:\1[0-9]{{3}})*)(?:[{mark}][0-9]*)?")
    for mark, other in (".,", ",.")
}
_INFINITY = re.compile(r"[-+]?(?:inf|infinity|∞)", re.IGNORECASE)


class Number(NamedTuple):
    """A cell's value if the decimal mark is a point, and if it is a comma; None where it cannot be."""

    point: float | None
    comma: float | None
    unit: str = ""

    @property
    def mark(self) -> str | None:
        """The decimal mark, if this cell alone proves it."""
        return "." if self.comma is None else "," if self.point is None else None

    @property
    def ambiguous(self) -> bool:
        return self.mark is None and self.point != self.comma


def parse(value: str) -> Number | None:
    if not value.isascii():
        value = unicodedata.normalize("NFKC", value).replace("−", "-").replace("–", "-").replace("’", "'")
    if _INFINITY.fullmatch(value):
        return Number(float("inf"), float("inf"))
    bracketed = value.startswith("(") and value.endswith(")")
    parts = _PARTS.fullmatch(value[1:-1] if bracketed else value) if len(value) < 400 else None
    if parts is None:
        return None
    minuses = bracketed + (parts["sign"] + parts["inner"] + parts["minus"]).count("-")
    point, comma = (_value(parts, mark, minuses) for mark in ".,")
    if minuses > 1 or (point is None and comma is None):
        return None
    return Number(point, comma, parts["before"] + (parts["after"] or ""))


def likelier_mark(column: list[Number]) -> str:
    """A point, unless only a comma makes the unclear numbers about as large as the others."""
    sizes = [abs(number.point) for number in column if number.point and not number.ambiguous] or [0]
    point, comma, _ = next(number for number in column if number.ambiguous)
    fits = [min(sizes) / 10 <= abs(value or 0) <= max(sizes) * 10 for value in (point, comma)]
    return "," if fits == [False, True] else "."


def _value(parts: re.Match[str], mark: str, minuses: int) -> float | None:
    if not _DIGITS[mark].fullmatch(parts["digits"]):
        return None
    plain = re.sub(rf"[^0-9{mark}]", "", parts["digits"]).replace(",", ".")
    value = float(plain + (parts["exponent"] or ""))
    # A spreadsheet holds 5% as 0.05, and its CSV must give the same.
    return (-value if minuses else value) / (100 if parts["after"] == "%" else 1)
