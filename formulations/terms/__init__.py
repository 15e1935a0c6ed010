"""The built-in terms."""
