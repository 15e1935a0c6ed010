"""Our own solver for convex problems: an augmented Lagrangian method built from matrix products.

`driver` runs the rounds. Each minimises the `lagrangian`, a sum of pieces (`losses`, `regularisers`, `divergence`,
`limits`):
at first over low-rank factors (`factored`, by `lbfgs`), and then with the penalties of the `cones`, by `newton` along
`directions` from conjugate gradients. A loss reaches its tasks through a `group`, of a kind that `grouping` chooses.
Two kinds of small problem first get `interior` steps on a `whole_list` of hinges: a path with few unknowns
(`following`), and the weights of a basis (`composing`).
"""

from mtml_convex.solvers.first_order.driver import solve
from mtml_convex.solvers.first_order.lagrangian import obstacles
from mtml_convex.solvers.first_order.phase_one import seek_anchor

__all__ = ["obstacles", "seek_anchor", "solve"]
