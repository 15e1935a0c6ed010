"""Reads users' tables. docs/tables.md gives the rules."""

from mtml_convex._tables.table import read_table

__all__ = ["read_table"]
