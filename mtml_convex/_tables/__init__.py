"""Reads users' tables. docs/tables.md gives the rules."""

from mtml_convex._tables.table import Table, read_table

__all__ = ["Table", "read_table"]
