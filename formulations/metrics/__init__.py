"""Variables and the expressions made of them: matrices, factors, bases and networks."""
