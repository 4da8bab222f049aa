"""The bounds, the conditions under which they apply, and the judge that decides whether one holds.

Throughout, t is the target regret, r the surrogate regret, and C* a minimal conditional risk. A
bound says t ≤ Γ(r), or r ≥ Ψ(t). docs/theory.md has the notation.

    bounds.py         every theorem, as its losses, its conditions and its Γ
    setting.py        what a bound may depend on, and the conditions
    general.py        the general theorems, and the `Comparison` that gives every verdict
    inverses.py       the Γ that are known only as the inverse of a Ψ
    expression.py     a user's Γ or Ψ, parsed from text
    envelope.py       the sharpest Γ for one distribution: the distribution bound and the set bound
    finite_sample.py  from a training risk to the population's
    minimal_risk.py   C* of a loss, as an interval
    loss_choice.py    a loss as the user chose it, and the results that speak of it
    witnesses.py      the known counterexamples
"""
