"""`hbounds check`: test a bound t ≤ Γ(r) at a single point, with no data and no training.

A point is a label distribution p with a score vector. Its target regret is t, and its surrogate
regret r. A bound with a concave Γ holds for every distribution just when it holds at every point.
examination.py runs three steps, and is the place to start reading.

1. **Search** for the calibration curve: for each t, the least r of scores that mispredict by t.
   It is a minimization over p around one over the scores.

       search.py          the search under the 0/1 target, and `calibrate`
       label_pairs.py       which label is the likeliest, and which is predicted
       distributions.py     the outer minimization, over p
       target_search.py   the search under any other target
       estimates.py       the state of both: some p, each with the best scores found so far
       pattern_search.py  the inner minimization, over the scores
       score_space.py       the scores that it ranges over
       regret.py          measures what was found, against C*
       curve.py           the result, as plain values
       best_bound.py      the best constant κ that a curve allows

2. **Refute**: look among the points found for one that breaks the claim.

       claims.py          a bound or consistency, and by how much a point breaks it
       refutation.py      finds the worst point, and searches on where the bound is tightest
       recheck.py         measures that point afresh
       rounding.py        rewrites it in short numbers

3. **Prove** what was not refuted, by branch and bound over p.

       proof.py           the argument and the loop
       simplices.py       the regions of p, and a linear lower bound of r on each

The search only ever finds upper ends of the curve, so "not refuted" is no proof. docs/check.md
describes the command.
"""
