"""The file beside an export, which is all that is needed to read and verify a solution. See docs/api/formats.md."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from mtml_convex import __version__
from mtml_convex._storage import dumps
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.problem import Problem
from mtml_convex.solvers.export.program import Readout
from mtml_convex.solvers.export.seal import Seal

SUFFIX = ".sidecar"
VERSION = 2


@dataclass(frozen=True, eq=False)
class Sidecar:
    """What an export meant.

    Attributes:
        problem: The whole problem, even if the export was reduced. None if it cannot be saved.
        caveats: Whether the export was approximate or reduced, in words.
        sha256: The digest of the exported file. None for a script, which is there to be changed.
        seal: What recognises the file's solutions. A script has none, since it saves variables by name.
        readouts: Each free variable in terms of the file's.
    """

    problem: Problem | None
    caveats: tuple[str, ...] = ()
    sha256: str | None = None
    seal: Seal | None = None
    readouts: Mapping[str, Readout] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        return dumps(
            {
                "sidecar_version": VERSION,
                "problem": self.problem,
                "caveats": self.caveats,
                "sha256": self.sha256,
                "seal": None if self.seal is None else asdict(self.seal),
                "variables": {name: _readout_fields(readout) for name, readout in self.readouts.items()},
            }
        )

    @classmethod
    def from_stored(cls, stored: object, path: Path) -> "Sidecar":
        """From what `load` found at `path`."""
        if not isinstance(stored, dict) or not isinstance(version := stored.get("sidecar_version"), int):
            raise ValueError(f"{path} is not the sidecar of an export; it holds a {type(stored).__name__}.")
        if version > VERSION:
            raise ValueError(
                f"{path} is a sidecar of version {version}; mtml-convex {__version__} reads up to version {VERSION}. "
                "Upgrade mtml-convex."
            )
        try:
            seal = None if stored["seal"] is None else Seal(**stored["seal"])
            readouts = {name: _readout(fields, len(seal.cost)) for name, fields in stored["variables"].items() if seal}
            return cls(stored["problem"], tuple(stored["caveats"]), stored["sha256"], seal, readouts)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise ValueError(f"{path} is damaged ({error!r}). Copy it again, or export the problem anew.") from error


def sidecar_path(export: Path) -> Path:
    return export.with_name(export.name + SUFFIX)


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _readout_fields(readout: Readout) -> dict[str, object]:
    matrix = readout.matrix.tocoo()
    entry, column = (np.asarray(axis, dtype=np.int64) for axis in matrix.coords)
    return {
        "shape": readout.shape,
        "entry": entry,
        "column": column,
        "coefficient": matrix.data,
        "constant": readout.constant,
    }


def _readout(fields: Mapping[str, Any], columns: int) -> Readout:
    size = int(np.prod(fields["shape"]))
    matrix = sparse.csr_array((fields["coefficient"], (fields["entry"], fields["column"])), shape=(size, columns))
    return Readout(tuple(fields["shape"]), matrix, checks.finite_array("constant", fields["constant"], (size,)))
