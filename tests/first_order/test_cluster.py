"""One fit on a Dask cluster, which each test starts for itself on the loopback address, against the local fit."""

import os
import pickle
import signal
import threading
import time
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.base import clone

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex._cli import main
from mtml_convex.formulations.data.distances import Distances
from mtml_convex.solvers.certificate import lower_bound
from mtml_convex.solvers.core.monitor import Monitor
from mtml_convex.solvers.first_order import cluster as plumbing
from mtml_convex.solvers.first_order import tuning
from mtml_convex.solvers.first_order.groups import remote_group
from mtml_convex.solvers.first_order.per_task import working_set
from tests.language.support import M0, RIDGES, M
from tests.support import swept

distributed = pytest.importorskip("distributed", reason="needs the dask extra")
dask = pytest.importorskip("dask")
pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.DataWarning")


def table(sizes=(24, 16, 20), d=3):
    task = np.repeat(np.arange(len(sizes)), sizes)
    y = np.arange(len(task)) % 2
    return np.random.default_rng(0).standard_normal((len(y), d)) + y[:, None] / d, y, task


TASKS = mc.Tasks.from_arrays(*table())
PROBLEMS = {
    "mt_lmnn": lambda: F.mt_lmnn(TASKS, gamma0=10, gamma=10),
    "common_metric": lambda: F.common_metric(TASKS),
    "mtmcml": lambda: F.mtmcml(TASKS),
    "a learnt threshold": lambda: F.Problem(TASKS, M0 + M, F.PairLoss(threshold=F.Free("b", True)) + RIDGES / 20),
    "two losses": lambda: F.Problem(TASKS, M0 + M, F.LMNNLoss(1) + F.MCMLLoss() + 10 * RIDGES),
    "a limit on a loss": lambda: F.Problem(TASKS, M0 + M, RIDGES, constraints=[F.MCMLLoss() <= 180]),
    "basis weights": lambda: F.mt_scml(TASKS),
    "stacked in spans": lambda: F.mt_lmnn(mc.Tasks.from_arrays(*table([6] * 16, 32)), k=1, gamma0=100, gamma=100),
}


