"""The benchmark's sections. Each yields the rows of one table, its header first."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from mtml_convex import formulations as F
from validation.benchmark import grid, literature, scs_baseline, serving, tenants
from validation.benchmark.cases import Case, all_cases
from validation.benchmark.first_fit import first_fit
from validation.benchmark.instances import Instances
from validation.benchmark.machine import account
from validation.benchmark.measure import fastest, peer, timed

Rows = Iterator[tuple[str, ...]]


def seconds(value: float) -> str:
    return f"{value:.3g} s"


def figure(value: float) -> str:
    return f"{value:.3g}"


def with_status(text: str, cell: grid.Cell) -> str:
    return text if cell.status == "optimal" else f"{text} (**{cell.status}**)"


class Benchmark:
    def __init__(self, instances: Instances) -> None:
        self._instances = instances
        self._cases = all_cases(instances)

    def grid(self) -> Rows:
        """The plain model's time, and each other's as a multiple of it."""
        for place, (name, cells) in enumerate(grid.rows(self._instances)):
            plain, *others = cells.values()
            if not place:
                yield "Data", *(model.capitalize().replace("m0", "M0") for model in cells)
            ratios = (with_status(f"{cell.seconds / plain.seconds:.1f}", cell) for cell in others)
            yield f"`{name}`", with_status(f"{plain.seconds:.2f} s", plain), *ratios

    def literature(self) -> Rows:
        yield "Model", "5 × 300 × 50", "÷ mt-LMNN", "3 × 100 × 12", "CVXPY and SCS"
        for one in literature.timings(self._instances):
            large, small, scs = (with_status(seconds(cell.seconds), cell) for cell in (one.large, one.small, one.scs))
            yield f"`{one.name}`", large, f"{one.over_mt_lmnn:.1f}", small, scs

    def machine(self) -> Rows:
        yield "Instance", "Solve", "Bare products", "Bare decompositions", "Solve ÷ bare", "Passes", "A pass"
        for name in ("full", "embed"):
            case = self._cases[name]
            with threadpool_limits(1):
                whole, products, decompositions, passes = account(case.recipes[0](case.tasks()), case.tol)
            times = (f"{value:.2f} s" for value in (whole, products, decompositions))
            ratio = whole / (products + decompositions)
            yield f"`{name}`", *times, f"{ratio:.1f}", f"{passes:.0f}", f"{1e3 * whole / passes:.0f} ms"

    def use(self) -> Rows:
        yield "Measure", "Figure"
        for name in ("full", "embed"):
            build = partial(self._cases[name].recipes[0], self._cases[name].tasks())
            # In turn, so that a slow spell of the machine falls on both.
            one, two = np.min([[timed(build, threads).seconds for threads in (1, 2)] for _ in range(2)], axis=0)
            yield f"`{name}`: one thread ÷ two", figure(one / two)
        for name in ("path/10000-10", "path/1000-100"):
            yield f"`{name}`: ten weights ÷ one cold fit", figure(_cold_fits(self._cases[name]))
        first, second = first_fit()
        yield f"First fit ÷ second ({seconds(second)})", figure(first / second)
        for name, case in serving.PREDICT_CASES.items():
            ratio = serving.predict_against_scikit_learn(*case).ratio
            yield f"`predict` ÷ scikit-learn's, {name}", figure(ratio)

    def scale(self) -> Rows:
        yield "Measure", "Figure"
        wide = serving.wide_end_to_end()
        yield f"200 × 20,000, from fit to `predict` ({wide.status}): MB", figure(wide.megabytes)
        yield "Its model file ÷ rows", f"{wide.file_over_data:.1f}"
        few, many = (tenants.fitted(self._instances, count) for count in (100, 1000))
        yield f"`tenants`, 1,000 × 15 × 384 ({many.status}): MB", figure(many.megabytes)
        yield "Its model file ÷ rows", figure(many.file_over_rows)
        yield "Time ÷ that of 100 tasks", figure(many.seconds / few.seconds)
        yield "Peak memory ÷ that of 100 tasks", figure(many.megabytes / few.megabytes)
        status, _, megabytes = tenants.with_one_large_task(self._instances)
        yield f"999 such tasks and one of 400 rows ({status}): MB", figure(megabytes)
        accuracies = (*tenants.baselines(self._instances, 1000), many.accuracy)
        yield "Test accuracy: Euclidean, one shared metric, mt-LMNN", ", ".join(f"{one:.1%}" for one in accuracies)

    def cluster(self) -> Rows:
        from validation.benchmark.cluster import table  # it needs Dask

        case = self._cases["embed-full"]
        yield from map(tuple, table("embed-full", case.recipes[0](case.tasks()), case.tol))

    def peers(self) -> Rows:
        yield "Instance", "Peer", "Its time", "Ours", "Times sooner"
        tasks = self._instances.mt_lmnn("small-10").tasks
        with threadpool_limits(1):
            started = time.perf_counter()
            scs_baseline.solve([(tasks.X[task.rows], task.labels.codes) for task in tasks], 1.0, 1.0)
            theirs = time.perf_counter() - started
        ours = fastest(3, partial(F.mt_lmnn, tasks, 3, 1.0, 1.0), tol=1e-6).seconds
        yield "`small-10`, to 1e-6", "CVXPY and SCS", seconds(theirs), seconds(ours), f"{theirs / ours:.0f}"
        tasks = self._instances.isolet(1)
        plain = F.lmnn(tasks)
        build = partial(F.mt_lmnn, tasks, 3, 1.0, 1e6)
        theirs, metric = peer(tasks.X, tasks.members[0].labels.codes)
        for iterations in range(1, 30):
            run = fastest(3, build, keep_metrics=True, max_iter=iterations)
            if plain.objective({"M": run.metrics[0]}) < plain.objective({"M": metric}):
                ratio = f"{theirs / run.seconds:.0f}"
                yield "`one-task`, to its loss", "metric-learn", seconds(theirs), seconds(run.seconds), ratio
                return
        raise RuntimeError("Expected to pass metric-learn's loss within 30 iterations.")


def _cold_fits(case: Case) -> float:
    """What a path costs, in the mean time of its problems when each is solved alone."""
    tasks = case.tasks()
    cold = np.mean([timed(partial(recipe, tasks), tol=case.tol).seconds for recipe in case.recipes])
    with threadpool_limits(1):
        started = time.perf_counter()
        statuses = {result.status.value for result in case.results(tasks, progress=False)}
        spent = time.perf_counter() - started
    return spent / cold if statuses == {"optimal"} else np.inf
