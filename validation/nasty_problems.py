"""Solves small problems with nearly dependent columns and extreme scales, and has the checker judge every claim.

    python -m validation.nasty_problems [--count 10000] [--first 0] [--jobs 2] [--log FILE] [--out FILE.md]

Each table is Z A, exactly, for a tame table Z of whole numbers and a nasty matrix A. A problem with no ridge has the
same optimum on both, so that is known however badly the nasty one is solved. It exits with 1 on a false claim or an
error, or if under 99.5% of the problems with a ridge are certified, or under 95% of those without.
"""

import sys
import warnings
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex._proof.writer import bracket
from validation import audit, sweeps

TOL = 1e-4
ATOL = 1e-9
_LEAST_SHARES = {True: 0.995, False: 0.95}  # with a ridge and without
#: Two columns that agree to k bits need a metric whose entries cancel to 2k. Past this, too few of the 53 are left.
_MOST_SHARED_BITS = 22
_VERIFIED_EVERY = 25
#: Not a limit in seconds, so that the table does not depend on the machine. It is enough for "auto" to hand over.
_ITERATIONS = 64
_LAST_RESORT = 30.0  # seconds, which are a hundred times what a solve usually takes
_SECONDS = 3.0  # for second opinions
Recipe = Callable[[mc.Tasks], mc.Problem]


class Nasty(NamedTuple):
    """`twin` has the same optimum on tame data, if there is no ridge."""

    method: str
    problem: mc.Problem
    twin: mc.Problem | None
    A: np.ndarray

    @property
    def fits_float64(self) -> bool:
        """Whether a metric of floats can come within the tolerance, whichever directions the optimum uses."""
        shared, apart = np.abs(self.A[:2, 1])
        return bool(self.twin is None or shared <= 2.0**_MOST_SHARED_BITS * apart)

    def on_twin(self, metrics: np.ndarray) -> float:
        """The objective of some metrics, moved to the tame data in exact arithmetic and there made feasible."""
        assert self.twin is not None
        A, exact = (np.vectorize(Fraction, otypes=[object])(array) for array in (self.A, metrics))
        moved = np.array([A @ M @ A.T for M in exact], dtype=float)
        return self.twin.objective({"M": self.twin.variables["M"].project(moved, self.twin.tasks)})


class _Draw:
    def __init__(self, seed: int) -> None:
        self.rng = rng = np.random.default_rng(seed)
        count = rng.integers(1, 4)
        d = rng.integers(2, 4)
        rows = rng.integers(7, 12)
        y = np.arange(count * rows) % 2
        task = np.repeat(np.arange(count), rows)
        Z = (rng.integers(-8, 9, (len(y), d)) + rng.integers(-6, 7, (2, d))[y]) / 4
        if self.chance(0.3):
            Z[rng.choice(len(Z), 3)] = Z[rng.choice(len(Z), 3)]
        A = np.eye(int(d))
        if self.chance(0.5):
            A[:2, 1] = 1.0, 2.0 ** -rng.integers(5, 31)
        if self.chance(0.25):
            A = np.c_[A, A[:, 0] * self.chance(0.6)]
        self.powers = rng.integers(-27, 28, A.shape[1] if self.chance(0.5) else 1) * self.chance(0.75)
        self.A = A * 2.0**self.powers
        X = Z @ self.A + 3 * 2.0**self.powers * ~A.any(axis=0)
        self.tame, self.tasks = (mc.Tasks.from_arrays(table, y, task) for table in (Z, X))

    def chance(self, probability: float) -> bool:
        return bool(self.rng.random() < probability)

    def weight(self) -> float:
        return float(10.0 ** (self.rng.uniform(-6, 8) if self.chance(0.4) else self.rng.uniform(-2, 2)))

    def weight_or_zero(self) -> float:
        return self.weight() * self.chance(0.85)

    def without_ridge(self) -> dict[str, Recipe]:
        push = self.weight()
        neighbours = F.lmnn(self.tame, k=2).neighbours
        return {
            "lmnn": lambda tasks: F.lmnn(tasks, 2, push, ridge=0, neighbours=neighbours),
            "rdml": lambda tasks: F.rdml(tasks, ridge=0),
            "mcml": lambda tasks: F.mcml(tasks, ridge=0),
            "xing": F.xing,
        }

    def with_ridge(self) -> dict[str, Recipe]:
        return {
            "lmnn": lambda tasks: F.lmnn(tasks, 2, self.weight_or_zero(), self.weight()),
            "rdml": lambda tasks: F.rdml(tasks, self.weight()),
            "mcml": lambda tasks: F.mcml(tasks, self.weight()),
            "mt_lmnn": lambda tasks: F.mt_lmnn(tasks, 2, self.weight(), self.weight(), self.weight_or_zero()),
            "tml": lambda tasks: F.tml(tasks, self.weight(), self.weight_or_zero()),
            "gpmtml": lambda tasks: F.gpmtml(tasks, 2, self.weight(), self.weight()),
            "constrained": self._constrained,
        }

    def _constrained(self, tasks: mc.Tasks) -> mc.Problem:
        M = F.PSD("M", per_task=True)
        first, _, second = tasks.members[0].rows[:3]
        size = float(4.0 ** -self.powers.min() * 10 ** self.rng.uniform(-2, 1))
        choices = [F.Trace(M) <= size, M << size * F.identity, F.Distances([(first, second)]) <= 0.5]
        loss = F.LMNNLoss(2, shape=("hinge", "squared", "huber")[self.rng.integers(3)])
        return F.Problem(tasks, M, loss + self.weight() * F.Frobenius(M), constraints=[choices[self.rng.integers(3)]])


