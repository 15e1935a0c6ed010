"""The ways to take many tasks' losses: on threads, stacked, or on a cluster. `grouping` chooses."""
