"""Problems out to other solvers, and their answers back."""

import lazy_loader

# Writing loads CVXPY, which reading does without.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
