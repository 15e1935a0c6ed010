"""Run `python -m validation.reproductions NAME...`. It exits with 1 if a method misses what is claimed for it.

A run on the test rows with all five seeds rewrites its record in validation/results/, and its table in docs/generated/
if the manual has one. With other --seeds it writes nothing, and one seed has no standard error, so its checks allow no
slack. To work on an experiment, pass --validation, which shows only rows that no seed tests on.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from validation.audit import RESULTS
from validation.data import add_data_argument
from validation.reproductions import (
    cameras,
    characters,
    coil,
    curves,
    faces,
    hierarchies,
    isolet,
    mfeat,
    plot,
    sentiment,
    signatures,
    tables,
    transfer,
)
from validation.reproductions.experiment import Experiment
from validation.reproductions.runs import run_all
from validation.reproductions.standings import Standings

EXPERIMENTS = {
    "isolet-same": isolet.SAME_LETTERS,
    "isolet-different": isolet.OWN_LETTERS,
    "isolet-large": isolet.LARGE,
    "coil": coil.EXPERIMENT,
    "sentiment": sentiment.EXPERIMENT,
    "transfer-wine": transfer.WINE,
    "transfer-letters": transfer.LETTERS,
    "mfeat": mfeat.EXPERIMENT,
    "viper": cameras.VIPER,
    "devices": cameras.DEVICES,
    "faces": faces.EXPERIMENT,
    "cedar": signatures.EXPERIMENT,
    "anuran": hierarchies.ANURAN,
    "omniglot-tree": hierarchies.OMNIGLOT,
    "omniglot-auxiliary": characters.EXPERIMENT,
}
#: By name: the title of the panel, its score and the experiment.
CURVES = {
    "curve-isolet": ("Isolet, different letters", "Error", curves.ISOLET),
    "curve-sentiment": ("Sentiment", "Error", curves.SENTIMENT),
    "curve-landmine": ("Landmine", "AUC (higher is better)", curves.LANDMINE),
    "curve-letters": ("Letter pairs", "Error", curves.LETTERS),
}
IN_THE_MANUAL = ("isolet-different", "curve-letters", "omniglot-tree", "transfer-wine")
SEEDS = [0, 1, 2, 3, 4]
DOCS = Path(__file__).resolve().parents[2] / "docs"


def main(arguments: Sequence[str] | None = None) -> int:
    experiments = EXPERIMENTS | {name: curve for name, (_, _, curve) in CURVES.items()}
    names = [*experiments, "curves"]
    parser = ArgumentParser(prog="python -m validation.reproductions", description=__doc__)
    parser.add_argument("names", nargs="+", choices=[*names, "all"], metavar="NAME", help=f"{', '.join(names)} or all")
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--validation", action="store_true", help="show the validation rows, and write nothing")
    parser.add_argument("--cache", type=Path, help="a folder for each fit's scores; empty it when a method changes")
    add_data_argument(parser)
    options = parser.parse_args(arguments)
    options.write = not options.validation and options.seeds == SEEDS
    failures = []
    for name in [*EXPERIMENTS, "curves"] if "all" in options.names else options.names:
        if name == "curves":
            panels = {(title, score): _report(key, curve, options) for key, (title, score, curve) in CURVES.items()}
            if options.write:
                plot.draw(panels, RESULTS / "learning-curves.png")
            continue
        standings = _report(name, experiments[name], options)
        failures += [
            f"FAILED {name}: {tables.stated(claim, case)}"
            for claim in experiments[name].claims
            for case in claim.cases
            if not standings.holds(claim, case)
        ]
    for failure in failures:
        print(failure)
    return 1 if failures else 0


def _report(name: str, experiment: Experiment, options: Namespace) -> Standings:
    print(f"## {name}\n", flush=True)
    runs = run_all(experiment, options.data, options.seeds, options.cache)
    standings = Standings(runs, experiment.higher_is_better, "validation" if options.validation else "test")
    section = tables.section(experiment, standings)
    print(f"\n{section}", flush=True)
    if options.write:
        file = f"reproduction-{name}.md"
        (RESULTS / file).write_text(section, encoding="utf-8")
        if name in IN_THE_MANUAL:
            (DOCS / "generated" / file).write_text(tables.summary(experiment, standings), encoding="utf-8")
    return standings


if __name__ == "__main__":
    raise SystemExit(main())
