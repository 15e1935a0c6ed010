"""The dual variables that a lower bound is computed from.

`Multipliers` are keyed by the name of a term or of a variable, and any may be left out:

- a hinge loss has `HingeMultipliers`;
- the MCML loss has the (T, d, d) metrics whose softmax gives its probabilities;
- a loss of single pairs' distances (Xing's, ITML's) has one slope per pair;
- a term with a `prox` has a subgradient of the weighted term, in the shape of its variable;
- a smooth term has the values of its variables, by name, at which its tangent is taken;
- a PSD or non-negative variable has its cone's multiplier, in the variable's shape.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from mtml_convex.formulations.numerics.arrays import Floats, Ints

Multipliers: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class HingeMultipliers:
    """A multiplier, from 0 to the hinge's full weight, for each listed hinge.

    Attributes:
        task: Each hinge's task, as a position in `Tasks.names`.
        rows: Table rows (i, j, l). A similar pair is (i, j, i) and a dissimilar one is (i, i, l).
        values: The multipliers.
        reference: If None, hinges that are not listed have multiplier 0. Otherwise metrics of shape
            (T, d, d): those not listed have their full weight if violated under these, and else 0.
            This keeps the list short when most hinges are violated.
    """

    task: Ints
    rows: Ints
    values: Floats
    reference: Floats | None = None
