"""Runs the benchmark and writes its tables and plot: `python -m validation.benchmark [SECTION ...]`."""

import warnings
from argparse import ArgumentParser
from pathlib import Path

from mtml_convex import DataWarning
from validation.benchmark.instances import Instances
from validation.benchmark.measure import Run, compile_kernels
from validation.benchmark.sections import Benchmark
from validation.data import add_data_argument

SECTIONS = ("scs", "one_task", "full", "iteration", "medium", "path", "scaling", "hard", "small")
DOCS = Path(__file__).resolve().parents[2] / "docs"


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--docs", type=Path, default=DOCS, help="the folder to write generated/ and images/ in")
    parser.add_argument("--peer-limit", type=float, default=300, help="seconds after which a peer on `small` stops")
    add_data_argument(parser)
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"the sections are {', '.join(SECTIONS)}; got {', '.join(sorted(unknown))}")
    for folder in ("generated", "images"):
        (arguments.docs / folder).mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", DataWarning)  # the small instances have short classes by design
    compile_kernels()
    benchmark = Benchmark(Instances(arguments.data), arguments.peer_limit)
    for section in arguments.sections or SECTIONS:
        lines = []
        for cells in getattr(benchmark, section)():
            lines.append(f"| {' | '.join(cells)} |")
            print(lines[-1], flush=True)
        lines.insert(1, "|---" * len(cells) + "|")
        (arguments.docs / "generated" / f"benchmark-{section.replace('_', '-')}.md").write_text("\n".join(lines) + "\n")
        if section == "hard":
            plot(benchmark.curves, arguments.docs / "images" / "gap-against-time.png")


def plot(curves: dict[str, Run], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for name, run in curves.items():
        points = [(seconds, gap) for seconds, gap in run.history if gap]
        axes.loglog(*zip(*points, strict=True), marker=".", drawstyle="steps-post", label=name)
    axes.set(xlabel="seconds", ylabel="certified gap")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    main()
