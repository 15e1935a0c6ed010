"""Verifies a hierarchy from the root down, each node given the answer at the node above it."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from mtml_convex._verify.report import Findings, Verdict, VerifyReport
from mtml_convex.formulations.hierarchy import Hierarchy
from mtml_convex.formulations.numerics import checks
from mtml_convex.solvers.core.result import Result

_BEST_TO_WORST = (Verdict.OPTIMAL, Verdict.UNDECIDED, Verdict.SUBOPTIMAL, Verdict.INFEASIBLE)


def verify_tree(
    hierarchy: Hierarchy,
    form: str,
    given: Any,
    multipliers: Mapping[Any, Any],
    verify_node: Callable[..., VerifyReport],
) -> VerifyReport:
    """`given` came as the argument named `form`: an answer by node, or metrics or factors by child."""
    children = hierarchy.tree.children
    if form == "answer":
        given = given.nodes if isinstance(given, Result) and given.nodes is not None else given
        by_node = _keyed(form, given, hierarchy.nodes)
    else:
        by_child = _keyed(form, given, [child for node in hierarchy.nodes for child in children[node]])
        by_node = {node: {child: by_child[child] for child in children[node]} for node in hierarchy.nodes}
    unknown = [node for node in multipliers if node not in hierarchy.nodes]
    if unknown:
        raise ValueError(
            f"multipliers must be keyed by the nodes {checks.listing(hierarchy.nodes)}; got {checks.listing(unknown)}."
        )
    reports: dict[Hashable, VerifyReport] = {}
    for node in hierarchy.nodes:
        judged = {name: report.variables or {} for name, report in reports.items()}
        problem = hierarchy.problem(node, hierarchy.parent_part(node, judged))
        reports[node] = verify_node(problem, form, by_node[node], multipliers.get(node))
        if reports[node].variables is None:  # the problems below it are not defined
            break
    return _summary(hierarchy, reports)


def _keyed(form: str, given: Any, names: Iterable[Hashable]) -> Mapping[Hashable, Any]:
    names = list(names)
    if not isinstance(given, Mapping) or set(given) != set(names):
        got = checks.listing(given) if isinstance(given, Mapping) else type(given).__name__
        raise ValueError(
            f"For this hierarchy, {form} must hold an entry for each of {checks.listing(names)}; got {got}."
        )
    return given


def _summary(hierarchy: Hierarchy, reports: dict[Hashable, VerifyReport]) -> VerifyReport:
    nodes = list(reports.values())
    unchecked = [node for node in hierarchy.nodes if node not in reports]
    notes = [f"Node {name!r}: {note}" for name, report in reports.items() for note in report.notes]
    if unchecked:
        notes.append(f"Node {checks.listing(unchecked)} could not be checked.")
    bounds = [report.lower_bound for report in nodes if report.lower_bound is not None]
    return VerifyReport(
        hierarchy,
        max((report.verdict for report in nodes), key=_BEST_TO_WORST.index),
        nodes[0].tol,
        terms=_added([report.terms for report in nodes]),
        best_terms=_added([report.best_terms for report in nodes]),
        lower_bound=sum(bounds) if len(bounds) == len(hierarchy.nodes) else None,
        violations={
            f"{part} at {name!r}": size for name, report in reports.items() for part, size in report.violations.items()
        },
        notes=tuple(notes),
        nodes=reports,
        _findings=_OfNodes(reports),
    )


@dataclass(frozen=True)
class _OfNodes(Findings):
    reports: Mapping[Hashable, VerifyReport]

    @property
    def distance(self) -> Mapping[str, tuple[float, float]]:
        return {f"{part} at {n!r}": found for n, one in self.reports.items() for part, found in one.distance.items()}

    @property
    def diagnosis(self) -> tuple[str, ...]:
        return tuple(f"Node {name!r}: {words}" for name, report in self.reports.items() for words in report.diagnosis)


def _added(parts: list[Mapping[str, float] | None]) -> dict[str, float] | None:
    total: Counter[str] = Counter()
    for terms in parts:
        if terms is None:
            return None
        total.update(terms)
    return dict(total)
