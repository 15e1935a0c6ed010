"""The non-convex, deep and closed-form methods on held-out real data, and on a planted subspace."""
