"""Checks and hints for the exercises of the course. An exercise is named by its lesson and its place, as in "4.2"."""

from mtml_convex.course._check import Feedback, check, hint

__all__ = ["Feedback", "check", "hint"]
