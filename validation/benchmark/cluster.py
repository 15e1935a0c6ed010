"""Times one fit on one and on two worker processes, and estimates from its traffic what 64 would gain."""

import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import ceil
from statistics import median
from typing import Any, NamedTuple
from unittest.mock import patch

from distributed import Client, LocalCluster
from threadpoolctl import threadpool_limits

import mtml_convex as mc
from mtml_convex.solvers.first_order.cluster import Cluster, Job, Place
from mtml_convex.solvers.first_order.lagrangian import Lagrangian
from validation.benchmark.measure import compile_kernels

MANY = 64
WIRE = 1.25e9  # bytes a second, for the estimate: 10 Gbit/s


class Trip(NamedTuple):
    """One round trip. `work` is the seconds of its longest job, and the bytes are those of the pickles."""

    seconds: float
    work: float
    out: int
    back: int


@dataclass
class Fit:
    """`empty` has the seconds of a round trip with nothing to do, by its number of jobs."""

    seconds: float = 0.0
    rows: int = 0
    trips: list[Trip] = field(default_factory=list)
    evaluations: int = 0
    empty: dict[int, float] = field(default_factory=dict)
    outcome: str = ""

    @property
    def total(self) -> Trip:
        return Trip(*map(sum, zip(*self.trips, strict=True)))

    @property
    def alone(self) -> float:
        """The seconds in which the client worked with no job under way."""
        return self.seconds - self.total.seconds


def table(name: str, problem: mc.Problem, tol: float = 1e-4) -> Iterator[list[str]]:
    """The rows of the docs' table."""
    tasks = len(problem.tasks)
    one, two = (measured(problem, workers, tol, [1, min(tasks, MANY), MANY]) for workers in (1, 2))

    def row(label: str, cell: Callable[[Fit], str]) -> list[str]:
        return [label, cell(one), cell(two)]

    yield [f"`{name}`, {tasks} tasks", "One worker", "Two workers"]
    yield row("Time", lambda fit: f"{fit.seconds:.1f} s, {fit.outcome}")
    yield row("Times sooner than on one", lambda fit: f"{one.seconds / fit.seconds:.2f}")
    yield row("The client alone", lambda fit: f"{fit.alone / fit.seconds:.0%} of the time")
    yield row("Sent once", lambda fit: f"{fit.rows / 1e6:.1f} MB")
    yield row("Evaluations, and all round trips", lambda fit: f"{fit.evaluations}, {len(fit.trips)}")
    yield row("Out and back in a median round trip", _median_bytes)
    yield row("An empty round trip", lambda fit: f"{1e3 * fit.empty[1]:.0f} ms")
    yield [f"*Estimate*: times sooner on {MANY} workers", f"{gain(one, two, tasks, tasks):.1f}", ""]
    yield [f"*Estimate*: the same with {MANY} such tasks", f"{gain(one, two, tasks, MANY):.1f}", ""]


def gain(one: Fit, two: Fit, tasks: int, wanted: int) -> float:
    """How many times sooner `MANY` workers would fit `wanted` tasks than one does, in as many round trips.

    Only the workers' own time is shared out. The client's time and that of moving the bytes grow with the tasks, and
    the bytes also cross a wire.
    """
    scale = wanted / tasks
    total = one.total
    trips = len(one.trips)
    moving = max(total.seconds - total.work - trips * one.empty[1], 0.0)
    serial = scale * (one.alone + moving)
    wire = scale * (one.rows + total.out + total.back) / WIRE
    shared = total.work / tasks * ceil(wanted / MANY) + trips * two.empty[min(wanted, MANY)]
    return (serial + scale * total.work + trips * one.empty[1]) / (serial + wire + shared)


def measured(problem: mc.Problem, workers: int, tol: float, empty_jobs: Sequence[int]) -> Fit:
    fit = Fit()
    exchange = Cluster._exchange

    def recorded(cluster: Cluster, places: Sequence[Place], jobs: Sequence[Job]) -> list[Any]:
        fit.rows += _size([place.make for place in places if place.future is None])
        started = time.perf_counter()
        seconds, answers = zip(*exchange(cluster, places, [partial(_timed, job) for job in jobs]), strict=True)
        fit.trips.append(Trip(time.perf_counter() - started, max(seconds), _size(jobs), _size(answers)))
        return list(answers)

    def counted(method: Callable[..., Any]) -> Callable[..., Any]:
        def evaluate(*given: object) -> Any:
            fit.evaluations += 1
            return method(*given)

        return evaluate

    evaluations = {name: counted(getattr(Lagrangian, name)) for name in ("evaluate_blocks", "evaluate_factors")}
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=workers, threads_per_worker=1, **settings) as cluster, Client(cluster) as client:
        client.run(compile_kernels)
        with (
            threadpool_limits(1),
            patch.object(Cluster, "_exchange", recorded),
            patch.multiple(Lagrangian, **evaluations),
        ):
            started = time.perf_counter()
            result = mc.solve(problem, tol=tol, progress=False, solver_options={"client": client})
            fit.seconds = time.perf_counter() - started
        fit.empty = {jobs: _empty_trip(Cluster(client), jobs) for jobs in set(empty_jobs)}
    fit.outcome = f"gap {result.gap:.1e}" if result.status == "optimal" else result.status.value
    return fit


def _empty_trip(cluster: Cluster, jobs: int) -> float:
    places = [Place(int, cluster.slots[k % len(cluster.slots)]) for k in range(jobs)]
    seconds = []
    for _ in range(9):
        seconds.append(_timed(lambda _: cluster.start(places, [abs] * jobs)(), None)[0])
    cluster.close()
    return median(seconds)


def _timed(job: Job, held: object) -> tuple[float, Any]:
    started = time.perf_counter()
    answer = job(held)
    return time.perf_counter() - started, answer


def _size(value: object) -> int:
    buffers: list[pickle.PickleBuffer] = []
    return len(pickle.dumps(value, 5, buffer_callback=buffers.append)) + sum(b.raw().nbytes for b in buffers)


def _median_bytes(fit: Fit) -> str:
    return " and ".join(f"{median(getattr(trip, way) for trip in fit.trips) / 1e6:.2g} MB" for way in ("out", "back"))
