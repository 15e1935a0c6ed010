"""What an experiment is made of."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

import numpy as np

import mtml_convex as mc

Embed = Callable[[Hashable, np.ndarray], np.ndarray]
Setting = Mapping[str, Any]
HeldOut = Literal["validation", "test"]
#: Figures in per cent, by case: a task, a score or a training size.
Scores = dict[str, float]


class Sharing(StrEnum):
    """The three baselines, the methods that they are set against, and whatever else is shown for reference."""

    EUCLIDEAN = "Euclidean"
    PER_TASK = "Per task"
    SHARED = "Shared"
    MULTI_TASK = "Multi-task"
    REFERENCE = "Reference"


BASELINES = (Sharing.EUCLIDEAN, Sharing.PER_TASK, Sharing.SHARED)


@dataclass(frozen=True)
class Fit:
    """A model that the trial can score, and the solves that it came from."""

    model: Any
    results: Sequence[mc.Result] = ()


@dataclass(frozen=True)
class Learner:
    """`fit(train, seed, **setting)` is tried at each setting of `grid`. Of equally good ones the first is taken."""

    name: str
    sharing: Sharing
    fit: Callable[..., Fit]
    grid: Sequence[Setting] = ({},)


@dataclass(frozen=True)
class Trial:
    """One split. Learners get `train` alone; only `score` holds the validation and the test rows."""

    train: mc.Tasks
    learners: Sequence[Learner]
    score: Callable[[Any, HeldOut], Scores]


@dataclass(frozen=True)
class Claim:
    """In each of `cases`, `method` is on average better than `rival`: another row of the table, or a fixed figure.

    With `slack`, it may instead be worse by up to that many paired standard errors.
    """

    method: str
    rival: str | float
    cases: Sequence[str]
    slack: float = 0.0


@dataclass(frozen=True)
class Experiment:
    """Trials for each seed, and how to report them.

    Attributes:
        description: The protocol, in Markdown.
        trials: From the data folder and a seed, trials that each score some of the cases.
        heading: What the cases are.
        claims: What must hold for the command to succeed.
        published: Other people's figures, by column heading and case.
    """

    description: str
    trials: Callable[[Path | None, int], Iterable[Trial]]
    heading: str
    higher_is_better: bool = False
    claims: Sequence[Claim] = ()
    published: Mapping[str, Scores] = field(default_factory=dict)
