"""Problems as files for other solvers, and those solvers' answers as arrays."""
