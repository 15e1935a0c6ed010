"""Judges anybody's answer to a problem."""

from mtml_convex._verify.entry import assert_optimal, verify
from mtml_convex._verify.report import Verdict, VerifyReport

__all__ = ["Verdict", "VerifyReport", "assert_optimal", "verify"]
