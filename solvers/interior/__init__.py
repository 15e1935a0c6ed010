"""A primal-dual interior-point method, for programs with few unknowns.

`atoms` reads a program's atoms as plain arrays, `coordinates` packs its variables into one vector, and `conic` joins
the two into `blocks`, each a linear map and one of the `cones`. `method` is the iteration, and `newton` solves its
equations. `driver` runs it where `cost` expects it to be the quicker method. It begins at one of the cold `starts`, or
at a `prediction`, around which `screening` chooses the comparisons that `losses` lists.
"""