def nasty_problem(seed: int) -> Nasty:
    with warnings.catch_warnings(action="ignore", category=mc.DataWarning):
        draw = _Draw(seed)
        has_ridge = draw.chance(0.7)
        recipes = draw.with_ridge() if has_ridge else draw.without_ridge()
        method = list(recipes)[draw.rng.integers(len(recipes))]
        twin = None if has_ridge else recipes[method](draw.tame)
        return Nasty(method, recipes[method](draw.tasks), twin, draw.A)


class Outcome(NamedTuple):
    """`confirmed` says that the checker's own numbers prove the gap that a certified result claims."""

    seed: int
    method: str
    has_ridge: bool
    status: str
    confirmed: bool
    faults: list[str]
    fits_float64: bool = True

    @property
    def is_settled(self) -> bool:
        return self.status in ("optimal", "unbounded")


def judge(seed: int) -> Outcome:
    method, problem, twin, _ = nasty = nasty_problem(seed)
    with warnings.catch_warnings(action="ignore", category=mc.ConvergenceWarning):
        result = mc.solve(problem, tol=TOL, max_iter=_ITERATIONS, time_limit=_LAST_RESORT)
        is_optimal = result.status is mc.Status.OPTIMAL
        lower, upper = _ends(result if twin is None else mc.solve(twin, tol=TOL / 10, max_iter=_ITERATIONS))
        at_point = upper if twin is None or result.variables is None else nasty.on_twin(result.variables["M"])
        if twin is None and is_optimal and not _is_near(at_point, lower):
            upper = min(upper, _ends(mc.solve(problem, "clarabel", TOL / 100, time_limit=_SECONDS))[1])
        faults = list(_false_claims(result, at_point, lower, upper))
        if seed % _VERIFIED_EVERY == 0 and result.variables is not None:
            report = mc.verify(problem, result.variables, time_limit=_SECONDS)
            faults += [f"verify's bound {report.lower_bound} > {upper}"] * _is_above(report.lower_bound, upper)
            faults += ["verify passed a poor point"] * (report.verdict == "optimal" and _is_poor(at_point, upper))
    is_confirmed = is_optimal and _is_near(at_point, lower)
    return Outcome(seed, method, twin is None, result.status.value, is_confirmed, faults, nasty.fits_float64)


def _ends(result: mc.Result) -> tuple[float, float]:
    if result.variables is None:
        return -np.inf, np.inf
    proven = bracket(result)
    return proven.lower, proven.upper


def _is_near(objective: float, least: float) -> bool:
    """The checker moves a point into its cone and rounds outwards, so it gets a hundredth of the tolerance more."""
    return bool(np.isfinite(objective) and objective - least <= 1.01 * max(TOL * abs(objective), ATOL))


def _is_poor(at_point: float, upper: float) -> bool:
    return bool(np.isfinite(at_point)) and not _is_near(at_point, upper)


def _is_above(bound: float | None, upper: float) -> bool:
    return bound is not None and bound > upper


def _false_claims(result: mc.Result, at_point: float, lower: float, upper: float) -> Iterator[str]:
    """The optimum lies in [lower, upper], and the result's point has an objective of at most `at_point`."""
    if _is_above(result.lower_bound, upper):
        yield f"the bound {result.lower_bound} is above a feasible objective, {upper}"
    if result.status is mc.Status.OPTIMAL and _is_poor(at_point, upper):
        yield f"called optimal at {result.objective}, truly {at_point}, where {upper} is feasible"
    if result.status is mc.Status.INFEASIBLE or (result.status is mc.Status.UNBOUNDED and np.isfinite(lower)):
        yield f"called {result.status.value}"
    yield from (note for note in result.notes if "discarded" in note)


def _settled_share(outcomes: list[Outcome]) -> float:
    return sum(one.is_settled for one in outcomes) / len(outcomes) if outcomes else 1.0


def summary(outcomes: list[Outcome]) -> str:
    def row(label: str, chosen: list[Outcome]) -> list[str]:
        methods = sorted({one.method for one in chosen})
        shares = (f"{name} {_settled_share([one for one in chosen if one.method == name]):.1%}" for name in methods)
        counts = [sum(one.confirmed for one in chosen), sum(bool(one.faults) for one in chosen)]
        return [label, str(len(chosen)), f"{_settled_share(chosen):.1%}", ", ".join(shares), *map(str, counts)]

    without = [one for one in outcomes if not one.has_ridge]
    groups = {
        "yes": [one for one in outcomes if one.has_ridge],
        "no": without,
        f"no, and no columns agree past {_MOST_SHARED_BITS} bits": [one for one in without if one.fits_float64],
    }
    heading = ["Ridge", "Problems", "Certified", "By method", "Gap confirmed by the checker", "False claims"]
    return audit.markdown_table(heading, [row(label, chosen) for label, chosen in groups.items() if chosen])


def _record(seed: int) -> sweeps.Record:
    return judge(seed)._asdict()


def main(command_line: list[str] | None = None) -> int:
    options = sweeps.arguments("validation.nasty_problems", __doc__, 10_000, command_line)
    records = sweeps.run(_record, options, lambda record: record["faults"] or record["status"] != "optimal")
    records, errors = sweeps.without_errors(records)
    outcomes = [Outcome(**record) for record in records]
    print(table := summary(outcomes) + errors)
    if options.out:
        audit.write(options.out, table)
    are_enough = all(
        _settled_share([one for one in outcomes if one.has_ridge == has_ridge]) >= least
        for has_ridge, least in _LEAST_SHARES.items()
    )
    return int(any(one.faults for one in outcomes) or bool(errors) or not are_enough)


if __name__ == "__main__":
    sys.exit(main())
