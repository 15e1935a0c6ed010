"""Judges anybody's answer to a problem."""

from mtml_convex._verify.answers import verify
from mtml_convex._verify.report import Verdict, VerifyReport

__all__ = ["Verdict", "VerifyReport", "verify"]
