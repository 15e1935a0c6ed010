"""Opens a table file of any kind. The kind is told from the first bytes, since names often mislead."""

import gzip
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd

from mtml_convex._tables import cells, layout
from mtml_convex._tables.limits import MOST, check_size
from mtml_convex._tables.reading import Dialect, Reading
from mtml_convex._tables.sheet import Sheet
from mtml_convex._tables.text_files import read_text
from mtml_convex.formulations.errors import TooLargeError
from mtml_convex.formulations.numerics import checks

_ADVICE = "Save the table as CSV, .xlsx or Parquet."
_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an old Excel file (.xls), or a workbook with a password",
    b"%PDF": "a PDF",
    b"\x93NUMPY": "a single NumPy array, with no column names",
    b"ARROW1": "a Feather file",
    b"<!DOCTYPE": "a web page",
    b"<html": "a web page",
    b"<?xml": "XML",
    b'[{"': "JSON",
    b'{"': "JSON",
}


def open_sheets(path: Path, wanted: Sequence[str], label: str, reading: Reading, dialect: Dialect) -> list[Sheet]:
    """The table in a file, or those of several worksheets. `wanted` are names that its header should have."""
    source, title = str(path), cells.text(Path(path.name.removesuffix(".gz")).stem)
    data = _read_bytes(path, source)
    for start, kind in _UNREADABLE.items():
        if data.startswith(start):
            raise ValueError(f"{source} is {kind}, which cannot be read. {_ADVICE}")
    members = _zip_members(data, source)
    if data.startswith(b"PAR1"):
        sheets = [_read_parquet(data, source, title)]
    elif members and all(name.endswith(".npy") for name in members):
        sheets = [_read_npz(data, source, title, wanted)]
    else:
        grids = _read_grids(data, members, source, title, wanted, dialect)
        sheets = [layout.to_sheet(grid, wanted, label, reading.header) for grid in grids]
    for sheet in sheets:
        sheet.reading, sheet.decimal = reading, dialect.decimal
        _name_columns(sheet, label)
    return sheets


def _read_grids(
    data: bytes, members: list[str], source: str, title: str, wanted: Sequence[str], dialect: Dialect
) -> list[layout.Grid]:
    if not members:
        return [read_text(data, source, title, wanted, dialect)]
    if "xl/workbook.xml" not in members:
        kind = "a model file" if "manifest.json" in members else f"a zip archive of {checks.listing(members, 3)}"
        raise ValueError(f"{source} is not a table but {kind}. {_ADVICE}")
    from mtml_convex._tables.workbooks import WorkbookError, read_workbook

    with _reading(source, "workbook", WorkbookError):
        return read_workbook(data, source, title, wanted, dialect.sheets)


@contextmanager
def _reading(source: str, kind: str, *explained: type[Exception]) -> Iterator[None]:
    """Other libraries raise errors of many types on bad bytes; this turns them into one that names the file."""
    try:
        yield
    except Exception as error:
        if isinstance(error, (TooLargeError, MemoryError, *explained)):
            raise
        raise ValueError(f"{source} is not a readable {kind}: {error}. Copy or save it again.") from error


def _read_bytes(path: Path, source: str) -> bytes:
    check_size(source, bytes=path.stat().st_size)
    data = path.read_bytes()
    if data.startswith(b"\x1f\x8b"):
        with _reading(source, "gzip file"), gzip.open(BytesIO(data)) as file:
            data = file.read(MOST["bytes"] + 1)
    check_size(source, bytes=len(data))
    return data


def _zip_members(data: bytes, source: str) -> list[str]:
    if not data.startswith(b"PK\x03\x04"):
        return []
    with _reading(source, "workbook or .npz file"), zipfile.ZipFile(BytesIO(data)) as archive:
        check_size(source, bytes=sum(entry.file_size for entry in archive.infolist()))
        return archive.namelist()


