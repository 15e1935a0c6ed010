"""Judges anybody's answer to a problem."""

from mtml_convex._verify.report import Report, Verdict
from mtml_convex._verify.verify import verify

__all__ = ["Report", "Verdict", "verify"]
