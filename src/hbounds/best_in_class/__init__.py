"""R*, the least risk in a set: members that bound it from above, and certificates from below.

`fit.py` is the entry, and returns the typed values of `results.py`. It draws on:

    members.py          the best member for each loss
    target_search.py    the best member for the target
    linear_problem.py   the dual certificate of R* for a convex loss on a linear set, which
                        barrier.py finds, and mixed_attacks.py extends to an adversary
    meeting_points.py   a certificate for any set, from points where perturbation sets meet
    set_bound.py        the bound on the target's risk that either certificate gives
    frontier.py         the worst members near the best one
"""
