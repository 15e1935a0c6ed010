"""Every solve that is timed beside the release. Both must be able to run this file, so it uses public names only."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

import mtml_convex as mc
from mtml_convex import formulations as F
from validation.benchmark.instances import HARD, METHODS, SIZES, Instances

#: These take several seconds or more, and are timed once.
SLOW = {
    *("many-tasks", "wide", "tall", "tasks/50", "path/wine", "path/wine-huber", "path/isolet", "path/isolet-huber"),
    *("embed", "embed-lmnn", "embed-full", "badly-scaled", "taller", "tenants"),
}


@dataclass(frozen=True)
class Case:
    """Each of the `recipes` is solved on the `tasks`, starting from the solution of the one before.

    Attributes:
        path: The values of the named weight in which the recipes differ. `mc.path` then solves them.
    """

    tasks: Callable[[], mc.Tasks]
    recipes: Sequence[Callable[[mc.Tasks], mc.Problem]]
    tol: float = 1e-4
    solver: str = "auto"
    path: Mapping[str, Sequence[float]] = field(default_factory=dict)

    def results(self, tasks: mc.Tasks, **options: Any) -> Iterator[mc.Result]:
        if self.path:
            yield from mc.path(self.recipes[0](tasks), solver=self.solver, tol=self.tol, **self.path, **options)
            return
        result = None
        for recipe in self.recipes:
            yield (result := mc.solve(recipe(tasks), self.solver, self.tol, warm_start=result, **options))


def ridged_triplets(tasks: mc.Tasks, ridge: float, **shape: Any) -> mc.Problem:
    """The problem of RTLM's paths: a sum over 100 triplets a row, and half a ridge."""
    M = F.PSD("M")
    loss = 100 * len(tasks.X) * F.TripletLoss(10, 10, **shape)
    return mc.Problem(tasks, M, loss + F.Weight(ridge, "ridge") / 2 * F.Frobenius(M))


def all_cases(data: Instances) -> dict[str, Case]:
    def lmnn(tasks: Callable[[], mc.Tasks], gamma0: float, gamma: float, k: int = 3, **options: float | str) -> Case:
        return Case(tasks, [partial(F.mt_lmnn, k=k, gamma0=gamma0, gamma=gamma)], **options)

    def path(
        tasks: Callable[[], mc.Tasks], recipe: Callable[..., mc.Problem], name: str, values: list[float], **options: Any
    ) -> Case:
        return Case(tasks, [partial(recipe, **{name: value}) for value in values], path={name: values}, **options)

    cases = {}
    parts = data.mt_lmnn_parts()
    for name in ("small-10", "small-20"):
        cases[name] = lmnn(*parts[name], tol=1e-6)
    cases["clarabel/small-10"] = lmnn(*parts["small-10"], tol=1e-6, solver="clarabel")
    for size, tol in (("small", 1e-4), ("medium", 1e-3)):
        for name in ("mt_lmnn", *METHODS):
            cases[f"{size}/{name}"] = Case(partial(data.isolet, *SIZES[size], method=name), [getattr(F, name)], tol)
    cases |= {name: lmnn(*parts[name]) for name in ("one-task", "full", *HARD)}
    for first, last in ((10000, 10), (1000, 100)):
        medium = partial(data.isolet, *SIZES["medium"])
        gammas = np.geomspace(first, last, 10).tolist()
        cases[f"path/{first}-{last}"] = path(medium, F.mt_lmnn, "gamma", gammas)
    for name, tasks, count in (("path/wine", data.cultivars, 117), ("path/isolet", data.spoken_letters, 63)):
        ridges = [1e4 * 0.9**i for i in range(count)]
        huber = partial(ridged_triplets, shape="huber", width=0.05)
        cases[name] = path(tasks, ridged_triplets, "ridge", ridges, tol=1e-6)
        cases[f"{name}-huber"] = path(tasks, huber, "ridge", ridges, tol=1e-6)
    grown = {"rows/2000": partial(data.letters, 2000)}
    grown |= {f"tasks/{count}": partial(data.letters, 400 * count, count) for count in (5, 50)}
    grown |= {f"features/{columns}": partial(data.isolet, 3, 300, columns) for columns in (16, 160)}
    cases |= {name: Case(tasks, [F.mt_lmnn]) for name, tasks in grown.items()}
    return cases | {
        "embed": Case(partial(data.intents, 20), [F.mtmcml]),
        "embed-lmnn": lmnn(partial(data.intents, 20), 1e4, 1e5),
        "embed-full": Case(partial(data.intents, 100), [F.mtmcml]),
        "few-wide": lmnn(data.faces, 1e4, 1e5),
        "taller": lmnn(data.handwriting, 1, 10, tol=1e-3),
        "tenants": lmnn(partial(data.tenants, 1000), 1e4, 1e5, k=2),
    }
