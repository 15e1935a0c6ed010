"""The terms and constraints, as parts of the augmented Lagrangian."""
