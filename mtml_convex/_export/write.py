"""`export`: plans a file, and writes it with its sidecar."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from mtml_convex import __version__
from mtml_convex._export.formats import Format, in_words, script_bytes
from mtml_convex._export.reduction import choose_working_set
from mtml_convex._export.sidecar import Sidecar, digest, sidecar_path
from mtml_convex._outputs import EXPORT, SIDECAR, check_output, replacing
from mtml_convex.formulations import Problem
from mtml_convex.formulations.errors import TooLargeError, UnsupportedError, warn
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.program import Program
from mtml_convex.solvers.core.result import Result
from mtml_convex.solvers.exact.cone_kinds import cones_of_variables
from mtml_convex.solvers.exact.points import feature_units
from mtml_convex.solvers.exact.size import Size, estimate, metric_width
from mtml_convex.solvers.exact.translation import translatable, translate
from mtml_convex.solvers.exact.working_set import WorkingSet
from mtml_convex.solvers.export.algebraic import with_cones_of_variables
from mtml_convex.solvers.export.elimination import without_equalities
from mtml_convex.solvers.export.from_cvxpy import translated_program
from mtml_convex.solvers.export.mosek_files import import_mosek
from mtml_convex.solvers.export.script import draft_script, script_text
from mtml_convex.solvers.export.seal import STAMP_LENGTH, Seal, stamped
from mtml_convex.solvers.export.text import write_text

#: Writes the file at a path, with these notes at its head.
Writer: TypeAlias = Callable[[Path, Sequence[str]], None]

_CHECKSUM = "# A new export replaces this script only while it has this checksum: "


@dataclass(frozen=True)
class Export:
    """What `export` wrote.

    Attributes:
        path: The exported file.
        sidecar: The file beside it, which `read_solution` needs.
        size: The bytes of the file at `path`.
        approximate: Whether a cone was replaced by an approximation.
        reduced: Whether the file holds only a working set of the pairs or triplets.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> problem = F.mt_lmnn(mc.datasets.digit_tasks(2, classes=2, per_class=6, n_features=3)[0])
        >>> mc.export(problem, "p.cbf").sidecar.name
        'p.cbf.sidecar'
    """

    path: Path
    sidecar: Path
    size: int
    approximate: bool
    reduced: bool


def export(
    problem: Problem,
    path: str | os.PathLike[str],
    *,
    working_set: bool | Result | Mapping[str, ArrayLike] = False,
    max_size: float = 1.0,
) -> Export:
    """Write a convex problem for another solver. This takes no solver and no licence.

    A second file, named like the first plus ".sidecar", holds the problem with its data. Keep it:
    `read_solution` needs it. An earlier export is replaced only once both new files are complete.

    Args:
        problem: A convex `Problem`.
        path: Its ending chooses the format: ".cbf", ".dat-s" (SDPA), ".mps", ".lp", ".mat" (SeDuMi), or MOSEK's
            ".ptf" or ".task", each optionally with ".gz"; or ".py", for a stand-alone CVXPY script.
        working_set: Write only the pairs and triplets that matter near a rough answer: a `Result`, variables
            by name, or True to solve for one. `verify` still judges against the whole problem.
        max_size: In gigabytes. A file expected to be larger is refused before anything is built.

    Returns:
        The two files, the size, and whether the export is approximate or reduced.

    Raises:
        FileExistsError: If `path` holds a file that is no export, such as a table or a script of your own.
        UnsupportedError: If the format cannot hold the problem; the message names one that can.
        TooLargeError: Beyond `max_size`, with the expected size.

    Examples:
        >>> import mtml_convex as mc
        >>> from mtml_convex import formulations as F
        >>> problem = F.mt_lmnn(mc.datasets.digit_tasks(2, classes=2, per_class=6, n_features=3)[0])
        >>> written = mc.export(problem, "p.dat-s")
        >>> written.approximate, written.reduced
        (False, False)
    """
    checks.number("max_size", max_size, above=0)
    plan = Plan.of(problem, path, working_set)
    plan.check_size(max_size)
    return plan.write()


@dataclass(frozen=True, eq=False)
class Plan:
    """An export whose size is known and of which nothing is built yet."""

    problem: Problem
    program: Program
    path: Path
    format: Format
    working_set: WorkingSet

    @classmethod
    def of(cls, problem: Problem, path: str | os.PathLike[str], working_set: object) -> Plan:
        program = translatable(problem)
        if not problem.free:
            raise ValueError("Every variable of the problem is fixed, so there is nothing to solve for.")
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"path must be a file name, as in export(problem, 'p.cbf'); got {type(path).__name__}.")
        path = Path(path).expanduser()
        form = Format.of(path)
        form.check_cones(cones_of_variables(problem))
        check_output(path, EXPORT)
        check_output(sidecar_path(path), SIDECAR)
        _keep_a_changed_script(path, form)
        if form.needs_mosek:
            import_mosek()
        is_whole = working_set is False or working_set is None
        return cls(
            problem,
            program,
            path,
            form,
            {} if is_whole else choose_working_set(program, working_set, not form.is_script),
        )

    @cached_property
    def size(self) -> Size:
        size = estimate(self.program, self.working_set)
        if self.format.has_equalities:
            return size
        # With no equalities, each comparison has a dense row of its own.
        width = metric_width(self.program)
        return replace(size, nonzeros=max(size.nonzeros, size.comparisons * (width + 3)))

    @property
    def expected_bytes(self) -> float:
        tasks = self.problem.tasks
        size = self.size
        if self.format.is_script:
            return script_bytes(sum(len(task.rows) for task in tasks) * tasks.n_features, size.comparisons)
        return self.format.bytes_per_nonzero * size.nonzeros

    def describe(self) -> str:
        size = self.size
        memory = "" if self.format.is_script else f", and about {in_words(size.gigabytes() * 1e9)} of memory to write"
        return (
            f"{self.path.name} holds {size.comparisons:,} pairs or triplets and takes about "
            f"{in_words(self.expected_bytes)}{memory}."
        )

    def write(self) -> Export:
        writer, sidecar, approximations = self._as_script() if self.format.is_script else self._as_cones()
        caveats = (*(f"APPROXIMATE: {note}" for note in dict.fromkeys(approximations)), *self._reduction())
        sidecar = replace(sidecar, caveats=caveats)
        with replacing(sidecar_path(self.path), SIDECAR) as sidecar_draft, replacing(self.path, EXPORT) as draft:
            writer(draft, self._notes(sidecar))
            sidecar = sidecar if self.format.is_script else replace(sidecar, sha256=digest(draft))
            content, omissions = _stored(sidecar)
            sidecar_draft.write_bytes(content)
        for note in (*caveats, *omissions):
            warn(f"{self.path.name}: {note}", UserWarning)
        size = self.path.stat().st_size
        return Export(self.path, sidecar_path(self.path), size, bool(approximations), bool(self.working_set))

    def check_size(self, max_size: float) -> None:
        if self.expected_bytes > max_size * 1e9:
            reduce = "Export the reduced problem with working_set=True (--working-set), or use"
            raise TooLargeError(
                f"{self.describe()} The limit is {in_words(max_size * 1e9)}. {'Use' if self.working_set else reduce} "
                "fewer features or rows, or raise max_size (--max-size), which is in gigabytes."
            )

    def _as_script(self) -> tuple[Writer, Sidecar, Sequence[str]]:
        draft = draft_script(self.program, self.working_set)
        return (
            lambda path, notes: write_text(path, [_with_checksum("".join(script_text(draft, notes)))]),
            Sidecar(self.problem),
            draft.approximations,
        )

    def _as_cones(self) -> tuple[Writer, Sidecar, Sequence[str]]:
        units = feature_units(self.problem.tasks)
        translation = translate(self.program, self.working_set, memory_limit=np.inf, units=units)
        form = self.format
        program, readouts = translated_program(translation, quadratic=form.is_algebraic)
        form.check_cones(program.cones.kinds())
        if not form.has_equalities:
            program, readouts = without_equalities(program, readouts)
        if not form.has_constant:
            program = program.without_offset()
        if form.is_algebraic:
            program = with_cones_of_variables(program)
        program, stamp = stamped(program)

        def write(path: Path, notes: Sequence[str]) -> None:
            assert form.write is not None
            form.write(program, notes, path, form.gzipped)

        seal = Seal.of(program, stamp, is_sdpa=not form.has_equalities, by_name=form.is_algebraic)
        return write, Sidecar(self.problem, seal=seal, readouts=readouts), translation.approximations

    def _reduction(self) -> list[str]:
        if not self.working_set:
            return []
        kept, whole = (estimate(self.program, chosen).comparisons for chosen in (self.working_set, None))
        return [
            f"REDUCED: The file holds a working set of {kept:,} of the {whole:,} pairs or triplets, so its optimum "
            "is a lower bound. An answer is verified against the whole problem."
        ]

    def _notes(self, sidecar: Sidecar) -> list[str]:
        problem = self.problem
        notes = [
            f"{problem.name!r} with {problem.tasks.n_features} features, written by mtml-convex {__version__}.",
            f"Tasks: {checks.listing(problem.tasks.names, most=20)}.",
            *sidecar.caveats,
        ]
        if sidecar.seal is not None:
            notes.append(
                f"The last {STAMP_LENGTH} variables are a stamp by which 'mtml verify' knows a solution of this file."
            )
        return notes


def _with_checksum(script: str) -> str:
    return f"{script}{_CHECKSUM}{hashlib.sha256(script.encode()).hexdigest()[:16]}\n"


def _keep_a_changed_script(path: Path, form: Format) -> None:
    """A script is there to be changed by hand, and a new export must not undo that work."""
    if not (form.is_script and path.is_file()):
        return
    text = path.read_text(encoding="utf-8", errors="replace")
    if text and text != _with_checksum(text.rpartition(_CHECKSUM)[0]):
        raise FileExistsError(
            f"Cannot write {path}: it may have been changed since it was exported, so it is kept. Choose another "
            "name, or delete the file first."
        )


def _stored(sidecar: Sidecar) -> tuple[bytes, list[str]]:
    """The sidecar's bytes, and a warning if it has to go without the problem."""
    try:
        return sidecar.to_bytes(), []
    except TooLargeError:
        raise
    except UnsupportedError as error:
        note = f"The sidecar cannot hold the problem, so verify the answer in Python with read_solution. {error}"
        return replace(sidecar, problem=None).to_bytes(), [note]
