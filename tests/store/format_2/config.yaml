# The sweep in stored/, as format 2 wrote it. Never regenerate it: later releases must open it as it is.
name: stored
output: .
datasets:
  pets: {path: rows.csv, label: species, target: balanced, folds: 2}
  indexed: {path: indexed.csv}  # format 2 took its saved index for a feature
hypotheses:
  lin: {kind: linear, W: 20}
  net: {kind: module, factory: "net.py:make"}
losses: [logistic]
gamma: [0, 0.05]
training: {steps: 200}
evaluation: {fit_steps: 20}
