"""The solver's tuning constants. They decide how soon a solve ends, and never what is proven.

They were tuned on `validation.benchmark`, `validation.random_problems` and parts of the USPS and sentiment data.
`python -m validation.benchmark.ablations` counts the work that the heuristics save.
An iteration is an outer iteration, and a step is one of the inner minimisation.
"""

# The outer loop
OUTER_ITERATIONS = 200  # the default `max_iter`
DIVERGED = 1e4  # a Lagrangian so many times the size of the first objective has run off
PATIENCE = 15  # Newton iterations without progress before giving up
PROGRESS = 0.9  # progress is an error below this share of the least so far,
NEGLIGIBLE = 0.01  # and above this share of the tolerance
POLISHING_GAP = 0.05  # while the gradient costs the bound this share of the tolerance,
POLISHING_STEPS = 30  # up to so many more Newton steps are taken
SETTLED_SHARE = 0.1  # an iteration that ends within this share of the tolerance of the optimum should give a proof;
UNPROVEN_ITERATIONS = 3  # after so many that do not, the program is perturbed
OPENING_WORK = 3  # the first iteration's set-up, in evaluations that each decompose every matrix
CLOSING_WORK = 4  # any iteration's end, in the same unit
THREADED_WORK = 2e6  # rows × features² of a task, from which threads gain more than they cost
BYTES_PER_ENTRY = 8 * 40  # the solver holds about 40 copies of the matrices
MOST_BYTES = 16e9
LEAST_SIZE_KEPT = 0.1  # of the objective's size in one iteration, so that the constraints' penalties fall gradually
TARGET_DISTANCE = 2.0  # of a pair that should be close, at the start

# Small tasks are stacked. Beyond these sizes a task's work outweighs the calls, and a search skips most comparisons
STACKED_TASKS = 8  # at least
STACKED_ROWS = 64  # in a task, at most
STACKED_COMPARISONS = 2000  # in a task, at most

# The penalty parameters. That of the comparisons is σ = 2^level
LEVELS = (-3.0, 23.0)  # below, the multipliers hardly move; above, Newton's equations are too ill-conditioned
FACTORED_START = {"cold": (1.0, 12.0), "warm": (2.5, 40.0)}  # level and steps: known multipliers bear a larger σ
NEWTON_START = {"cold": (0.0, 0.0), "warm": (1.0, 0.0)}  # the same, where the program allows no factors
USUAL_DISTANCES = 3.0  # past so many times the distance that suits a loss,
FAR_SHARE = 0.7  # the unit of σ grows by this share of the excess
SPREAD_SHARE = 0.1  # of the spread of a vector's entries, below which its margin does not set the unit of σ
VECTOR_PENALTY = 0.3  # a factor on σ for a loss on a vector; at 1, weak ridges take up to four times the steps
LEAST_MULTIPLIER = 1e-4  # σ follows the typical multiplier of a loss down to this
TALL_LEVEL = 2.0  # a tall task has so many comparisons that their sum is smooth, and a large σ lists fewer
RHO = 10.0  # the cones' penalty parameter at level 0
RHO_GROWTH = 1.4  # for each level; it is slow, since the cones' scaling already follows σ
MOST_RHO = 1e3
EASY_STEPS = 9  # Newton steps in an iteration, up to which the level rises
HARD_STEPS = 22  # and past which it falls
LARGE_ERROR = 0.3  # share of the tolerance that the multipliers must lack, for a larger σ to be worth it
LOOSENESS = (1e-6, 0.1)  # the gradient that may stay beside the multipliers' movement, which soon undoes anything finer

# The schedule of the iterations over factors
FACTORED_ITERATIONS = 12  # at most, since the last digits come slowly
LONG_SHARE = 0.5  # of a matrix's entries: once an iteration takes more steps, factoring the Hessian is cheaper
COSTLY_ROWS = 4  # the rows per feature² from which Newton's steps gain more for less,
COSTLY_ITERATIONS = 2  # and the iterations over factors in that case
TALL_ROWS = 8000  # if such a task also has more rows than these, Newton's method runs from the start, to save searches
PLAIN_ITERATIONS = 2  # far from the optimum, frequent updates only chase comparisons that will not stay violated
EARLY_ITERATIONS = 2  # so many first iterations of a cold solve get no bound
HOPELESS_ERROR = 10  # if the multipliers' error alone is so many tolerances,
GAP_PER_ERROR = 3  # and their gap is taken to be this multiple of it
USUAL_UNFINISHED = 0.12  # `Progress.unfinished` in an iteration of usual hardness
SHIFTING_UNFINISHED = 1.2  # the same with updates inside the iteration, each of which gives more to gain
HARDNESS = (0.03, 100.0)  # bounds on an iteration's ratio to the usual, so that one odd iteration does not decide
LEVEL_RISE = 0.65  # after a usual iteration,
LEVEL_RESPONSE = 0.22  # and how much less for each unit of log hardness
STEP_RESPONSE = 0.15  # the growth of the number of steps, for each unit of log hardness
GAP_CUT = 5  # a whole iteration divides the gap by about this, so the last is shortened,
LAST_MARGIN = 1.5  # aiming this far past the tolerance,
SHORTEST_SHARE = 0.4  # to no less than this share of its steps
SMOOTH_STEPS = (10.0, 22.0)  # in a later iteration with no multipliers to move; large matrices cost more to decompose
SHARPENINGS = (12, 3, 1.5)  # gaps, in tolerances, that one more ascent in the cones' multipliers may close

