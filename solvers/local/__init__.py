"""Local solvers, for metrics that are not linear in their variables. They prove nothing about the optimum.

`slopes` differentiates each loss in a task's embedded rows. `descent` carries that back to the factors over
all the data; `stochastic` does so a mini-batch at a time, through `stream` (NumPy) or `torch_learner`.
"""

from dataclasses import replace

from mtml_convex.formulations.errors import UnsupportedError
from mtml_convex.formulations.metrics.neural import Network
from mtml_convex.formulations.problem import Problem
from mtml_convex.formulations.terms.likelihood_ratio import LikelihoodRatio
from mtml_convex.solvers.core.monitor import Monitor
from mtml_convex.solvers.core.options import Options
from mtml_convex.solvers.core.result import Result, Status
from mtml_convex.solvers.local import descent, stochastic


def solve(problem: Problem, options: Options) -> Result:
    """Run "gradient", "alternating" or "online"; a closed form needs none of them."""
    neural = isinstance(problem.metric, Network)
    if not neural and options.device is not None and str(options.device) != "cpu":
        raise ValueError(
            f"device applies to neural metrics, and {problem.name} runs on the CPU; got {options.device!r}."
        )
    estimates = [term for term in problem.terms.values() if isinstance(term, LikelihoodRatio)]
    if len(estimates) == len(problem.terms) == len(problem.variables) == len({term.M for term in estimates}):
        return _closed_form(problem, options, estimates)
    if neural and options.solver == "alternating":
        raise UnsupportedError("A neural metric is trained on mini-batches, not by alternation. Use solver='gradient'.")
    return (stochastic if neural or options.solver == "online" else descent).solve(problem, options)


def _closed_form(problem: Problem, options: Options, terms: list[LikelihoodRatio]) -> Result:
    options = replace(options, solver="closed-form")
    options.settings()
    monitor = Monitor(problem, options, default_max_iter=0)
    monitor.offer_point({term.M.name: term.estimate(problem.tasks) for term in terms if term.M.name in problem.free})
    return monitor.result(Status.CLOSED_FORM)
