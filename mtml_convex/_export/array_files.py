"""Named arrays out of .npy, .npz, .mat and CSV files. Nothing in them is ever run."""

import csv
import io
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats

ARRAY_SUFFIXES = (".npy", ".npz", ".mat", ".csv", ".tsv")


def read_arrays(path: Path) -> dict[str, Floats | list[Floats]]:
    """The file's arrays by name. A lone one takes the file's name, and a MATLAB cell array becomes a list."""
    suffix, content = path.suffix.lower(), path.read_bytes()
    try:
        if suffix == ".mat":
            found = _matlab(content)
        elif suffix in (".npy", ".npz"):
            found = _numpy(content, path.stem)
        else:
            found = {path.stem: _delimited(content.decode("utf-8-sig"))}
        return {
            name: [_real(name, item) for item in value] if isinstance(value, list) else _real(name, value)
            for name, value in found.items()
        }
    except Exception as error:  # the libraries' parsers fail on damaged files in a dozen different ways
        reason = str(error).rstrip(".") or type(error).__name__
        raise ValueError(f"Cannot read {path} as a {suffix} file of numbers: {reason}.") from error


def _numpy(content: bytes, stem: str) -> dict[str, np.ndarray]:
    if not content.startswith((b"\x93NUMPY", b"PK")):
        raise ValueError("it was not written by numpy.save or numpy.savez")
    loaded = np.load(io.BytesIO(content), allow_pickle=False)
    return {stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)


def _matlab(content: bytes) -> dict[str, Any]:
    if content.startswith(b"MATLAB 7.3"):
        raise ValueError("it is in MATLAB's version 7.3. Write it with save(..., '-v7')")
    converter = [sys.executable, "-P", str(Path(__file__).with_name("mat_to_npz.py"))]
    run = subprocess.run(converter, input=content, capture_output=True)
    if run.returncode:
        raise ValueError(run.stderr.decode(errors="replace").strip()[:300] or "it is damaged")
    found: dict[str, Any] = {}
    for key, value in _numpy(run.stdout, "").items():
        name, _, place = key.rpartition("/")
        found[name] = [*found.get(name, []), value] if place else value
    return found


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
        raise ValueError(f"{name} must hold numbers; it holds {array.dtype}. Save only the matrices")
    return checks.finite_array(name, array)
