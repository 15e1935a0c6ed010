"""The papers' own algorithms. They are slow to reach a small gap, and are here to be watched and compared."""
