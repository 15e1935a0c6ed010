"""What ties a solution file to the one program that it solves.

Solvers copy no name or comment into their answers, and two exports that differ only in a weight have answers
of the same length. So each export gets a few more variables that touch nothing else, boxed around digits of
the program's hash. Every solver hands those back.
"""

import hashlib
from dataclasses import dataclass

import numpy as np

from mtml_convex.formulations.numerics.arrays import Floats, Ints
from mtml_convex.solvers.export.answers import Answer
from mtml_convex.solvers.export.program import ConeProgram
from mtml_convex.solvers.export.sdpa import block_entries

STAMP_LENGTH = 5
_LEVELS = 32  # so few that the roughest solve still gets each digit right
#: The relative error allowed in the constraints and in the objective that a file states.
_ROUGH = 1e-3


def stamped(program: ConeProgram) -> tuple[ConeProgram, Floats]:
    """The program with the stamp's variables at the end, and their values."""
    digest = hashlib.sha256(repr((program.offset, program.cones)).encode())
    for array in (program.cost, program.b, program.A.data, program.A.indices, program.A.indptr):
        digest.update(np.ascontiguousarray(array).data)
    stamp = (np.frombuffer(digest.digest()[:STAMP_LENGTH], dtype=np.uint8) % _LEVELS + 1) / _LEVELS
    # A box and not an equality, which would leave an SDPA file without an interior point.
    half, unit = 1 / (4 * _LEVELS), np.eye(STAMP_LENGTH)
    bounds = np.concatenate([half - stamp, half + stamp])
    return program.with_variables(np.zeros(STAMP_LENGTH), np.vstack([unit, -unit]), bounds), stamp


@dataclass(frozen=True, eq=False)
class Seal:
    """Enough of a program to recognise its solutions, in a few numbers per variable.

    Attributes:
        stamp: The values of the last variables.
        mixtures: Weighted sums of rows of [A, b]: of the equalities, whose sums are 0; or in an SDPA file of
            all entries, whose values CSDP reports.
        last_block: For an SDPA file, the number and the order of its last block.
    """

    cost: Floats
    offset: float
    stamp: Floats
    mixtures: Floats
    last_block: tuple[int, ...] | None = None

    @classmethod
    def of(cls, program: ConeProgram, stamp: Floats, is_sdpa: bool) -> "Seal":
        if is_sdpa:
            rows, signs, places = block_entries(program.cones)
            last_block = tuple(places[-1, :2].tolist())
        else:
            rows = np.arange(program.cones.zero)
            signs, places, last_block = np.ones(len(rows)), np.column_stack([rows * 0, rows, rows]) + 1, None
        weights = np.array([np.bincount(rows, signs * own, len(program.b)) for own in _mixing(places)])
        mixtures = np.column_stack([weights @ program.A, weights @ program.b])
        return cls(program.cost, program.offset, stamp, mixtures, last_block)

    def check(self, answer: Answer) -> None:
        """Raise ValueError, with a clause that says why, unless `answer` belongs to the program."""
        x = answer.x
        if len(x) != len(self.cost):
            raise ValueError(
                f"it holds {len(x):,} variables and the export has {len(self.cost):,}, "
                "so it is cut short or answers another export"
            )
        if np.abs(x[-len(self.stamp) :] - self.stamp).max() > 1 / (2 * _LEVELS):
            raise ValueError(
                "it lacks this export's stamp, so it answers an export of other data or weights, "
                "or the solver stopped far from any solution"
            )
        if np.abs(x).max() > 1e150:
            raise ValueError(f"it holds a value of size {np.abs(x).max():g}, so it is damaged")
        self._check_end(answer)
        with np.errstate(all="ignore"):  # damage can overflow, which the comparisons then refuse
            self._check_rows(answer)
        self._check_objective(answer)

    def _check_end(self, answer: Answer) -> None:
        if answer.last_entry is None:
            return
        if self.last_block is None:
            raise ValueError("it is CSDP's answer to an SDPA file, and this export is in another format")
        block, order = self.last_block
        if answer.last_entry != (block, order, order):
            raise ValueError("it ends before the last entry of CSDP's dual matrix, so it was cut short")

    def _check_rows(self, answer: Answer) -> None:
        if self.last_block is not None and answer.slack is None:
            return  # a bare vector of variables has nothing to be compared with
        summands = self.mixtures * np.append(answer.x, 1.0)
        errors = summands.sum(axis=1)
        if answer.slack is not None:
            errors -= _mixing(answer.slack[0]) @ answer.slack[1]
        sizes = np.linalg.norm(summands, axis=1) + np.sqrt(np.count_nonzero(self.mixtures, axis=1) + 1)
        error = np.abs(errors / sizes).max()
        if not error <= _ROUGH:
            raise ValueError(
                f"its values miss the export's constraints by {error:.1e} of their size, "
                "so it is damaged, or the solver stopped far from any solution"
            )

    def _check_objective(self, answer: Answer) -> None:
        found = float(self.cost @ answer.x) + self.offset
        size = float(np.abs(self.cost) @ np.abs(answer.x)) + abs(self.offset) + 1e-3
        if answer.objective is not None and abs(found - answer.objective) > _ROUGH * size:
            raise ValueError(
                f"it states the objective {answer.objective:.9g} while its values give {found:.9g}, so it is damaged"
            )


def _mixing(places: Ints) -> Floats:
    """Rows of weights for entries at (block, i, j). Sidecars depend on this formula.

    The first block is summed apart, since its many hinges would drown out damage to the others.
    """
    weights = np.cos(np.outer([1, 2], places @ np.sqrt([1, 2, 3])))
    return np.vstack([weights * (places[:, 0] == 1), weights * (places[:, 0] != 1)])
