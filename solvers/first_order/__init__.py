"""Our solver for large convex programs: the augmented Lagrangian method (method of multipliers).

`outer_loop` states the method and runs it, once `driver` has applied the reductions and `phase_one` has found a
strictly feasible point. From the point that `start` chooses, each outer iteration minimises the `lagrangian`, a sum of
`blocks`, in one of two ways:

- `factored`: over Burer–Monteiro factors, by `lbfgs`. The early iterations take this way.
- `newton`: over the matrices, with a penalty for each of the `cones`, by semismooth Newton steps whose `directions`
  come from preconditioned conjugate gradients.

Between iterations `schedule` sets the penalties, `active_faces` moves the point onto the active matrix inequalities,
and `settling` tells whether the constraints' multipliers have converged.

A loss over a task's pairs or triplets is computed in `per_task`, and `groups` deals the tasks out to threads or a
cluster. Programs with few unknowns go to the interior-point method, in `solvers.interior`.
"""

from mtml_convex.solvers.first_order.driver import solve
from mtml_convex.solvers.first_order.lagrangian import obstacles
from mtml_convex.solvers.first_order.phase_one import seek_slater_point

__all__ = ["obstacles", "seek_slater_point", "solve"]
