"""How the loss of a cluster reaches the caller.

The solver ends as if interrupted, with a note. So its result is lifted, turned back or summed over a class tree like
any other, and only then raised.
"""

from mtml_convex.solvers.core.result import Result, Status

_OPENING = "The cluster was lost"


class ClusterError(ConnectionError):
    """`result` is the best point so far, with its true gap, and `reason` the sentence that says what happened."""

    reason: str
    result: Result


def note_of_loss(reason: object) -> str:
    return f"{_OPENING}: {str(reason).rstrip('.')}."


def raise_if_lost(result: Result) -> None:
    notes = [note for note in result.notes if note.startswith(_OPENING)]
    if notes and result.status is Status.INTERRUPTED:
        gap = "no proven gap" if result.gap is None else f"a gap of {result.gap:.1e}"
        error = ClusterError(
            f"{notes[0]} The best point so far has {gap}, and is this error's `result`. Pass this result as "
            "warm_start to go on."
        )
        error.reason, error.result = notes[0], result
        raise error
