"""Interior-point steps, which come before the usual rounds where the unknowns are few.

`following` takes a path, `composing` the weights of a basis, and `repeats` tasks whose rows mostly repeat.
"""
