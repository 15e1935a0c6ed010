"""A problem as a stand-alone CVXPY script, laid out to read like its equation."""

from mtml_convex.solvers.export.script.layout import draft_script, script_text

__all__ = ["draft_script", "script_text"]
