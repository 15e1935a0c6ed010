"""Discriminative deep metric learning (Hu, Lu and Tan, 2014)."""

from collections.abc import Sequence

from mtml_convex.formulations.data.tasks import Tasks
from mtml_convex.formulations.methods.dmml import dmml
from mtml_convex.formulations.problem import Problem


def ddml(
    tasks: Tasks,
    hidden: Sequence[int] = (250, 250),
    tau: float = 3.0,
    beta: float = 1.0,
    ridge: float = 0.01,
    *,
    sample: int | None = None,
    random_state: int = 0,
) -> Problem:
    """`dmml` with no layer shared: each task has a network of its own."""
    problem = dmml(tasks, hidden, tau, beta, ridge, shared=0, sample=sample, random_state=random_state)
    problem.name = "ddml"
    return problem
