"""The Lagrange dual of a convex problem, as a formula and as a CVXPY problem."""