@contextmanager
def started(workers=2, processes=False):
    settings = {"protocol": "tcp://", "host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    settings["scheduler_kwargs"] = {"dashboard": False}  # with no address, its health checks would take port 8787
    cluster = distributed.LocalCluster(n_workers=workers, threads_per_worker=1, processes=processes, **settings)
    try:
        with distributed.Client(cluster.scheduler_address, set_as_default=False) as client:
            yield cluster, client
    finally:
        is_lost = cluster.scheduler.status.name == "closed"  # Dask would then try to reach it for half a minute
        with dask.config.set({"distributed.comm.timeouts.connect": "0.1s"} if is_lost else {}):
            cluster.close()


@pytest.fixture(scope="module")
def client():
    with started() as (_, other_client):
        yield other_client


@pytest.fixture
def sent(monkeypatch):
    """The jobs of each round trip."""
    trips = []
    start = plumbing.Cluster.start
    monkeypatch.setattr(plumbing.Cluster, "start", lambda self, p, jobs: trips.append(jobs) or start(self, p, jobs))
    return trips


def on(client, problem, tol=1e-3, **options):
    return mc.solve(problem, tol=tol, solver_options={"client": client}, **options)


def assert_certified(result, problem):
    """Its bracket overlaps a tight local one, and follows from its own variables and multipliers."""
    local = mc.solve(problem, tol=1e-5)
    assert max(step.lower_bound or -np.inf for step in result.history) <= local.objective
    assert local.lower_bound <= result.objective == pytest.approx(problem.objective(result.variables), rel=1e-10)
    assert lower_bound(problem, result.multipliers, result.variables) == pytest.approx(result.lower_bound, rel=2e-4)


def close_scheduler(cluster):
    cluster.sync(cluster.scheduler.close)


@pytest.mark.sweep
def test_worker_processes_give_the_local_certificate_though_one_is_killed():
    with started(processes=True) as (cluster, client):
        for name in ("mt_lmnn", "common_metric", "mtmcml"):
            result = on(client, problem := PROBLEMS[name](), 1e-2)
            assert result.status == "optimal"
            assert_certified(result, problem)
        victim = cluster.workers[0].pid

        def kill(step):
            if step.iteration == 1:
                os.kill(victim, signal.SIGKILL)

        result = on(client, problem := PROBLEMS["mt_lmnn"](), callback=kill)
    assert result.iterations > 1
    assert result.status == "optimal"
    assert_certified(result, problem)


def test_rows_travel_once_and_no_pass_over_pairs_stays_behind(client, sent, monkeypatch):
    problem = PROBLEMS["mtmcml"]()
    made = []
    callers = set()
    init = remote_group.Keeper.__init__
    block = Distances.block
    monkeypatch.setattr(remote_group.Keeper, "__init__", lambda *given: made.append(given[2]) or init(*given))
    monkeypatch.setattr(Distances, "block", lambda *given: callers.add(threading.current_thread()) or block(*given))
    result = on(client, problem, 1e-2)
    assert sorted(sorted(len(task.rows) for task in of_worker) for of_worker in made) == [[16, 20], [24]]
    assert callers
    assert threading.current_thread() not in callers
    row = TASKS.centred(0)[0].tobytes()
    assert all(len(jobs) == 2 and row not in pickle.dumps(jobs) for jobs in sent)
    assert result.status == "optimal"
    assert_certified(result, problem)


@pytest.mark.parametrize("name", swept([*PROBLEMS, "folded", "at every call"], ["mt_lmnn"]))
def test_groups_that_forget_at_any_call_still_end_certified(name, monkeypatch):
    """The keepers run in this process, and are pickled at random, as Dask does when it moves or spills them."""
    rng = np.random.default_rng(0)
    forgotten = []

    class Forgetful:
        slots = ("a", "b")
        close = list

        def start(self, places, jobs):
            for place in places:
                place.future = place.future or place.make()
                if rng.random() < 0.1 or name == "at every call":
                    place.future = pickle.loads(pickle.dumps(place.future))
                    forgotten.append(place.worker)
            return [job(place.future) for place, job in zip(places, jobs, strict=True)].copy

    monkeypatch.setattr(plumbing, "Cluster", lambda client, context: Forgetful())
    monkeypatch.setattr(tuning, "FACTORED_ITERATIONS", 3)
    if name == "folded":
        monkeypatch.setattr(working_set, "_LISTED_PER_ROW", 0)
    result = on("a stand-in", problem := PROBLEMS.get(name, PROBLEMS["mt_lmnn"])(), 1e-5)
    assert len(forgotten) > 2
    assert result.status == "optimal"
    assert_certified(result, problem)


def test_a_keeper_that_missed_a_call_or_failed_in_one_gives_no_answer():
    keeper = remote_group.Keeper(lambda *_: "group", [])
    ask = [str.upper]
    assert keeper.answer(0, ask, True) == keeper.answer(1, ask, False) == ("GROUP",)
    assert keeper.answer(1, ask, False) is None
    keeper.answer(2, ask, True)
    assert keeper.answer(4, ask, False) is None
    keeper.answer(5, ask, True)
    with pytest.raises(ValueError, match="invalid literal"):
        keeper.answer(6, [int], False)
    assert keeper.answer(6, ask, False) is keeper.answer(7, ask, False) is None


def replace_all_workers(cluster, client, count):
    """The cluster is empty for a moment, and `count` new workers then join it."""
    cluster.scale(0)
    while client.nthreads():
        time.sleep(0.02)
    threading.Timer(0.3, cluster.scale, [count]).start()


@pytest.mark.parametrize("name", swept(["mt_lmnn", "two losses"], ["mt_lmnn"]))
def test_a_fit_goes_on_after_the_cluster_was_empty(name):
    problem = PROBLEMS[name]()
    counts = {1: 1} if name == "mt_lmnn" else {1: 3, 2: 1}
    with started() as (cluster, client):
        before = set(client.nthreads())

        def replace(step):
            if step.iteration in counts:
                replace_all_workers(cluster, client, counts[step.iteration])

        result = on(client, problem, callback=replace, time_limit=120)
        assert not before & set(client.nthreads())
    assert result.iterations > 1
    assert result.status == "optimal"
    assert_certified(result, problem)


@pytest.mark.sweep
def test_a_job_that_outlives_every_new_worker_is_given_up(monkeypatch):
    monkeypatch.setattr(plumbing, "_MOST_RESUBMISSIONS", 0)
    with started(workers=1) as (cluster, client), pytest.raises(ConnectionError, match="all its workers stopped"):
        on(client, PROBLEMS["mt_lmnn"](), callback=lambda _: replace_all_workers(cluster, client, 1), time_limit=120)


def test_losing_the_scheduler_raises_with_the_best_point():
    problem = PROBLEMS["stacked in spans"]()
    with started() as (cluster, client), pytest.raises(ConnectionError, match="cluster was lost") as caught:
        on(client, problem, 1e-9, callback=lambda step: step.iteration == 1 and close_scheduler(cluster))
    result = caught.value.result
    assert (result.status, result.problem, result.iterations) == ("interrupted", problem, 1)
    assert_certified(result, problem)
    assert mc.solve(problem, warm_start=result).status == "optimal"


@pytest.mark.parametrize("ending", swept(["time_limit", "interrupted"], ["time_limit"]))
def test_a_time_limit_and_ctrl_c_hold_while_the_workers_are_stuck(ending, client, monkeypatch):
    release = threading.Event()
    answer = remote_group.Keeper.answer
    wait = plumbing.Cluster._wait

    def stuck(*given):
        release.wait(60)
        return answer(*given)

    def interrupt(*given):
        signal.raise_signal(signal.SIGINT)
        return wait(*given)

    monkeypatch.setattr(remote_group.Keeper, "answer", stuck)
    if ending == "interrupted":
        monkeypatch.setattr(plumbing.Cluster, "_wait", interrupt)
    try:
        with pytest.warns(mc.ConvergenceWarning):
            result = on(client, problem := PROBLEMS["mt_lmnn"](), time_limit=0.1 if ending == "time_limit" else None)
    finally:
        release.set()
    assert (result.status, result.iterations) == (ending, 0)
    assert result.objective == pytest.approx(problem.objective(result.variables))
    for _ in range(600):  # the workers drop the rows in their own time
        if not any(client.has_what().values()):
            break
        time.sleep(0.05)
    assert not any(client.has_what().values())


def test_an_estimator_with_a_client_clones_and_saves_without_it(client, sent, tmp_path):
    X, y, task = table()
    model = clone(mc.MTMCML(tol=1e3, solver_options={"client": client, "threads": 1})).fit(X, y, task)
    assert sent
    mc.save(model, tmp_path / "model.mtml")
    for copy in (mc.load(tmp_path / "model.mtml"), pickle.loads(pickle.dumps(model))):
        assert copy.solver_options == {"threads": 1}
        np.testing.assert_array_equal(copy.predict(X, task), model.predict(X, task))
    assert model.solver_options["client"] is client


@pytest.mark.parametrize("is_lost", swept([False, True], [False]))
def test_the_command_fits_on_a_scheduler_and_keeps_the_model_if_that_is_lost(is_lost, sent, tmp_path, monkeypatch):
    X, y, task = table()
    pd.DataFrame(X).assign(y=y, task=task).to_csv(tmp_path / "table.csv", index=False)
    step = Monitor.step

    def closing(monitor, *arguments):
        if is_lost and len(monitor.history) == 1:
            close_scheduler(cluster)
        return step(monitor, *arguments)

    monkeypatch.setattr(Monitor, "step", closing)
    with started(workers=1) as (cluster, _):
        options = f"--label y --task task --method mtmcml --tol {1e-12 if is_lost else 1e3}".split()
        files = [str(tmp_path / "table.csv"), "--out", str(tmp_path / "model.mtml")]
        run = CliRunner().invoke(main, ["fit", *files, *options, "--scheduler", cluster.scheduler_address])
    model = mc.load(tmp_path / "model.mtml")
    assert sent
    assert (run.exit_code, model.result_.status) == ((1, "interrupted") if is_lost else (0, "optimal"))
    assert ("cluster was lost" in run.output) == is_lost
    assert model.solver_options is None
    assert model.result_.iterations == is_lost


def test_what_cannot_use_a_client_says_so(client):
    with pytest.raises(mc.UnsupportedError, match="'clarabel' cannot use a cluster"):
        on(client, PROBLEMS["mt_lmnn"](), solver="clarabel")
    with pytest.raises(mc.UnsupportedError, match="not convex"):
        on(client, F.nca(TASKS))
    with pytest.raises(mc.UnsupportedError, match="has none"):
        on(client, F.Problem(TASKS, M0 + M, RIDGES))
    with pytest.raises(TypeError, match=r"Client\(address\)"):
        on("the scheduler", PROBLEMS["mt_lmnn"]())
    with pytest.warns(mc.DataWarning, match="only one of its workers"):
        on(client, F.mcml(TASKS.select([0])), 1e3)
    with started(workers=0) as (_, idle), pytest.raises(ValueError, match="no workers"):
        on(idle, PROBLEMS["mt_lmnn"]())
    with pytest.raises(ValueError, match="this one is closed"):
        on(idle, PROBLEMS["mt_lmnn"]())
    assert on(None, PROBLEMS["mtmcml"](), solver="clarabel").status == "optimal"


def test_the_estimate_for_many_workers_shares_out_only_the_workers_time():
    from validation.benchmark.cluster import WIRE, Fit, Trip, gain

    # The client takes 2 s, the workers 20, the round trip 1, moving the bytes 3, and the wire 1.
    one = Fit(26.0, 0, [Trip(24.0, 20.0, WIRE / 2, WIRE / 2)], empty={1: 1.0})
    two = Fit(empty={10: 2.0, 64: 4.0})
    assert gain(one, two, 10, 10) == pytest.approx(26 / (2 + 2 + 2 + 3 + 1))
    assert gain(one, two, 10, 64) == pytest.approx((6.4 * 25 + 1) / (6.4 * 6 + 2 + 4))
