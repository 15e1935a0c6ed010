"""How problems are solved. Internal: the public names are those of mtml_convex."""
