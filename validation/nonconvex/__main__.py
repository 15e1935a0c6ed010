"""Run `python -m validation.nonconvex [PART ...]`. It exits with 1 if a method misses what is claimed for it.

A run on the test rows with all five seeds rewrites its parts of docs/generated/nonconvex.md. To choose
settings, pass --tuning, which scores rows that no seed tests on.
"""

import re
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from validation.data import add_data_argument
from validation.nonconvex import characters, faces, isolet, planted, signatures

EXPERIMENTS = {
    module.__name__.rpartition(".")[2]: module.EXPERIMENT for module in (isolet, faces, signatures, characters)
}
TITLES = {part: experiment.title for part, experiment in EXPERIMENTS.items()} | {"planted": "A planted subspace"}
SEEDS = [0, 1, 2, 3, 4]
PAGE = Path(__file__).resolve().parents[2] / "docs" / "generated" / "nonconvex.md"
_INTRODUCTION = """# The non-convex and closed-form methods on held-out data

Written by `python -m validation.nonconvex`, on a CPU. Each figure is the mean and standard deviation over seeds 0 to 4,
and lower is better. Errors are in per cent. The methods' settings were chosen on tuning rows, which are the same for
every seed and are never tested on. Whitened PCA is given its best form on those rows for each seed and column: 16 to
256 components, fitted to all tasks or to each."""


def main(arguments: Sequence[str] | None = None) -> int:
    parser = ArgumentParser(prog="python -m validation.nonconvex", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(TITLES)}; by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--tuning", action="store_true", help="score the tuning rows, and write nothing")
    add_data_argument(parser)
    options = parser.parse_args(arguments)
    if not set(options.parts) <= set(TITLES):
        parser.error(f"PART must be among {', '.join(TITLES)}; got {', '.join(options.parts)}")
    failures = []
    for part in options.parts or TITLES:
        if part == "planted":
            section, failed = planted.run(options.seeds)
        else:
            scores = EXPERIMENTS[part].run(options.data, options.seeds, "tuning" if options.tuning else "test")
            section, failed = EXPERIMENTS[part].section(scores), EXPERIMENTS[part].failures(scores)
        print(f"\n{section}\n", *(f"FAILED {line}" for line in failed), sep="\n", flush=True)
        failures += failed
        if not options.tuning and options.seeds == SEEDS:
            _write(TITLES[part], section)
    return 1 if failures else 0


def _write(title: str, section: str) -> None:
    """Replace one section of the page, and keep the others."""
    _, *pieces = re.split(r"^## (.*)$", PAGE.read_text(encoding="utf-8") if PAGE.exists() else "", flags=re.MULTILINE)
    sections = dict(zip(pieces[::2], pieces[1::2], strict=True)) | {title: section}
    body = [f"## {name}\n\n{sections[name].strip()}" for name in TITLES.values() if name in sections]
    PAGE.parent.mkdir(parents=True, exist_ok=True)
    PAGE.write_text("\n\n".join([_INTRODUCTION, *body]) + "\n", encoding="utf-8")


if __name__ == "__main__":
    raise SystemExit(main())
