"""R*, the least risk in a set: members that bound it from above, and certificates from below.

`fit.py` is the entry, and returns the typed values of `results.py`. It draws on:

    ends.py             both ends of R*, from all of the following
    members.py          the best member for each loss
    target_search.py    the best member for the target
    dual_certificate.py what a certificate of R* is, and why it is sound: start here
    convex_fit.py       one for a convex loss on a linear set: linear_problem.py states the
                        problem, barrier.py solves it, and mixed_attacks.py adds an adversary
    meeting_points.py   a certificate for any set, from points where perturbation sets meet
    set_bound.py        the bound on the target's risk that either certificate gives
    frontier.py         the worst members near the best one
"""
