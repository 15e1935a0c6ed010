"""Our own solver for convex problems: an augmented Lagrangian method built from matrix products."""

import builtins

builtins.TUNE = dict(env=1.0, envp=0.5, vn=3.0, cgmax=100, f32=40, base=1.0, budget=1.0, mu=0.1, acc=0.1, v=0, down=0.25, keep=0.5, up=3.0, armijo=0.1, s0=1.0, rho=3.0, loose=0.1, most=15, lag=1.0, near=30, grow=2.5, rgrow=1.5, rmax=1e3)

from mtml_convex.solvers.first_order.driver import solve
from mtml_convex.solvers.first_order.lagrangian import obstacles

__all__ = ["obstacles", "solve"]
