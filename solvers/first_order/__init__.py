"""Our own solver for convex problems: an augmented Lagrangian method built from matrix products.

`driver` runs the rounds. In each, `newton` minimises the `lagrangian`, a sum of pieces (`losses`, `regularisers`,
`divergence`) and of the penalties of the `cones`, along `directions` from conjugate gradients.
"""

from mtml_convex.solvers.first_order.driver import solve
from mtml_convex.solvers.first_order.lagrangian import obstacles

__all__ = ["obstacles", "solve"]
