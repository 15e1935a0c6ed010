"""Named arrays out of the files of NumPy, MATLAB and Octave, and out of CSV. Nothing in them is ever run."""

import csv
import io
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from mtml_convex._export.mat_to_npz import flattened
from mtml_convex._export.octave_text import is_octave_text, parse_octave
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.solvers.export.answer import is_number

ARRAY_SUFFIXES = (".npy", ".npz", ".mat", ".csv", ".tsv")


_ENOUGH_TO_TELL = 1 << 20


def holds_arrays(path: Path) -> bool:
    """As against a solver's own file."""
    return path.suffix.lower() in ARRAY_SUFFIXES or is_from_matlab(path)


def is_from_matlab(path: Path) -> bool:
    """Or from Octave, whose text can go under any name."""
    with path.open("rb") as file:
        start = file.read(_ENOUGH_TO_TELL)
    is_text = path.suffix.lower() not in ARRAY_SUFFIXES and (is_octave_text(start) or _is_grid(start, least_columns=2))
    return is_text or path.suffix.lower() == ".mat"


def read_arrays(path: Path) -> dict[str, Floats | list[Floats]]:
    """The file's arrays by name. A lone one takes the file's name, and a MATLAB cell array becomes a list.

    A struct's fields are named STRUCT.FIELD. Those that hold no finite real numbers come back empty.
    """
    suffix, content = path.suffix.lower(), path.read_bytes()
    try:
        if suffix in (".npy", ".npz"):
            return {name: _real(name, value) for name, value in _numpy(content, path.stem).items()}
        if is_octave_text(content):
            variables = parse_octave(content.decode("latin-1").replace("\r\n", "\n"))
            return _gathered(item for name, value in variables.items() for item in flattened(name, value))
        if suffix == ".mat" and not _is_grid(content, least_columns=1):
            return _gathered(_matlab(content).items())
        if suffix not in (".csv", ".tsv") and not content.endswith(b"\n"):
            raise ValueError("it ends in the middle of a line, so it was probably cut short")
        return {path.stem: _real(path.stem, _delimited(content.decode("utf-8-sig")))}
    except Exception as error:  # the libraries' parsers fail on damaged files in a dozen different ways
        reason = str(error).rstrip(".") or type(error).__name__
        raise ValueError(f"Cannot read {path} as a {suffix or 'text'} file of numbers: {reason}.") from error


def _is_grid(content: bytes, least_columns: int) -> bool:
    """Whether it starts with two rows of numbers of one length, as `save -ascii` writes them."""
    rows = [line.decode("latin-1").split() for line in content.split(b"\n", 2)[:2]]
    return len(rows) == 2 and len(rows[0]) == len(rows[1]) >= least_columns and all(map(is_number, rows[0]))


def _gathered(flat: Iterable[tuple[str, np.ndarray]]) -> dict[str, Floats | list[Floats]]:
    found: dict[str, Any] = {}
    for key, value in flat:
        name, _, place = key.rpartition("/")
        is_unusable_field = "." in name and (value.dtype.kind not in "biuf" or not np.isfinite(value).all())
        array = np.empty(0) if is_unusable_field else _real(name, value)
        found[name] = [*found.get(name, []), array] if place else array
    return found


def _numpy(content: bytes, stem: str) -> dict[str, np.ndarray]:
    if not content.startswith((b"\x93NUMPY", b"PK")):
        raise ValueError("it was not written by numpy.save or numpy.savez")
    loaded = np.load(io.BytesIO(content), allow_pickle=False)
    return {stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)


def _matlab(content: bytes) -> dict[str, np.ndarray]:
    if content.startswith(b"MATLAB 7.3"):
        raise ValueError("it is in MATLAB's version 7.3. Write it with save(..., '-v7')")
    converter = [sys.executable, "-P", str(Path(__file__).with_name("mat_to_npz.py"))]
    run = subprocess.run(converter, input=content, capture_output=True)
    if run.returncode:
        raise ValueError(run.stderr.decode(errors="replace").strip()[:300] or "it is damaged")
    return _numpy(run.stdout, "")


def _delimited(text: str) -> Floats:
    """Rows of numbers, less any heading and any column of row labels, as pandas and R write those."""
    lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
    if not lines:
        raise ValueError("it is empty")
    delimiter = next((mark for mark in "\t;," if mark in lines[-1]), None)
    rows = list(csv.reader(lines, delimiter=delimiter)) if delimiter else [line.split() for line in lines]
    if len({len(row) for row in rows}) > 1:
        raise ValueError(f"its rows differ in length, from {min(map(len, rows))} to {max(map(len, rows))}")
    first = rows[0]
    if first[0] == "":
        rows = [row[1:] for row in rows[1:]]
    elif not any(map(_is_numeric, first)) or (len(first) > 1 and _counts_columns(first, len(rows))):
        rows = rows[1:]
    return np.array([[float(cell.replace(",", ".")) for cell in row] for row in rows], ndmin=2)


def _is_numeric(cell: str) -> bool:
    return cell.strip().lower().lstrip("+-").startswith((*"0123456789.", "nan", "inf"))


def _counts_columns(first: list[str], rows: int) -> bool:
    """Whether this is pandas' heading 0, 1, 2, … and not the first row of a square matrix."""
    return first == [str(column) for column in range(len(first))] and rows != len(first)


def _real(name: str, array: np.ndarray) -> Floats:
    if array.dtype.kind not in "biufc":
        raise ValueError(f"{name} must hold numbers, or be a cell array or struct of matrices. Save only the matrices")
    return checks.finite_array(name, array)
