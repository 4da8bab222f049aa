# The sweep in stored/, as format 1 wrote it. Never regenerate it: later releases must open it as it is.
name: stored
output: .
datasets:
  pets: {path: rows.csv, label: species}
hypotheses:
  lin: {kind: linear, W: 20}
  net: {kind: relu, hidden: 4}
losses: [sum/exp, "mine.py:squared"]
gamma: [0, 0.05]
training: {steps: 200}
evaluation: {fit_steps: 20}
