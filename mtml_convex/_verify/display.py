"""A report as plain text and as HTML, from the same tables."""

from html import escape
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from mtml_convex._verify.report import VerifyReport

#: Rows of cells, the first row being the heading.
Table: TypeAlias = list[tuple[str, ...]]

_MOST_PARTS = 8
_NEGLIGIBLE = 1e-12


def as_text(report: "VerifyReport") -> str:
    blocks = [_headline(report), *map(_aligned, _tables(report))]
    if report.notes:
        blocks.append("\n".join(f"Note: {note}" for note in report.notes))
    return "\n\n".join(blocks)


def as_html(report: "VerifyReport") -> str:
    tables = "".join(
        f"<table><thead>{_row(heading, 'th')}</thead><tbody>{''.join(_row(row, 'td') for row in rows)}</tbody></table>"
        for heading, *rows in _tables(report)
    )
    notes = "".join(f"<p>Note: {escape(note)}</p>" for note in report.notes)
    return f"<div><p><strong>{escape(_headline(report))}</strong></p>{tables}{notes}</div>"


def _headline(report: "VerifyReport") -> str:
    if not report.feasible:
        return "infeasible: the answer breaks a constraint."
    least = f"{report.improvement:.1e}" if report.improvement and not report.ok else None
    most = None if report.suboptimality is None else f"{report.suboptimality:.1e}"
    limits = " and ".join(filter(None, [least and f"at least {least}", most and f"at most {most}"]))
    excess = (most if least == most else limits) or "unknown"
    return f"{report.verdict.value}: the relative distance from the optimum is {excess} (tol={report.tol:g})."


def _tables(report: "VerifyReport") -> list[Table]:
    tables = [_node_table(report), _term_table(report), _feasibility_table(report)]
    return [table for table in tables if len(table) > 1]


def _node_table(report: "VerifyReport") -> Table:
    rows = [
        (str(name), node.verdict.value, _number(node.objective), _number(node.suboptimality, ".1e"))
        for name, node in (report.nodes or {}).items()
    ]
    return [("node", "verdict", "objective", "suboptimality"), *rows]


def _term_table(report: "VerifyReport") -> Table:
    table: Table = [("term", "answer" if report.feasible else "answer, projected", "best known", "difference")]
    if report.terms is not None:
        best = report.best_terms or {}
        table += [_compared(name, value, best.get(name)) for name, value in report.terms.items()]
        table.append(_compared("objective", sum(report.terms.values()), report.best_objective))
    if report.lower_bound is not None:
        label = "relaxation's lower bound" if report.from_relaxation else "lower bound"
        table.append((label, "", _number(report.lower_bound), ""))
    return table


def _feasibility_table(report: "VerifyReport") -> Table:
    worst = sorted(report.violations, key=lambda part: -max(report.violations[part], _NEGLIGIBLE))
    table: Table = [("part", "feasible", "outside by")]
    for part in worst[:_MOST_PARTS]:
        violation = report.violations[part]
        shown = f"{violation:.1e}" if violation > _NEGLIGIBLE else "0"
        table.append((part, "no" if part in report.violated else "yes", shown))
    if len(worst) > _MOST_PARTS:
        table.append((f"{len(worst) - _MOST_PARTS} more", "", "no further"))
    return table


def _compared(name: str, value: float, best: float | None) -> tuple[str, ...]:
    return name, _number(value), _number(best), _number(None if best is None else value - best, "+.2e")


def _number(value: float | None, form: str = ".9g") -> str:
    return "-" if value is None else format(value, form)


def _aligned(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])] for first, *rest in table)
    return "\n".join("  ".join(cells).rstrip() for cells in lines)


def _row(cells: tuple[str, ...], tag: str) -> str:
    return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"
