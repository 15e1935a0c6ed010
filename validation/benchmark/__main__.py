"""Runs the benchmark and writes its tables: `python -m validation.benchmark [SECTION ...]`.

The section `release` times every instance beside the last release. Its table is printed, and is no part of the manual.
"""

import warnings
from argparse import ArgumentParser
from pathlib import Path

from mtml_convex import DataWarning
from validation.benchmark import against_release
from validation.benchmark.instances import Instances
from validation.benchmark.measure import compile_kernels
from validation.benchmark.sections import Benchmark
from validation.data import add_data_argument

SECTIONS = ("grid", "literature", "machine", "use", "scale", "cluster", "peers", "release")
TABLES = Path(__file__).resolve().parents[2] / "docs" / "generated"


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--out", type=Path, default=TABLES, help="the folder to write the tables in")
    add_data_argument(parser)
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"the sections are {', '.join(SECTIONS)}; got {', '.join(sorted(unknown))}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", DataWarning)  # the small instances have short classes by design
    compile_kernels()
    benchmark = Benchmark(Instances(arguments.data))
    for section in arguments.sections or SECTIONS:
        if section == "release":
            against_release.main(["--data", str(arguments.data)] if arguments.data else [])
            continue
        lines = []
        for cells in getattr(benchmark, section)():
            lines.append(f"| {' | '.join(cells)} |")
            print(lines[-1], flush=True)
        lines.insert(1, "|---" * len(cells) + "|")
        (arguments.out / f"benchmark-{section}.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
