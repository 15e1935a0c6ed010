"""Judges many seeded problems, on several processes and with a log from which a sweep is resumed.

Each outcome is appended to the log as it comes, and seeds that are there already are skipped. So a sweep can also be
run in parts on one log. The table covers all of the log, and `--count 0` only makes it.
"""

import json
import signal
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from joblib import Parallel, delayed

#: What is known of one seed. If judging it did not finish, this is only its "seed" and an "error".
Record = dict[str, Any]

#: Of processor time for one seed. Each solve has a shorter limit of its own, so only a fault can reach this.
_MOST_SECONDS = 120.0


class _Stalled(BaseException):
    """It must get past whatever handles a solver's errors."""


def arguments(module: str, description: str | None, count: int, command_line: list[str] | None) -> Namespace:
    parser = ArgumentParser(prog=f"python -m {module}", description=f"{description}\n{__doc__}")
    parser.add_argument("--count", type=int, default=count)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--jobs", type=int, default=1, help="how many problems to solve at once")
    parser.add_argument("--log", type=Path, help="a file of outcomes, one JSON object a line, to add to")
    parser.add_argument("--out", type=Path, help="where to write the table")
    return parser.parse_args(command_line)


def run(judge: Callable[[int], Record], options: Namespace, is_notable: Callable[[Record], bool]) -> list[Record]:
    """The records of the seeds asked for and of all others in the log. Errors and notable new ones are printed."""
    done = _logged(options.log)
    seeds = [seed for seed in range(options.first, options.first + options.count) if seed not in done]
    jobs = (delayed(_guarded)(judge, seed) for seed in seeds)
    for record in Parallel(options.jobs, return_as="generator_unordered")(jobs):
        done[record["seed"]] = record
        if options.log:
            with options.log.open("a", encoding="utf-8") as log:
                log.write(json.dumps(record) + "\n")
        if "error" in record or is_notable(record):
            print(*record.values(), flush=True)
    return list((done | _logged(options.log)).values())


def without_errors(records: list[Record]) -> tuple[list[Record], str]:
    """The records that are whole, and a line for the table that names the seeds of any others."""
    seeds = sorted(record["seed"] for record in records if "error" in record)
    line = f"\nThese seeds raised an error or did not finish: {', '.join(map(str, seeds))}.\n"
    return [record for record in records if "error" not in record], line if seeds else ""


def _guarded(judge: Callable[[int], Record], seed: int) -> Record:
    try:
        with _within(_MOST_SECONDS):
            return judge(seed)
    except (Exception, _Stalled) as error:
        return {"seed": seed, "error": repr(error)}


@contextmanager
def _within(seconds: float) -> Iterator[None]:
    def stop(*_: object) -> None:
        raise _Stalled(f"after {seconds:g} seconds")

    before = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


def _logged(path: Path | None) -> dict[int, Record]:
    lines = path.read_text(encoding="utf-8").splitlines() if path and path.exists() else []
    return {record["seed"]: record for record in map(json.loads, lines)}
