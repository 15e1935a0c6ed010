"""Proven lower bounds, from anybody's multipliers.

Each term gives an affine function that lies below it (`minorants`, `losses`). A few terms are kept whole
instead, and their sum with those affine functions is minimised over the cones in closed form (`closers`).
Where that minimum would be −∞, the losses' multipliers are first drawn towards safe ones (`bound`).
"""

from mtml_convex.solvers.certificate import single_task, thresholds, von_neumann  # noqa: F401 - they register forms
from mtml_convex.solvers.certificate.bound import Certificate, lower_bound

__all__ = ["Certificate", "lower_bound"]
