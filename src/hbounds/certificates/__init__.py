"""What can be proved of a model over a ball: the upper ends of its robust risks.

Two questions are asked, and each gets an interval, with an attack at one end and a proof at the
other:

    robustness.py   Does a label's score stay on top throughout the ball?
    supremum.py     How large can a loss get in the ball?

Both rest on a `Certifier`, which bounds linear functions of the scores. Start with interface.py,
which defines it and the notation. Each kind of model has its own:

    linear.py       exact, in closed form
    relu.py         one hidden layer: a relaxation, branch and bound, a mixed-integer program
    crown/          any network of known operations: IBP, CROWN and α-CROWN

A user's network gets plain linear relaxation (CROWN) on every row. The rows that are left then get
optimized slopes, within the budget `evaluation.branches`. In `hb.evaluate`, a plain `nn.Linear`, or
a `Sequential` of `Linear`, `ReLU` and `Linear`, gets one of the first two certifiers instead.

All bounds are computed in float64, without directed rounding. So that rounding cannot certify a
tie, a margin must clear its certifier's `rounding`. A smaller positive margin stays open.
"""
