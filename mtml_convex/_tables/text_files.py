"""CSV and its relatives: finds the encoding and the separator, and splits the lines."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

from mtml_convex._tables import layout
from mtml_convex._tables.layout import Grid
from mtml_convex._tables.limits import check_size
from mtml_convex._tables.reading import Dialect

_SEPARATORS = "\t;,| "
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*(?=[\r\n])', re.IGNORECASE)
_LEGACY = ["cp1252", "cp1250", "cp1251", "cp1253", "cp1255", "cp1256", "cp932", "gb18030", "cp949", "big5", "mac_roman"]
_SAMPLE = 1 << 21
_END = "\uffff"


def read_text(data: bytes, source: str, title: str, wanted: Sequence[str], dialect: Dialect) -> Grid:
    notes = []
    encoding = dialect.encoding or _unicode_encoding(data)
    if encoding is None:
        encoding = _legacy_encoding(data, source)
        notes.append(f"{source}: not UTF-8, so read as {encoding}. Set `encoding` if its text looks wrong.")
    content = _decode(data, encoding, source)
    declared = _SEPARATOR_LINE.match(content)
    content = content[declared.end() :] if declared else content
    separator = dialect.separator or (declared[1] if declared else _find_separator(content[:_SAMPLE], wanted))
    check_size(source, rows=content.count("\n"))
    check_size(source, cells=0 if separator == " " else content.count(separator))
    grid = Grid(source, title, [], [], separator, notes)
    for first, last, row in _split(content, separator, source):
        if last > first and _swallows_lines(row, separator):
            raise ValueError(
                f'{source}, line {first} opens a quote (") that is not closed on that line and swallows the rows '
                "below. Close it or remove it."
            )
        if not layout.is_blank(row) and row != [_END]:
            check_size(source, columns=len(row))
            grid.rows.append(row)
            grid.lines.append(first)
    return grid


def _unicode_encoding(data: bytes) -> str | None:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return encoding
    head = data[:4096]
    for encoding, high, low in [("utf-16-le", head[1::2], head[::2]), ("utf-16-be", head[::2], head[1::2])]:
        if high.count(0) > len(high) / 2 > 4 * low.count(0):
            return encoding
    if _is_utf8(data):
        return "utf-8"
    # UTF-8 with a few lines pasted from elsewhere must fail at those lines, not garble all the others.
    lines = [line for line in data[:_SAMPLE].splitlines() if not line.isascii()]
    return "utf-8" if 2 * sum(map(_is_utf8, lines)) >= len(lines) > 0 else None


def _is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def _legacy_encoding(data: bytes, source: str) -> str:
    # Detectors often mistake a few Western accents among ASCII, which is by far the usual case.
    runs = re.findall(rb"[\x80-\xff]+", data[:_SAMPLE])
    if sum(map(len, runs)) <= 1.5 * len(runs) and not re.search(rb"[\x81\x8d\x8f\x90\x9d]", data):
        return "cp1252"
    from charset_normalizer import from_bytes

    words = b" ".join(re.findall(rb"[^,;\t\r\n]{0,40}[\x80-\xff][^,;\t\r\n]*", data[: 1 << 18]))
    best = from_bytes(words, cp_isolation=_LEGACY).best()
    if best is None:
        raise ValueError(f"{source} is not text in any usual encoding. Save it as CSV in UTF-8, or set `encoding`.")
    return str(best.encoding)


def _decode(data: bytes, encoding: str, source: str) -> str:
    try:
        content = data.decode(encoding)
    except LookupError:
        raise ValueError(f"encoding must name an encoding, such as 'cp1252'; got {encoding!r}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{source}, line {line} is not valid {encoding}. Retype it, or set `encoding`.") from None
    if len(re.findall(r"[\x00-\x08\x0e-\x19]", content[:4096])) > 40:
        raise ValueError(f"{source} is not text. Give a CSV, TSV, Excel (.xlsx), Parquet or .npz file.")
    return content.lstrip("\ufeff").rstrip("\x1a")


def _split(content: str, separator: str, source: str) -> Iterator[tuple[int, int, list[str]]]:
    """Each row with its first and last line. A line is added at the end, which an unclosed quote will swallow."""
    lines: Iterator[str] = io.StringIO(content, newline="")
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    reader, done = csv.reader(chain(lines, [_END]), delimiter=separator, skipinitialspace=True), 0
    try:
        for row in reader:
            yield done + 1, reader.line_num, row
            done = reader.line_num
    except csv.Error as error:
        raise ValueError(f'{source}, line {done + 1} cannot be split ({error}). Look for a stray quote (").') from None


def _swallows_lines(row: list[str], separator: str) -> bool:
    inner = (line for cell in row for line in cell.splitlines()[1:-1])
    return row[-1].endswith(_END) or (
        separator != " " and any(line.count(separator) >= max(len(row) - 1, 2) for line in inner)
    )


def _find_separator(sample: str, wanted: Sequence[str]) -> str:
    """The one that shows the wanted names, or else that gives most lines the same number of cells."""

    def merit(separator: str) -> tuple[bool, int, float]:
        rows: list[list[str]] = []
        with suppress(ValueError):  # the rows before a fault still count, and the full read reports it
            rows.extend(row for *_, row in islice(_split(sample, separator, ""), layout.HEAD) if row != [_END])
        rows = [row for row in rows if not layout.is_blank(row)]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if not widths:
            return False, 0, 0.0
        agreeing = widths.most_common(1)[0][1] / len(rows)
        found = layout.find_header(rows, wanted)[1]
        return found > 0, found, agreeing / (2 if separator == " " else 1)

    merits = {separator: merit(separator) for separator in _SEPARATORS if separator in sample}
    best = max(merits, key=merits.__getitem__, default=",")
    return best if merits.get(best, (0, 0, 0))[2] else ","
