"""Tries every setting of some paths, and looks past an end that turns out to be the best."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from numbers import Real

from mtml_convex._compare.estimates import ByTask, estimate
from mtml_convex._compare.folds import Folds, Trial, pooled
from mtml_convex._compare.paths import Path

_MOST_STEPS_BEYOND = 4


@dataclass(frozen=True, eq=False)
class Entry:
    """A path of one setting, and how it did. `at_edge` names arguments whose better values may lie beyond it."""

    path: Path
    trial: Trial
    at_edge: tuple[str, ...] = ()

    @property
    def errors(self) -> ByTask:
        return pooled(self.trial)


def least(entries: Sequence[Entry], names: Sequence[Hashable]) -> Entry:
    """The entry of least error; of several the first, which on a default path is the most regularised."""
    return min(entries, key=lambda entry: estimate(entry.errors, names).mean)


def explore(folds: Folds, paths: Sequence[Path], names: Sequence[Hashable], *, detailed: bool = False) -> list[Entry]:
    found = []
    for path, trials in zip(paths, folds.run(paths, names, detailed=detailed), strict=True):
        entries = [Entry(path.only(step), trial) for step, trial in enumerate(trials)]
        if not path.open_ended:
            entries = [replace(entry, at_edge=_edges(path, entry.path)) for entry in entries]
        elif len(entries) > 1 and (best := least(entries, names)) in (entries[0], entries[-1]):
            end = 0 if best is entries[0] else -1
            for steps in range(1, _MOST_STEPS_BEYOND + 1):
                further = path.beyond(end, steps)
                edge = tuple(further.settings[0]) * (steps == _MOST_STEPS_BEYOND)
                entries.append(Entry(further, folds.run([further], names, detailed=detailed)[0][0], edge))
                if least(entries, names) is not entries[-1]:
                    break
        found += entries
    return found


def _edges(grid: Path, one: Path) -> tuple[str, ...]:
    """The arguments at the least or the greatest of three or more numbers. Nothing lies below 0."""
    edges = []
    for name, value in one.settings[0].items():
        tried = {setting[name] for setting in grid.settings if isinstance(setting.get(name), Real)}
        if len(tried) > 2 and isinstance(value, Real) and value and value in (min(tried), max(tried)):
            edges.append(name)
    return tuple(edges)
