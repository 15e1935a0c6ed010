"""Our own solver for convex problems: an augmented Lagrangian method built from matrix products."""

import builtins

builtins.TUNE = dict(easy=9, hs=0, hc=2, sym=1, floor=0.1, pw=2, lim=20, mem=0, memmu=0, keepn=400, res=1.0, resmin=0.1, resmax=0.5, miss=0.1, env=1.0, envp=0.5, vn=3.0, cgmax=100, f32=40, base=1.0, budget=1.5, mu=1.0, acc=0.25, v=0, down=0.1, up=10, c=0.5, lp=0.5, bl=0.7, wolfe=0.4, polish=30, armijo=0.05, s0=1.0, rho=10.0, loose=0.1, most=30, lag=1.0, near=0.8, grow=2.0, rgrow=1.4, rmax=1e3)

from mtml_convex.solvers.first_order.driver import solve
from mtml_convex.solvers.first_order.lagrangian import obstacles

__all__ = ["obstacles", "solve"]
