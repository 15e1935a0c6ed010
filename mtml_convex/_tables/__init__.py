"""Reads users' tables. docs/tasks.md gives the rules."""

from mtml_convex._tables.table import Table, read_table

__all__ = ["Table", "read_table"]
