"""Linear algebra, checks of arguments, and the typesetting of names and numbers."""
