"""The estimator."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from sklearn.utils.validation import check_is_fitted

from mtml_convex._auto import explanation, local, supervision
from mtml_convex._auto.budget import Budget
from mtml_convex._auto.candidates import FAMILIES
from mtml_convex._auto.chooser import Chooser
from mtml_convex._auto.priors import Prior, fit_prior
from mtml_convex._auto.ranking import Serving
from mtml_convex._auto.rules import KINDS, all_rules, rule_scores
from mtml_convex._auto.scaling import MOST_FEATURES_FOR_SEARCH
from mtml_convex._auto.updating import UnderChoices
from mtml_convex._estimators import limits
from mtml_convex._estimators.learner import Learner, parameters
from mtml_convex._estimators.linear import OnDemand
from mtml_convex._estimators.pool import ReferenceRows
from mtml_convex._methods import SCORE_NAMES
from mtml_convex._subsets import share_rows
from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.errors import ConvergenceWarning, UnsupportedError, warn
from mtml_convex.formulations.numerics import checks
from mtml_convex.formulations.numerics.arrays import Floats
from mtml_convex.solvers.core import interrupts
from mtml_convex.solvers.core.solution import Status


@parameters
class AutoMetric(UnderChoices):
    """Chooses the scaling, the metric, the sharing and the nearest-neighbour rule by cross-validation.

    It learns from class labels, pairs or triplets. Its probabilities are calibrated on the folds, `explain` says what
    it chose, and `partial_fit` and `add_task` take new rows and tasks under those choices.

    Args:
        task_column: The name or position of the task column in X.
        scoring: What to tune for: "accuracy" (the default), "balanced_accuracy", "roc_auc", "neg_log_loss", or for
            search "mean_average_precision", which holds classes out whole. Pairs and triplets imply the last.
        families: The kinds of metric to try, among "euclidean", "covariance", "diagonal", "convex" and "local".
        vote: "mean" classifies by the class means, "soft" by nearby rows, and "ridge" by kernel ridge regression.
            "auto" tries all three.
        borrow: The weight of other tasks' rows of the same label. None tries 0, 0.1 and 1. Only with 0 does a task
            ignore the others' labels altogether.
        cv: How many folds. None takes 3 to 5, by the size of the classes.
        time_limit: Seconds for the whole fit. Candidates that do not fit in are left out, with a warning.
        tol: The relative duality gap to prove in the final convex fits.

    The other arguments, such as `preprocessor` and `random_state`, are those of every estimator; see `MTLMNN`.

    Attributes:
        choice_: What was chosen, with its held-out scores.
        fits_: The certified `Result` of each convex fit that went into the metric.
        added_fits_: The same for the tasks that were added later.

    Examples:
        >>> import mtml_convex as mc
        >>> from sklearn.datasets import load_wine
        >>> X, y = load_wine(return_X_y=True)
        >>> model = mc.AutoMetric(scoring="balanced_accuracy").fit(X[::2], y[::2])
        >>> model.score(X[1::2], y[1::2]) > 0.9
        True
    """

    task_column: str | int | None = field(default=None, kw_only=False)
    scoring: str | None = None
    families: Sequence[str] = FAMILIES
    vote: str = "auto"
    borrow: float | None = None
    cv: int | None = None
    time_limit: float | None = 300.0
    tol: float = 1e-3

    _rule_names = KINDS

    def explain(self) -> str:
        """What was chosen, how well it did on held-out rows, whether sharing helped, and what is proven.

        Returns:
            A sentence or two on each line.

        Examples:
            >>> import mtml_convex as mc
            >>> from sklearn.datasets import load_wine
            >>> print(mc.AutoMetric(families=["euclidean"]).fit(*load_wine(return_X_y=True)).explain())
            Each feature is standardised.
            The metric is Euclidean distance.
            ...
        """
        check_is_fitted(self)
        return "\n".join(self.result_.notes)

    @property
    def metrics_(self) -> Mapping[Hashable, Floats]:
        """Each task's matrix on the features as they were given, or as your preprocessor left them."""
        return OnDemand(self.task_names_, lambda name: (root := self._linear_map(name, reduced=False)) @ root.T)

    def _fit(self, fresh: Learner, tasks: Tasks, started: float, **solving: object) -> Self:
        assert isinstance(fresh, AutoMetric)
        if self.warm_start is not False:
            raise ValueError(
                f"AutoMetric searches afresh, so warm_start must be False; got {self.warm_start!r}. To add rows under "
                "the choices already made, use partial_fit or `mtml update`."
            )
        fresh._check_can_hold_out("AutoMetric chooses and calibrates by it. Leave that step out, or choose a method.")
        tasks = supervision.by_subject(tasks)
        with interrupts.held() as request:
            chooser = fresh._chooser(tasks, started, solving, request)
            fresh.choice_, starts = chooser.choose()
            chooser.budget.reserve = 0.0  # it was kept for what follows
            result = fresh._fit_chosen(fresh.choice_.scaling.apply(tasks), starts, chooser.budget, chooser.solving)
            if request.made:
                request.answered = True
                result = replace(result, status=Status.INTERRUPTED)
        if request.made or fresh.choice_.cut_short:
            remark = explanation.INTERRUPTED if request.made else explanation.CUT_SHORT
            result = replace(result, notes=(*result.notes, remark))
            warn(remark, ConvergenceWarning)
        fresh.added_fits_ = []
        return self._adopt(fresh, result)

    def _chooser(
        self, tasks: Tasks, started: float, changes: Mapping[str, object], request: interrupts.Request
    ) -> Chooser:
        limits.check_tasks(tasks, 0)
        self._check_components(min(tasks.n_features, MOST_FEATURES_FOR_SEARCH))
        scoring = self._scoring(tasks)
        named = [self.families] if isinstance(self.families, str) else list(self.families)
        families = [checks.choice("Each of families", family, FAMILIES) for family in named or [""]]
        solving: dict[str, Any] = self._solving() | {
            name: value for name, value in changes.items() if name != "warm_start"
        }
        checks.number("tol", solving["tol"], least=0)
        budget = Budget.of(solving.pop("time_limit"), started, request)
        may_borrow = self.borrow != 0 and all(task.has_labels for task in tasks) and not share_rows(tasks)
        weights = (0.0, 0.1, 1.0) if self.borrow is None else (float(self.borrow),)
        is_local = "local" in families and scoring != "mean_average_precision" and local.suits(tasks)
        rules = all_rules(self.vote, weights if may_borrow else (0.0,), is_local)
        is_balanced = scoring == "balanced_accuracy"
        prior = fit_prior(tasks, is_balanced) if may_borrow else Prior(balanced=is_balanced)
        cv = None if self.cv is None else checks.integer("cv", self.cv, least=2)
        serving = Serving(self.n_components, bool(self.unit_length))
        seed = solving["random_state"]
        return Chooser(tasks, families, rules, prior, scoring, serving, cv, seed, budget, solving)

    def _scoring(self, tasks: Tasks) -> str | None:
        scoring = None if self.scoring is None else checks.choice("scoring", self.scoring, list(SCORE_NAMES))
        if all(task.has_labels for task in tasks):
            if not any(len(task.labels.classes) > 1 for task in tasks):
                raise ValueError("Nothing can be learnt from tasks of one class each. Some task must have two.")
            return scoring
        if scoring not in (None, "mean_average_precision"):
            raise ValueError(f"scoring={scoring!r} needs class labels; got pairs or triplets. Leave scoring out.")
        return "mean_average_precision"

    def _problem(self, tasks: Tasks, **changes: object) -> Any:
        raise UnsupportedError(
            "The automatic model blends several fits, so it has no one problem. Choose a method, or take the problem "
            "of one of a fitted model's fits_."
        )

    def _coordinates(self, rows: Floats) -> Floats:
        return self.choice_.scaling.transform(rows)

    def _linear_map(self, name: Hashable, reduced: bool = True) -> Floats:
        scaling = self.choice_.scaling
        root = super()._linear_map(name, reduced)
        return scaling.factors[:, None] * (root if scaling.basis is None else scaling.basis @ root)

    @property
    def _borrows(self) -> bool:
        return self.choice_.prior.concentration is not None or any(rule.borrow for rule in self.choice_.votes)

    def _apply_rule(self, references: ReferenceRows, queries: Floats) -> Floats:
        rules = self.choice_.votes
        sharpness, shares = np.array([(rule.sharpness, rule.share) for rule in rules]).T
        by_class = None
        if self.choice_.is_local:
            of_all = partial(local.class_metrics, self.fits_[-1], self._index.classes)
            by_class = self._index.cached("class metrics", of_all, lambda one: one.matrices.nbytes).of(
                references.classes
            )
        scores = rule_scores(rules, references, queries, by_class)
        logits = sharpness[:, None, None] * scores + self.choice_.prior.logs(references)
        return np.tensordot(shares, softmax(logits, axis=2), 1)
