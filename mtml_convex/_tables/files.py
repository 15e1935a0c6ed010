"""Opens a table file of any kind. The kind is told from the first bytes, since names often mislead."""

import gzip
import re
import zipfile
from collections import Counter
from io import BytesIO
from pathlib import Path

from mtml_convex._tables import cells, layout, text_files, typed_files, workbooks
from mtml_convex._tables.limits import MOST, check_size, library_errors
from mtml_convex._tables.reading import Dialect, Reading, Sought
from mtml_convex._tables.sheet import Sheet
from mtml_convex.formulations.numerics import checks

_UNREADABLE = {
    rb"\x93NUMPY": "a single NumPy array, with no column names",
    rb"MATLAB 7\.3": "a MATLAB file of version 7.3, not one saved with -v7",
    rb"(?i)<!doctype|<html|<\?xml": "a web page or XML",
    rb'\[?\s*\{\s*"': "JSON",
}
# A text file may begin with any letters, so each of these takes in a byte or a phrase that no header has.
_TYPED = {
    rb"PAR1[\x15\x19]": typed_files.read_parquet,
    rb"<stata_dta>|[\x66-\x73][\x00-\x02]\x01": typed_files.read_stata,
    rb"MATLAB 5\.0 MAT-file": typed_files.read_matlab,
}


def open_sheets(path: Path, sought: Sought, reading: Reading, dialect: Dialect) -> list[Sheet]:
    """The table in a file, or those of several worksheets."""
    sheets = _read(_read_bytes(path), str(path), sought, reading.header, dialect)
    for sheet in sheets:
        sheet.reading, sheet.decimal = reading, dialect.decimal
        sheet.title = sheet.title or cells.text(Path(path.name.removesuffix(".gz")).stem)
        _name_columns(sheet, sought.label)
    return sheets


def _read(data: bytes, source: str, sought: Sought, header: bool, dialect: Dialect) -> list[Sheet]:
    members = _zip_members(data, source)
    if members and all(name.endswith(".npy") for name in members):
        return [typed_files.read_npz(data, source, sought)]
    if data.startswith(b"\xd0\xcf\x11\xe0") or {"xl/workbook.xml", "xl/workbook.bin", "content.xml"} & set(members):
        grids = workbooks.read_workbook(data, source, sought.names, dialect.sheets, "xl/workbook.xml" in members)
        return [layout.to_sheet(grid, sought, header) for grid in grids]
    for start, read in _TYPED.items():
        if re.match(start, data):
            return [read(data, source, sought)]
    kinds = [kind for start, kind in _UNREADABLE.items() if re.match(start, data)]
    if members:
        kinds = ["a model file" if "manifest.json" in members else f"a zip archive of {checks.listing(members, 3)}"]
    if kinds:
        raise ValueError(f"{source} is {kinds[0]}, which cannot be read. Save the table as CSV, .xlsx or Parquet.")
    content, notes = text_files.decode(data, source, dialect.encoding)
    if re.match(r"(?i)(?:\s|%.*+)*+@relation\s", content):
        return [typed_files.read_arff(content, source, notes)]
    return [layout.to_sheet(text_files.read_text(content, source, sought.names, dialect, notes), sought, header)]


def _read_bytes(path: Path) -> bytes:
    check_size(str(path), bytes=path.stat().st_size)
    data = path.read_bytes()
    if data.startswith(b"\x1f\x8b"):
        with library_errors(str(path), "gzip file"), gzip.open(BytesIO(data)) as file:
            data = file.read(MOST["bytes"] + 1)
    check_size(str(path), bytes=len(data))
    return data


def _zip_members(data: bytes, source: str) -> list[str]:
    if not data.startswith(b"PK\x03\x04"):
        return []
    with library_errors(source, "workbook or .npz file"), zipfile.ZipFile(BytesIO(data)) as archive:
        check_size(source, bytes=sum(entry.file_size for entry in archive.infolist()))
        return archive.namelist()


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
    filled = (at for at, name in enumerate(sheet.names) if not name and not layout.is_blank(list(sheet.columns[at])))
    if unnamed := checks.listing(at + 1 for at in filled):
        sheet.notes.append(f"{sheet.source}: left out column {unnamed}, which has no name.")
    sheet.columns = [column for name, column in zip(sheet.names, sheet.columns, strict=True) if name]
    sheet.names = [name for name in sheet.names if name]
