"""The estimator."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from mtml_convex._auto import candidates
from mtml_convex._auto.candidates import EUCLIDEAN, FAMILIES, Convex, Metrics
from mtml_convex._auto.choice import Choice
from mtml_convex._auto.search import Search
from mtml_convex._estimators import limits, votes
from mtml_convex._estimators.base import MetricEstimator
from mtml_convex._estimators.learner import Learner, parameters, solution
from mtml_convex._estimators.linear import OnDemand
from mtml_convex._estimators.votes import Vote, Voters
from mtml_convex._solve import solve
from mtml_convex._subsets import share_rows
from mtml_convex.formulations import PSD, Problem
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import ConvergenceWarning, UnsupportedError, warn
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.formulations.term import Objective
from mtml_convex.solvers.core import interrupts
from mtml_convex.solvers.core.result import Result, Status

_WIDTHS: dict[str, tuple[float | None, ...]] = {"auto": (None, 1.0, 0.3, 0.1), "mean": (None,), "soft": (1.0, 0.3, 0.1)}


@parameters
class AutoMetric(MetricEstimator):
    """Scales the features, and chooses the metric, the sharing and the vote by cross-validation.

    Its probabilities are calibrated on the folds, and `explain` says what it chose. `fits_` holds the certified
    `Result` of each convex fit that went into the metric.

    Attributes:
        task_column: The name or position of the task column in X.
        families: The kinds of metric to try, among "euclidean", "covariance" and "convex".
        vote: "auto" tries both "mean" and "soft".
        borrow: The weight in the vote of other tasks' rows of the same label. None tries 0, 0.1 and 1.
        cv: How many folds. None takes 3 to 5, by the size of the classes.
        time_limit: Seconds for the whole fit. Candidates that do not fit in are left out, with a warning.
        tol: The gap to prove in the final convex fits.
    """

    task_column: str | int | None = field(default=None, kw_only=False)
    families: Sequence[str] = FAMILIES
    vote: str = "auto"
    borrow: float | None = None
    cv: int | None = None
    time_limit: float | None = 300.0
    tol: float = 1e-3

    _votes = tuple(_WIDTHS)

    def explain(self) -> str:
        """What was chosen, how well it did on held-out rows, whether sharing helped, and what is proven."""
        check_is_fitted(self)
        return "\n".join(self.result_.notes)

    @property
    def metrics_(self) -> Mapping[Hashable, Floats]:
        """Each task's matrix on the features as they were given, or as your preprocessor left them."""
        return OnDemand(self.task_names_, lambda name: (root := self._linear_map(name, reduced=False)) @ root.T)

    def _fit(self, fresh: Learner, tasks: Tasks, started: float, **solving: object) -> Self:
        assert isinstance(fresh, AutoMetric)
        if self.warm_start is not False:
            raise ValueError(f"AutoMetric searches afresh, so warm_start must be False; got {self.warm_start!r}.")
        with interrupts.held(waits=False):
            search = fresh._search(tasks, started, solving)
            fresh.choice_ = search.run(tasks)
            result, fresh.fits_ = fresh._blend(
                fresh.choice_.scaling.apply(tasks), None, **search.solving, time_limit=search.seconds_left()
            )
        if fresh.choice_.cut_short:
            warn(fresh.choice_.sentences()[-1], ConvergenceWarning)
        return self._adopt(fresh, replace(result, notes=(*fresh.choice_.sentences(), *result.notes)))

    def _search(self, tasks: Tasks, started: float, changes: Mapping[str, object]) -> Search:
        limits.check_tasks(tasks, 0)
        if not all(task.has_labels for task in tasks):
            raise ValueError("AutoMetric needs class labels; got pairs or triplets. Use TML or MTLMNN for those.")
        if not any(len(task.labels.classes) > 1 for task in tasks):
            raise ValueError("Nothing can be learnt from tasks of one class each. Some task must have two.")
        named = [self.families] if isinstance(self.families, str) else list(self.families)
        families = [checks.choice("Each of families", family, FAMILIES) for family in named or [""]]
        options = self._solving()
        options.update({name: value for name, value in changes.items() if name != "warm_start"})
        checks.number("tol", options["tol"], least=0)
        limit = options.pop("time_limit")
        deadline = None if limit is None else started + checks.number("time_limit", limit, least=0)
        weights = (0.0, 0.1, 1.0) if self.borrow is None else (float(self.borrow),)
        tried = [
            Vote(width, weight, aligned)
            for weight in ((0.0,) if share_rows(tasks) else weights)
            for aligned in (False, True)[: 1 + bool(weight)]
            for width in _WIDTHS[self.vote]
        ]
        cv = None if self.cv is None else checks.integer("cv", self.cv, least=2)
        return Search(families, tried, cv, options["random_state"], deadline, options)

    def _solving(self) -> dict[str, Any]:
        return {name: value for name, value in self._arguments(solve).items() if name != "warm_start"}

    def _blend(self, tasks: Tasks, fitted: Result | None, **solving: Any) -> tuple[Result, list[Result]]:
        """The chosen metric for these tasks, and the convex fits in it. What `fitted` shares is held fixed."""
        self.choice_: Choice
        self.fits_: list[Result]
        shares, metrics = dict(self.choice_.metric), Metrics(tasks, fitted.problem.tasks if fitted else None)
        steps, fits = [one for one in shares if isinstance(one, Convex)], {}
        if not candidates.can_learn(tasks):
            shares = {one: share for one, share in shares.items() if one not in steps} or {EUCLIDEAN: 1.0}
        elif fitted is None:
            fits = candidates.fit_convex(candidates.problem(tasks), steps, **solving) if steps else {}
        else:
            for step, earlier in zip(steps, self.fits_, strict=True):
                fits |= candidates.fit_convex(
                    candidates.problem(tasks).fix(Mc=solution(earlier)["Mc"]), [step], **solving
                )
        blend = metrics.add(fits).blend(shares) / sum(shares.values())
        problem = Problem(tasks, PSD("M", per_task=True), Objective(()), "auto").fix(M=blend)
        notes = tuple(
            f"The convex fit at gamma0={step.gamma0:g}, gamma={step.gamma:g} is {shares[step]:.0%} of the metric. It "
            f"ended {fit.status.value!r}, with " + ("no proven gap." if fit.gap is None else f"a gap of {fit.gap:.1e}.")
            for step, fit in fits.items()
        )
        return Result(problem, Status.CLOSED_FORM, "auto", variables=problem.fixed, notes=notes), list(fits.values())

    def _solve_later(self, tasks: Tasks, fitted: Result | None = None) -> Result:
        return self._blend(tasks, fitted, **self._solving())[0]

    def _problem(self, tasks: Tasks, **changes: object) -> Any:
        raise UnsupportedError(
            "The automatic model blends several fits, so it has no one problem. Choose a method, or take the problem "
            "of one of a fitted model's fits_."
        )

    def _coordinates(self, rows: Floats) -> Floats:
        return self.choice_.scaling.transform(rows)

    def _linear_map(self, name: Hashable, reduced: bool = True) -> Floats:
        scaling, root = self.choice_.scaling, super()._linear_map(name, reduced)
        return scaling.factors[:, None] * (root if scaling.basis is None else scaling.basis @ root)

    @property
    def _borrows(self) -> bool:
        return any(vote.borrow for vote in self.choice_.votes)

    def _vote(self, voters: Voters, queries: Floats) -> Floats:
        return votes.probabilities(self.choice_.votes, voters, queries)
