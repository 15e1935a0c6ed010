"""The formats of an export, chosen by the file's name."""

from dataclasses import dataclass
from pathlib import Path

from mtml_convex.formulations.numerics import checks

# Generous means, over the digits of a coefficient and of its indices.
_BYTES_PER_NONZERO = {".cbf": 34, ".dat-s": 44, ".ptf": 34, ".task": 24}
_GZIP_RATIO = 0.45
SUFFIXES = (*_BYTES_PER_NONZERO, ".py")


@dataclass(frozen=True)
class Format:
    suffix: str
    gzipped: bool

    @classmethod
    def of(cls, path: Path) -> "Format":
        name = path.name.lower()
        found = cls(Path(name.removesuffix(".gz")).suffix, name.endswith(".gz"))
        if found.suffix not in SUFFIXES or (found.is_script and found.gzipped):
            raise ValueError(
                f"The name of an export must end in one of {checks.listing(SUFFIXES, quote=False)}, and all but .py "
                f"may add .gz; got {path.name!r}."
            )
        return found

    @property
    def is_script(self) -> bool:
        return self.suffix == ".py"

    @property
    def needs_mosek(self) -> bool:
        return self.suffix in (".ptf", ".task")

    @property
    def is_sdpa(self) -> bool:
        return self.suffix == ".dat-s"

    @property
    def bytes_per_nonzero(self) -> float:
        return _BYTES_PER_NONZERO[self.suffix] * (_GZIP_RATIO if self.gzipped else 1.0)


def script_bytes(table_entries: int, comparisons: int) -> float:
    """About how long a script is: its code, the rows as text, and a few row numbers for each comparison."""
    return 3500.0 + 22 * table_entries + 15 * comparisons


def in_words(size: float) -> str:
    """A number of bytes, to three digits."""
    unit, scale = next(((u, s) for u, s in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)) if size >= s), ("kB", 1e3))
    return f"{float(f'{size / scale:.3g}'):g} {unit}"
