"""Lines of text for the writers, a block at a time, so that no file is ever whole in memory."""

import gzip
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from scipy import sparse

from mtml_convex.formulations.numerics.arrays import Floats, Ints

_BLOCK = 1 << 14
_WIDTH = 100  # CBF limits the length of a line


def write_text(path: Path, blocks: Iterable[str], compress: bool = False) -> None:
    """Write UTF-8 with Unix line ends."""
    write_bytes(path, (block.encode() for block in blocks), compress)


def write_bytes(path: Path, blocks: Iterable[bytes], compress: bool) -> None:
    """The same blocks give the same file: gzip gets no name and no date."""
    with path.open("wb") as file:
        if compress:
            with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as packed:
                packed.writelines(blocks)
        else:
            file.writelines(blocks)


def comments(notes: Iterable[str], marker: str) -> Iterator[str]:
    """Short comment lines of printable ASCII, so that no name in a note can end the comment."""
    for note in notes:
        for line in textwrap.wrap(printable(note), _WIDTH):
            yield f"{marker} {line}\n"


def printable(text: str) -> str:
    """`text` with Python's escapes for everything but printable ASCII."""
    return "".join(c if " " <= c <= "~" else c.encode("unicode_escape").decode() for c in text)


def table(*columns: np.ndarray) -> Iterator[str]:
    """A line for each row of these columns. Floats get the shortest digits that read back exactly."""
    line = " ".join(["%r"] * len(columns)) + "\n"
    for start in range(0, len(columns[0]), _BLOCK):
        rows = zip(*(column[start : start + _BLOCK].tolist() for column in columns), strict=True)
        yield "".join([line % row for row in rows])


def entries(matrix: sparse.csr_array | sparse.csc_array) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Blocks of (row, column, value) of a CSR matrix, or of (column, row, value) of a CSC one."""
    for start in range(0, matrix.nnz, _BLOCK):
        places = np.arange(start, min(start + _BLOCK, matrix.nnz))
        yield np.searchsorted(matrix.indptr, places, side="right") - 1, matrix.indices[places], matrix.data[places]
