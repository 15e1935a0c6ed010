"""Runs the examples and lessons, and puts their output into the documentation site."""
