"""DMML and mtDCML."""

import sys
from copy import deepcopy

import numpy as np
import pytest
from sklearn.datasets import load_digits

import mtml_convex as mc
from mtml_convex import formulations as F
from mtml_convex.solvers.local.batches import Batches
from mtml_convex.solvers.local.torch_learner import TorchLearner
from tests.nonconvex.support import assert_gradient, random_values, small_table, small_tasks
from validation.transcriptions import nonconvex as plain

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore::mtml_convex.ConvergenceWarning")

AUX = {"pose": [None if row % 5 == 0 else row % 3 for row in range(24)], "side": [row % 2 for row in range(24)]}
ALPHA = {"pose": 0.3, "side": 0.7}


def smooth_module():
    return nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3)).double()


def test_mtdcml_matches_its_transcription():
    problem = F.mtdcml(small_tasks(aux=AUX), smooth_module(), 2.0, ALPHA)
    v = random_values(problem)

    def G(x):
        return v["G_2_weight"] @ np.tanh(v["G_0_weight"] @ x + v["G_0_bias"]) + v["G_2_bias"]

    expected = plain.mtdcml(small_table(), G, 2.0, ALPHA, {"pose": v["H1"], "side": v["H2"]}, AUX)
    assert problem.objective(v) == pytest.approx(expected)


def _built_in_in_double():
    images = mc.Tasks.from_arrays(np.random.default_rng(0).random((8, 5, 6)), np.arange(8) % 2)
    trunk = F.mtdcml(images, outputs=3).metric.trunk
    return F.mtdcml(images, trunk.build(trunk.start(np.random.default_rng(0))).double(), 50.0)


@pytest.mark.parametrize(
    "build",
    [
        lambda: F.dmml(small_tasks(), (3, 2), 1.5, 2.0, 0.3),
        lambda: F.ddml(small_tasks(), (3, 2), 1.5, 2.0, 0.3, sample=20),
        lambda: F.dmml(small_tasks(), (2,), network=smooth_module()),
        lambda: F.mtdcml(small_tasks(aux=AUX), smooth_module(), 2.0, ALPHA),
        lambda: F.mtdcml(small_tasks(aux=AUX), smooth_module(), 2.0, ALPHA, sample=20),
        _built_in_in_double,
    ],
)
def test_the_gradient_that_training_follows_matches_finite_differences(build):
    problem = build()
    values = random_values(problem)
    batches = Batches(problem, 1000, np.random.default_rng(0))
    learner = TorchLearner(batches, problem.metric, values, torch.device("cpu"), torch.float64)
    gradient = {name: np.zeros((len(held), *held[0].shape)) for name, held in learner.tensors.items()}
    decay = {id(t): group["weight_decay"] for group in learner.optimiser.param_groups for t in group["params"]}
    for batch in batches.one_pass():
        learner.differentiate(batch)
        for name, held in learner.tensors.items():
            for place, tensor in enumerate(held):
                if tensor.grad is not None:
                    gradient[name][place] += (tensor.grad + decay[id(tensor)] * tensor).detach().numpy()
        learner.optimiser.zero_grad()
    ends = np.cumsum([value.size for value in values.values()])[:-1]

    def objective(vector):
        parts = zip(values.items(), np.split(vector, ends), strict=True)
        return problem.objective({name: part.reshape(value.shape) for (name, value), part in parts})

    at, flat_gradient = (np.concatenate([arrays[name].ravel() for name in values]) for arrays in (values, gradient))
    assert_gradient(objective, at, flat_gradient, step=1e-7)


def test_coincident_rows_of_different_classes_give_a_finite_gradient():
    table = small_table()
    tasks = mc.Tasks.from_arrays(np.vstack([table.X, table.X]), np.concatenate([table.y, table.y + 1]))
    result = mc.solve(F.mtdcml(tasks), max_iter=1)
    assert result.objective < result.history[0].objective


def test_mtdcml_beats_pixels_on_unseen_images():
    digits = load_digits()
    noisy = digits.images / 16 + 0.8 * np.random.default_rng(0).standard_normal(digits.images.shape[:1])[:, None, None]
    odd = [None if row % 3 == 0 else label % 2 for row, label in enumerate(digits.target[:300])]
    train = mc.Tasks.from_arrays(noisy[:300], digits.target[:300], aux={"odd": odd})
    test = mc.Tasks.from_arrays(noisy[300:600], digits.target[300:600])
    result = mc.solve(F.mtdcml(train), max_iter=8, solver_options={"batch_size": 32})
    assert result.metrics is None
    assert mc.scores.knn_accuracy(train, test, result)[0] > mc.scores.knn_accuracy(train, test)[0] + 0.05


