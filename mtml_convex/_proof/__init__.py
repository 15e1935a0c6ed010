"""Proof files. `checker` stands alone, so this file imports nothing: checking must not load the solvers."""
