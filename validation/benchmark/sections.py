"""The benchmark's sections. Each yields the rows of one table, its header first."""

import time
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import mtml_convex as mc
from mtml_convex import formulations as F
from validation.benchmark import scs_baseline
from validation.benchmark.instances import HARD, METHODS, SIZES, Instances
from validation.benchmark.measure import Run, fastest, isolated, peer, timed

Rows = Iterator[tuple[str, ...]]
_LIMIT = 300.0
_WHOLE = {"constraint_generation": False}


def seconds(value: float) -> str:
    return f"{value:.3g} s"


def against(value: float, target: float, at_least: bool = True) -> str:
    """A ratio beside its target."""
    met = value >= target if at_least else value <= target
    return f"{value:.3g} ({'met' if met else '**missed**'}: {'≥' if at_least else '≤'} {target:g})"


class Benchmark:
    def __init__(self, instances: Instances, peer_limit: float) -> None:
        self.instances, self._peer_limit = instances, peer_limit
        #: The gap against time of some runs, for the plot.
        self.curves: dict[str, Run] = {}

    def scs(self) -> Rows:
        yield "Instance", "SCS, whole problem", "Clarabel, constraint generation", "First-order", "SCS ÷ first-order"
        for name, target in (("small-10", 60), ("small-20", 300)):
            tasks = self.instances.mt_lmnn(name).tasks
            build = partial(F.mt_lmnn, tasks, 3, 1.0, 1.0)
            with threadpool_limits(1):
                started = time.perf_counter()
                scs_baseline.solve([(tasks.X[task.rows], task.labels.codes) for task in tasks], 1.0, 1.0)
                baseline = time.perf_counter() - started
            exact = timed(build, solver="clarabel", tol=1e-6, time_limit=_LIMIT)
            ours = self.curves[name] = fastest(3, build, tol=1e-6)
            routes = (f"{seconds(run.seconds)}, {run.outcome}" for run in (exact, ours))
            yield name, seconds(baseline), *routes, against(baseline / ours.seconds, target)

    def one_task(self) -> Rows:
        yield "Solver", "Time", "LMNN loss", "Test error", "metric-learn's time ÷ this"
        tasks = self.instances.isolet(1)
        plain, test = F.lmnn(tasks), self.instances.isolet(1, split=2)

        def row(name: str, spent: float, metric: np.ndarray, ratio: str) -> tuple[str, ...]:
            return name, seconds(spent), f"{plain.objective({'M': metric}):.1f}", _error(tasks, test, metric), ratio

        reference, theirs = self._metric_learn
        yield row("metric-learn", reference, theirs, "1")
        spent, metric = peer("pylmnn", tasks.X, tasks.members[0].labels.codes)
        yield row("pylmnn (squared hinge)", spent, metric, f"{reference / spent:.3g}")
        build = partial(F.mt_lmnn, tasks, 3, 1.0, 1e6)
        for rounds in range(1, 30):
            run = fastest(3, build, keep_metrics=True, max_iter=rounds)
            if plain.objective({"M": run.metrics[0]}) < plain.objective({"M": theirs}):
                break
        yield row("Ours, until below metric-learn", run.seconds, run.metrics[0], against(reference / run.seconds, 40))

    def full(self) -> Rows:
        yield "Measure", "Value"
        tasks = self.instances.isolet()
        build = partial(F.mt_lmnn, tasks, 3, 100.0, 1000.0)
        # In turn, so that a slow spell of the machine falls on both.
        runs = [[isolated(build, threads=threads, keep_metrics=True) for threads in (1, 2)] for _ in range(3)]
        one, two = (min(same, key=lambda run: run.seconds) for same in zip(*runs, strict=True))
        self.curves |= {"full": one, "full, two threads": two}
        yield "One thread", f"{seconds(one.seconds)}, {one.outcome}, objective {one.objective:.2f}"
        yield "Peak memory", f"{one.megabytes:.0f} MB"
        yield "Mean 3-NN test error", _error(tasks, self.instances.isolet(split=2), one.metrics)
        yield "Time ÷ metric-learn's for one task", against(one.seconds / self._metric_learn[0], 0.5, at_least=False)
        yield "Two threads", f"{seconds(two.seconds)}, {two.outcome}"
        yield "One thread ÷ two", against(one.seconds / two.seconds, 1.5)

    def iteration(self) -> Rows:
        from validation.benchmark.iteration import against_bare

        yield "Step on `full`", "Time", "Bare products and eigendecompositions", "Ratio"
        with threadpool_limits(1):
            for name, ours, bare in against_bare(self.instances.mt_lmnn("full")):
                yield name, f"{1e3 * ours:.1f} ms", f"{1e3 * bare:.1f} ms", f"{ours / bare:.2f}"

    def small(self) -> Rows:
        yield "Method", "Better peer", "Peer's time", "First-order", "Peer ÷ first-order"
        for name in METHODS:
            build = partial(getattr(F, name), self.instances.isolet(*SIZES["small"], method=name))
            ours, best, limit = fastest(3, build), "none finished", self._peer_limit
            for solver in ["qics"] if name == "gpmtml" else ["scs", "clarabel"]:
                # The second peer only has to show whether it is sooner than the first.
                run = timed(build, solver=solver, time_limit=limit, solver_options=None if solver == "qics" else _WHOLE)
                if run.status == "optimal" and run.seconds < limit:
                    best, limit = solver, run.seconds
            yield (
                name,
                best,
                seconds(limit),
                f"{seconds(ours.seconds)}, {ours.outcome}",
                against(limit / ours.seconds, 30),
            )

    def medium(self) -> Rows:
        yield "Method", "Time", "Outcome"
        for name in ("mt_lmnn", *METHODS):
            run = timed(partial(getattr(F, name), self.instances.isolet(*SIZES["medium"], method=name)), tol=1e-3)
            yield name, seconds(run.seconds), run.outcome

    def hard(self) -> Rows:
        yield "Instance", "Time", "Outcome", "Peak memory", "Time ÷ metric-learn's"
        reference = self._metric_learn[0]
        for name in HARD:
            run = self.curves[name] = isolated(partial(self.instances.mt_lmnn, name), time_limit=_LIMIT)
            ratio = against(run.seconds / reference, 5, at_least=False) if run.status == "optimal" else "**missed**"
            yield name, seconds(run.seconds), run.outcome, f"{run.megabytes:.0f} MB", ratio

    def path(self) -> Rows:
        yield "Ten values of γ on `medium`", "Mean cold fit", "Warm path", "Outcome", "Path ÷ cold fit"
        tasks = self.instances.isolet(*SIZES["medium"])
        for first, last in ((10000, 10), (1000, 100)):
            builds = [partial(F.mt_lmnn, tasks, gamma=gamma) for gamma in np.geomspace(first, last, 10)]
            cold = float(np.mean([timed(build).seconds for build in builds]))
            with threadpool_limits(1):
                started, result, statuses = time.perf_counter(), None, set()
                for build in builds:
                    result = mc.solve(build(), warm_start=result, progress=False)
                    statuses.add(result.status.value)
                warm = time.perf_counter() - started
            outcome, ratio = f"all {'/'.join(sorted(statuses))}", against(warm / cold, 4, at_least=False)
            yield f"{first} to {last}", seconds(cold), seconds(warm), outcome, ratio

    def scaling(self) -> Rows:
        yield "Ten times the", "From", "Time", "Ratio", "Memory above an idle solver", "Outcome"
        letters, isolet = self.instances.letters, self.instances.isolet
        idle = isolated(partial(F.mt_lmnn, letters(300))).megabytes
        sizes = {
            "rows": ("1 × 2000 × 16", letters(2000), letters(20000)),
            "tasks": ("5 × 400 × 16", letters(2000, tasks=5), letters(20000, tasks=50)),
            "features": ("3 × 300 × 16", isolet(3, 300, 16), isolet(3, 300, 160)),
        }
        for grown, (size, *both) in sizes.items():
            a, b = (isolated(partial(F.mt_lmnn, tasks)) for tasks in both)
            times, memory = f"{seconds(a.seconds)} → {seconds(b.seconds)}", (a.megabytes - idle, b.megabytes - idle)
            yield grown, size, times, f"{b.seconds / a.seconds:.3g}", "{:z.0f} → {:z.0f} MB".format(*memory), b.outcome

    @cached_property
    def _metric_learn(self) -> tuple[float, np.ndarray]:
        tasks = self.instances.isolet(1)
        return peer("metric-learn", tasks.X, tasks.members[0].labels.codes)


def _error(train: mc.Tasks, test: mc.Tasks, metrics: Any) -> str:
    return f"{100 * (1 - np.mean(list(mc.scores.knn_accuracy(train, test, metrics).values()))):.2f}%"