@pytest.mark.parametrize("shape", [(3, 6, 7), (6, 7, 3), (1, 1), (5,)])
def test_the_built_in_network_takes_any_images(shape):
    tasks = mc.Tasks.from_arrays(np.random.default_rng(0).random((6, *shape)), np.arange(6) % 2)
    problem = F.mtdcml(tasks, outputs=5)
    assert problem.metric.embed(mc.solve(problem, max_iter=0).variables, tasks, 0, tasks.X[:1]).shape == (1, 5)


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.Dropout(0.2), nn.Flatten()],
        lambda: [nn.Linear(4, 3), nn.BatchNorm1d(3), nn.Dropout(0.2)],
    ],
)
def test_a_users_module_is_copied_and_training_is_repeatable(layers):
    torch.manual_seed(0)
    table = small_table()
    module = nn.Sequential(*layers())
    module[0].bias.requires_grad_(False)
    before = deepcopy(module.state_dict())
    random_state = torch.get_rng_state()
    problem = F.mtdcml(mc.Tasks.from_arrays(table.X.reshape(-1, 2, 2), table.y), module)
    first, second = (
        mc.solve(problem, max_iter=3, device="cpu", solver_options={"learning_rate": 0.03}) for _ in range(2)
    )
    assert first.objective == second.objective == pytest.approx(first.history[-1].objective, rel=1e-5)
    assert first.objective < first.history[0].objective
    assert first.variables["G_1_running_mean"].any()
    assert np.array_equal(first.variables["G_0_bias"], before["0.bias"])
    assert all(torch.equal(tensor, before[key]) for key, tensor in module.state_dict().items())
    assert torch.equal(torch.get_rng_state(), random_state)


def test_a_new_task_is_learnt_against_frozen_shared_layers():
    old = mc.solve(F.dmml(small_tasks().select([0]), (6, 4)), max_iter=2).variables
    new = mc.solve(F.dmml(small_tasks().select([1]), (6, 4)).fix(W1=old["W1"], c1=old["c1"]), max_iter=2)
    assert np.array_equal(new.variables["W1"], old["W1"])
    assert new.objective < new.history[0].objective


def test_early_stopping_keeps_a_network_from_memorising_noise():
    rng = np.random.default_rng(0)
    problem = F.dmml(mc.Tasks.from_arrays(rng.standard_normal((60, 30)), np.arange(60) % 3), (32, 16))
    options = {"learning_rate": 0.01, "patience": 2}
    early = mc.solve(problem, solver_options=options | {"validation": 0.4})
    assert early.status == "stationary"
    assert "40% of the data held out" in early.notes[0]
    assert early.objective > 2 * mc.solve(problem, max_iter=early.iterations, solver_options=options).objective


def test_diverging_steps_are_reported():
    with pytest.warns(mc.ConvergenceWarning, match="Lower solver_options"):
        result = mc.solve(F.mtdcml(small_tasks()), solver_options={"learning_rate": 1e30})
    assert (result.status, result.objective) == ("inaccurate", pytest.approx(result.history[0].objective, rel=1e-5))


def test_a_progress_bar_shows_on_request(capsys):
    mc.solve(F.dmml(small_tasks(), (3, 2)), max_iter=1, progress=True)
    assert "objective" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda tasks: mc.solve(F.dmml(tasks), device="cuda:99"), "device must be a PyTorch device"),
        (lambda tasks: mc.solve(F.dmml(tasks), device="abacus"), "device must be a PyTorch device"),
        (lambda tasks: mc.solve(F.dmml(tasks), "alternating"), "not by alternation"),
        (lambda tasks: mc.solve(F.dmml(tasks), solver_options={"validation": 0.01}), "must leave pairs"),
        (lambda tasks: F.mtdcml(tasks, nn.Linear(7, 2)), "must map a batch of rows"),
        (lambda tasks: F.mtdcml(tasks, alpha={"age": 1.0}), "alpha must name the auxiliary labels"),
    ],
)
def test_bad_settings_are_named(run, message):
    with pytest.raises(ValueError, match=message):
        run(small_tasks())


def test_without_pytorch_layers_can_be_evaluated_but_not_trained(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    problem = F.dmml(small_tasks(), (3, 2))
    assert problem.objective(random_values(problem)) > 0
    for needs_it in lambda: mc.solve(problem), lambda: F.mtdcml(small_tasks()):
        with pytest.raises(ImportError, match=r"mtml-convex\[deep\]"):
            needs_it()


def test_a_row_of_a_table_is_embedded_alike_in_any_batch():
    problem = F.mtdcml(small_tasks())
    values = random_values(problem)
    tasks = problem.tasks
    together = problem.metric.embed(values, tasks, 0, tasks.X)
    alone = np.concatenate([problem.metric.embed(values, tasks, 0, row[None]) for row in tasks.X])
    np.testing.assert_allclose(alone, together, rtol=0, atol=1e-12 * np.abs(together).max())
