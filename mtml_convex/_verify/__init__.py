"""Judges anybody's answer to a problem."""

from mtml_convex._verify.answers import verify
from mtml_convex._verify.report import Report, Verdict

__all__ = ["Report", "Verdict", "verify"]