# The steps over factors
CURVATURE_FLOOR = 0.3  # added to every curvature, as a share of the typical one, so that no step is unbounded
LEAST_COUPLED = 0.1  # share of a coupled matrix's curvature that counts, however freely all move together
COLD_CUT = 0.03  # a cold start's eigenvalues below this share of the largest are dropped, since optima have low rank
SPARE_SHARE = 2e-5  # of the gap, that the dropped eigenvalues may be worth; they cost the bound far more
OPENING_RHO = 10.0  # the inverse length of the projected gradient step that begins an iteration,
CAUTIOUS_RHO = 1e3  # and of the one that replaces it if it overshoots,
OVERSHOT_RISE = 0.1  # raising the value by this share
SHIFT_STEPS = 5  # between updates of the multipliers inside an iteration
LEAST_SHIFTING_STEPS = 32.0  # in an iteration that has such updates
SETTLING_STEPS = 6  # that end an iteration without an update, since the bound needs a small gradient
LBFGS_MEMORY = 24  # pairs kept
LBFGS_SCALE = 0.5  # the first step, for a Hessian that only resembles the identity
VECTOR_PART = 1 << 17  # the entries of a long vector that one thread takes at a time
LONG_VECTOR = 200_000  # from this length the pairs far outgrow the cache,
SHORT_MEMORY = 7  # and only so many are kept
VALUE_NOISE = 8  # times the precision: a change in the value that may be rounding alone
LARGE_ORDER = 32  # from which products outweigh the calls, so that single precision and a lower rank pay
SINGLE_ROWS = 200  # in a task, from which single precision pays at any order
SINGLE_ERROR = 0.03  # share of the gap by which single precision may err in the value
LBFGS_TRIALS = 8  # of the backtracking line search
LBFGS_ARMIJO = 1e-4  # any descent will do, since each trial costs as much as a step
LEAST_KEPT = 0.1  # of a step that is shortened by a parabola, which fits breakpoints badly
MOST_KEPT = 0.5

# Searches of all pairs, which cost many steps, for violated comparisons outside the working set
FIRST_INTERVAL = {"cold": 2, "warm": 4}  # steps between searches: a cold working set goes stale sooner
FACTORED_INTERVAL = 64  # at most
NEWTON_INTERVAL = 16  # at most, since Newton's steps are the longer ones
MUCH_MISSED = 0.1  # if more of the gain was false, searches get commoner. If less, those of Newton's method get rarer,
LITTLE_MISSED = 0.01  # and below this share so do those over factors
EXACT_STEPS = 4  # that search at every evaluation, after the working set has led uphill

# Screening a given list of comparisons
SCREENED_FROM = 10_000  # comparisons in a task; fewer cost less than the rest of an evaluation
SCREEN_RESERVE = 0.25  # how far from its breakpoint one stays listed, in units of 1/σ,
SCREEN_RESERVES = (0.03, 0.3)  # within these bounds, in units of the offsets

# Newton's method
NEWTON_STEPS = 30  # in an iteration, at most: after these, new multipliers gain more
NEWTON_ACCURACY = 0.25  # of Newton's equations: changes of the active set make anything finer pointless
DAMPING = (1e-12, 1e6)  # its bounds,
DAMPING_CHANGE = (0.1, 10)  # and those of its change, since one step is weak evidence
LEAST_GAIN = 1e-24  # a predicted gain below this share of the value is nothing
ROUNDING = 1e-13  # a rise below this share of the value is noise
NEWTON_TRIALS = 25  # of the backtracking line search; a direction costs too much to be given up early
NEWTON_ARMIJO = 0.05  # the share of the predicted fall that suffices
OVERSHOOT = 0.5  # the share of the first derivative's size that an uphill one may have
RETREAT = 0.4  # the share of a step that is kept when it leaves the domain, where there is nothing to fit
KEPT_SHARES = (0.25, 0.8)  # of a step that is too long, so that each trial shortens it, but not to nothing

