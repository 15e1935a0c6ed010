"""What the automatic model chose, and that in words."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from mtml_convex._auto.candidates import Candidate
from mtml_convex._auto.scaling import Scaling
from mtml_convex._estimators.votes import Vote

_FAMILIES = {
    "euclidean": "Euclidean distance",
    "covariance": "the inverse of the spread within classes",
    "convex": "convex fits that draw each class together",
}
_CLEAR = 2.0  # standard errors


@dataclass(frozen=True, eq=False)
class Choice:
    """The outcome of the search.

    Attributes:
        metric: Each candidate's share in the average metric.
        rows: How many rows were held out.
        error: The share of those that the choice predicts wrongly.
        error_alone: The same for the best that the tasks can do without each other.
        lead: By how many standard errors the choice's Brier score is better than that one's.
        cut_short: Whether a limit kept some candidates out.
    """

    scaling: Scaling
    metric: Mapping[Candidate, float]
    votes: tuple[Vote, ...]
    rows: int = 0
    error: float | None = None
    error_alone: float | None = None
    lead: float | None = None
    cut_short: bool = False

    def sentences(self) -> list[str]:
        scaling = (
            "Each feature is standardised" if self.scaling.standardised else "The features keep their relative sizes"
        )
        if self.scaling.basis is not None:
            scaling += f", and {self.scaling.basis.shape[1]} principal components are kept"
        metric = _parts((_FAMILIES[one.family], share) for one, share in self.metric.items())
        vote = _parts(("the class means" if v.width is None else "nearby rows", v.share) for v in self.votes)
        lines = [f"{scaling}.", f"The metric is {metric}.", f"The vote goes by {vote}."]
        if borrowed := sum(vote.share for vote in self.votes if vote.borrow):
            lines.append(f"Other tasks' rows of the same label have a say in {borrowed:.0%} of the vote.")
        if self.error is not None:
            lines.append(
                f"The error on {self.rows:,} held-out rows is {self.error:.1%}. They also guided the choice, so it is "
                "a little optimistic."
            )
        else:
            lines.append("No class has rows enough to hold one out, so these are defaults and are not calibrated.")
        if self.lead is not None:
            verdict = "helped" if self.lead > _CLEAR else "hurt" if self.lead < -_CLEAR else "made no clear difference"
            lines.append(
                f"Sharing {verdict}, judged by the probabilities. With each task alone the error is "
                f"{self.error_alone:.1%}."
            )
        if self.cut_short:
            lines.append("Some metrics were left out, since their fits did not finish. Raise time_limit or max_iter.")
        return lines


def _parts(shares: Iterable[tuple[str, float]]) -> str:
    totals: dict[str, float] = defaultdict(float)
    for name, share in shares:
        totals[name] += share
    ranked = sorted(totals, key=lambda name: -totals[name])
    if len(ranked) == 1:
        return ranked[0]
    *most, last = (f"{name} ({totals[name]:.0%})" for name in ranked)
    return f"a blend of {', '.join(most)} and {last}"
