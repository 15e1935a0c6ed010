"""What every route shares: the table of routes, the options, the monitor and the result."""