# Conjugate gradients. Costs are in floating-point operations
MOST_ITERATIONS = 100  # an unfinished direction still descends
MOST_WITH_BLOCKS = 30  # the same with the arrow matrix as preconditioner
BLOCKS_BIAS = 1.5  # the diagonal preconditioner may use this multiple of the arrow matrix's cost,
LEAST_ITERATIONS = 3  # unless that buys no more iterations than these
MOST_BLOCK_ENTRIES = 1 << 26  # half a gigabyte
MOST_WHOLE = 1500  # unknowns up to which the Hessian's blocks between tasks are kept,
MOST_PROBED = 400  # and up to which they are if they have to be found column by column
MOST_JACOBIAN_ENTRIES = 1 << 14  # of a linear term whose Jacobian is held whole
SINGLE_FROM = 40  # features from which single precision pays; directions need no more
ITERATION_COST = 4e6  # the interpreter's share of an iteration
CALL_COST = 1e6  # and of a call
ENTRY_COST = 60.0  # memory's share of an entry
ROUND_TRIP_COST = 5e8  # to a cluster: about 20 ms, for every product but only once for the arrow matrix
LIFT_EXPONENTS = (-14, 20, 2)  # an indefinite block's diagonal is raised by these powers of ten in turn,
LEAST_LIFT = 1e-6  # and by this share of its mean where it is zero

# The Moreau envelopes, matrix inequalities and barriers
ENVELOPE_GROWTH = 0.3  # the power of σ in a prox's penalty parameter, since the Hessian's model already follows σ
ODD_UNITS = 30  # how far above the lower quartile a feature's curvature counts towards the typical one
ENVELOPE_AS_CONE = 20  # a factor on the penalty of a prox that stands for a cone too
CURVED_PENALTY = 4  # a curved shape's σ against its gradient per residual: well above the shape's curvature
MATRIX_INEQUALITY_PENALTY = 6  # times the curvature that the other blocks have in its slack
LEAST_SLACK_ROOT = 1e-3  # of that curvature's root, beside the largest: an inequality must hold where no row varies too
RESOLVED_PENALTY = 1e9  # times the atom's curvature: beyond, what a prox takes off is lost in rounding
BARRIER_PATH = (1e-2, 0.25, 0.1)  # its first gap in objectives, its factor in an iteration, and its last in tolerances
GRADED_CENTRE = 1e3  # a divergence's centre whose mean eigenvalue is so many times its least is too soft at the mean
CONSTRAINED_PROX_PENALTY = 10  # that of a prox under a constraint, in units of the bound over the operand's square
BOOST = 3  # a factor on the penalty of a prox or a constraint that holds the iterations back,
BOOST_SHARE = 0.3  # which is one with this share of all movement,
BOOST_PROGRESS = 0.25  # and with this share of the movement that it had in the last iteration
MOST_BOOST = 1e6
IDLE_SHARE = 0.003  # of all movement, below which a boost only makes the iterations harder

# The scalar constraints
CONSTRAINT_GROWTH = 0.5  # the power of σ in their penalty parameter
RESCALING = 0.1  # by which the variables are moved apart, to find the size of a difference between them
VANISHED_LEVEL = 1e-8  # the share of the objective below which a maximum's value gives no size
FIRST_RAMP = 1e-3  # a constraint may matter little, so its penalty starts at this share,
RAMP_GROWTH = 5  # and is raised by this factor
FAR_MISS = 0.01  # while its bound is missed by this share, and that does not halve in an iteration
ACTIVE_PENALTY = 30.0  # times an active constraint's multiplier over its bound, so that this converges quickly
WILD_MOVEMENT = 0.1  # of the objective, past which steps over factors leave a multiplier as it was
SETTLED_CHANGE = 0.01  # a multiplier has converged if its change in an iteration is below this share,
EARLIER_CHANGE_WEIGHT = 0.1  # with the change before that counted at this weight
SETTLING_ITERATIONS = 12  # the longest wait for that, once the gap is proven
SLACK_CHANGE = 0.1  # of an inactive constraint's slack in an iteration, above which it may yet turn active

# Phase one
MARGINS = (0.05, 2e-3, 1e-4, 1e-6, 0.0)  # the slack sought inside the constraints, as a share of their sizes
MARGIN_ITERATIONS = 8  # at least, for a margin
LAST_MARGIN_ITERATIONS = 30  # at least, for the last, where a proof of infeasibility may take longer
MARGIN_PATIENCE = 4  # iterations without progress before less slack is sought
MOST_MARGIN_ITERATIONS = 80  # for any one margin
