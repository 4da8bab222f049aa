"""Certificates for any network, from the operations that it is seen to run.

The task is to bound f·scores(x + radii·z) from below, over all z in a ball. The network is traced
into a list of steps, each of which applies one operation to the values of earlier steps. Three
methods then give ever better bounds, at ever more cost:

1. Interval bound propagation, IBP (Gowal and others, 2018). A range for every value is carried
   forwards through the steps.
2. CROWN (Zhang and others, 2018). The function f is carried backwards. Each step replaces it with a
   linear function of that step's inputs which is nowhere larger, given their ranges. What reaches
   the row is a plane in z, whose minimum over the ball has a closed form. The same pass, started
   at a hidden unit, narrows that unit's range.
3. α-CROWN (Xu and others, 2021). The line below a ReLU that can change sign may have any slope α
   in [0, 1]. These slopes are improved by gradient ascent on the bound.

No unit is ever split, so these methods are not complete: some true margins stay unproved at any
budget. Read the files in this order:

    operations.py       each operation's interval rule and backward rule
    graph.py            those rules along the steps: IBP, and one backward pass
    narrowing.py        CROWN's ranges
    alpha_crown.py      the search for the slopes
    spending.py         which rows get which method, within a budget
    certifier.py        the `Certifier`, and the allowance for rounding

The others turn a PyTorch module into steps: tracing.py, with coverage.py, conversion.py,
decompositions.py and fx_nodes.py.
"""
