"""The objectives written out from their equations, one loop per sum, with no help from the package.

Two solvers that read the same declaration can agree on the wrong problem. These functions are slow on
purpose, so that they can be checked against the formulas by eye.
"""
