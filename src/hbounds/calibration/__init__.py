"""How little surrogate regret a misprediction can cost, and the counterexamples that follow."""