def _read_parquet(data: bytes, source: str, title: str) -> Sheet:
    from pyarrow import parquet

    with _reading(source, "Parquet file"):
        file = parquet.ParquetFile(BytesIO(data))
        check_size(source, rows=file.metadata.num_rows, columns=file.metadata.num_columns)
        frame = file.read().to_pandas(ignore_metadata=True, integer_object_nulls=True)
    names = ["" if name.startswith("__index_level_") else name for name in frame.columns]
    return _typed_sheet(source, title, zip(names, (_unpacked(column) for _, column in frame.items()), strict=True))


def _unpacked(column: pd.Series) -> np.ndarray:
    """The column's cells; for lists of one length, such as embeddings, a row each."""
    if column.dtype.kind in "iuf":
        return column.to_numpy()
    stored = column.to_numpy(dtype=object)
    is_lists = all(isinstance(cell, np.ndarray) for cell in stored) and len(set(map(len, stored))) == 1
    return np.stack(list(stored)) if is_lists else stored


def _read_npz(data: bytes, source: str, title: str, wanted: Sequence[str]) -> Sheet:
    """The array X gives the features. Without one, every array is a column or a block of columns."""
    with _reading(source, ".npz file of numbers and text"), np.load(BytesIO(data), allow_pickle=False) as archive:
        named = [archive.files[at] for at in cells.match_names(wanted, archive.files).values()]
        arrays = {name: archive[name] for name in (dict.fromkeys(["X", *named]) if "X" in archive else archive)}
        unused = [name for name in archive if name not in arrays]
    if len({array.shape[:1] for array in arrays.values()}) > 1 or any(a.ndim == 0 for a in arrays.values()):
        shapes = checks.listing((f"{name} {array.shape}" for name, array in arrays.items()), quote=False)
        raise ValueError(f"The arrays of {source} must have one entry per row each; got {shapes}.")
    sheet = _typed_sheet(source, title, arrays.items())
    if unused:
        sheet.notes.append(f"{source}: the features are the array X; not used are {checks.listing(unused, 20)}.")
    return sheet


def _typed_sheet(source: str, title: str, arrays: Iterable[tuple[str, np.ndarray]]) -> Sheet:
    names: list[str] = []
    columns: list[np.ndarray] = []
    for name, array in arrays:
        block = array.reshape(len(array), int(np.prod(array.shape[1:])))
        check_size(source, rows=len(block), columns=len(columns) + block.shape[1])
        names += [name] if block.shape[1] == 1 else [f"{name}{at}" for at in range(block.shape[1])]
        columns += map(_stored, block.T)
    if not columns or not len(columns[0]):
        raise ValueError(f"{source} has no rows.")
    return Sheet(source, title, [cells.text(name) for name in names], columns, np.arange(1, len(columns[0]) + 1))


def _stored(column: np.ndarray) -> np.ndarray:
    if column.dtype.kind in "iuf":
        return column
    series = pd.Series(column).astype(object)
    return np.array(["" if absent else _cell(c) for c, absent in zip(series, series.isna(), strict=True)], dtype=object)


def _cell(value: object) -> object:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return float(value) if isinstance(value, Decimal) else value if type(value) in (int, float) else str(value)


def _name_columns(sheet: Sheet, label: str) -> None:
    """Make repeated names distinct, and let go of columns with no name."""
    seen: Counter[str] = Counter()
    for at, name in enumerate(sheet.names):
        seen[name] += 1
        if name and seen[name] > 1:
            if cells.name_key(name) == cells.name_key(label):
                raise ValueError(f"{sheet.source} has two columns named {name!r}. Rename the one that is no label.")
            sheet.names[at] = f"{name} ({seen[name]})"
            sheet.notes.append(f"{sheet.source}: column {at + 1} repeats a name, and is called {sheet.names[at]!r}.")
    unnamed = [
        at + 1 for at, name in enumerate(sheet.names) if not name and not layout.is_blank(list(sheet.columns[at]))
    ]
    if unnamed:
        sheet.notes.append(f"{sheet.source}: left out column {checks.listing(unnamed)}, which has no name.")
    sheet.columns = [column for name, column in zip(sheet.names, sheet.columns, strict=True) if name]
    sheet.names = [name for name in sheet.names if name]
