# hbounds run examples/my_loss.yaml
name: my_loss
datasets:
  digits: {source: digits}
  taught: {source: digits, labels: teacher}
hypotheses:
  linear: {kind: linear}
losses:
  - logistic
  - name: "my_loss.py:brier"      # relative to this file
    tau: [0.5, 1]                 # a list fans out into one loss for each value
    bound: "sqrt(2*r)"            # a conjecture, with rows of its own in bounds.csv
    minimal_risk: brier_minimum   # without it C* is numerical
    warm_start: logistic          # the loss is not convex in the scores
  - "sum/my_loss.py:cubed_hinge"
gamma: [0]
seeds: [0]
