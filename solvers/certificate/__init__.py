"""Proven lower bounds, from anybody's multipliers.

Each term gives an affine function that lies below it. A few terms are kept whole instead, and their sum with those
affine functions is minimised over the cones in closed form (`plan`, `quadratic`). Where that minimum would be −∞,
the affine functions are first mixed with safe ones (`unconstrained`). Constraints enter as terms (`bound`).
"""

from mtml_convex.solvers.certificate.bound import Certificate, lower_bound

__all__ = ["Certificate", "lower_bound"]
