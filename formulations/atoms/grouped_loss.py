"""What the losses that act on groups of a vector's entries share."""

from functools import cached_property
from typing import Any, Self

from mtml_convex.formulations.atoms.vector_atom import Groups, VectorLoss, as_vector
from mtml_convex.formulations.data.tasks import Tasks


class GroupedLoss(VectorLoss):
    """A sum over groups of entries. A subclass has the field `groups`, with a label for each entry or None."""

    groups: Any

    def __post_init__(self) -> None:
        if not hasattr(as_vector(self.r), "as_scalar"):
            Groups(self.groups, len(self.r))

    def bind(self, tasks: Tasks) -> Self:
        return super().bind(tasks)._with(r=as_vector(self.r, tasks))

    @cached_property
    def partition(self) -> Groups:
        return Groups(self.groups, len(self.r))
