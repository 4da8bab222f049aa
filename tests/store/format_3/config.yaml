# The sweep in stored/, as format 3 wrote it. Never regenerate it: later releases must open it as it is.
name: stored
output: .
datasets:
  rows: {path: rows.csv, categorical: [ward], folds: 2}
  codes: {path: codes.csv, categorical: [zone]}
hypotheses:
  lin: {kind: linear, W: 20}
  net: {kind: module, factory: "net.py:make"}
losses: [sum/sq_hinge]
gamma: [0, 0.05]
training: {steps: 100}
evaluation: {fit_steps: 20, calibrate: false}
