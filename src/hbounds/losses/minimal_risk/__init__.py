"""The minimal conditional risk C* of each loss. Imported on first use, since it needs PyTorch.

At a point whose labels have the probabilities p, scores s have the conditional risk
C(s, p) = Σ_y p_y ℓ(s, y). C* is its least value over the scores in [−box, box]^c, where the
half-width `box` is ∞ for a complete set. Each loss's `minimum` chooses among these methods:

    closed_forms.py   an exact value, by a formula or by dynamic programming
    solvers.py        an interval, by bisection or Newton's method, for the built-in convex losses
    ellipsoid.py      an interval, for a user's convex auxiliary
    numerical.py      an upper end alone, by a search, for any other loss

An upper end is always the risk of some scores. A lower end always comes from a linear function
that lies below the risk, so it holds however well the method converged.

The rest serves both C* and R*:

    pairs.py          a risk as a sum over the pairs of a point and a label
    smoothing.py      stand-ins for the hinge and the minimum that have no corners
    curvature.py      the smooth risk, with its gradient and Hessian
    conjugate.py      the dual function, from which every lower end by Newton's method comes
    saturation.py     a finite box that can stand in for an infinite one
    lagrangian.py         the least conditional risk after a linear term is subtracted
"""
