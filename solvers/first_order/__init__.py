"""Our own solver for convex problems: an augmented Lagrangian method built from matrix products.

`driver` runs the rounds. Each minimises the `lagrangian`, a sum of pieces (`losses`, `regularisers`, `divergence`):
at first over low-rank factors (`factored`, by `lbfgs`), and then with the penalties of the `cones`, by `newton` along
`directions` from conjugate gradients.
"""

from mtml_convex.solvers.first_order.driver import solve
from mtml_convex.solvers.first_order.lagrangian import obstacles

__all__ = ["obstacles", "solve"]
