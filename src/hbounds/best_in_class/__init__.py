"""R*, the least risk in a set: members that bound it from above, and certificates from below.

`fit.py` is the entry, and returns the typed values of `results.py`. It draws on:

    ends.py             both ends of R*, from all of the following
    members.py          the best member for each loss
    target_search.py    the best member for the target
    descent.py          a further descent from a trained member, and in ramp_search.py that for a
                        ρ-margin loss; member_risks.py compares their iterates
    dual_certificate.py what a certificate of R* is, and why it is sound: start here
    convex_fit.py       one for a convex loss on a linear set: linear_problem.py states the
                        problem, barrier.py solves it, and mixed_attacks.py adds an adversary
    meeting_points.py   a certificate for any set, from points where perturbation sets meet
    set_bound.py        the bound on the target's risk that either certificate gives
    frontier.py         the worst members near the best one

Training uses the same searches on its own rows. `ramp_training.py` finishes a ρ-margin model,
and `optimization_error.py` and `convergence.py` say how far any model is from the best.
"""
