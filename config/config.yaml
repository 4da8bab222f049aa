# yaml-language-server: $schema=../workflow/schemas/config.schema.json
# The default sweep. README.md in this folder lists every key.
name: default

# A bound speaks of the chance of each label at a point, so both datasets know p(y|x).
datasets:
  # Unequal spreads bend the best boundaries, which leaves a linear set a small gap.
  mixture: {source: gaussian_mixture, spread: [0.6, 1.4, 0.9], train_size: [30, 200, 1500], eval_size: 1000}
  # Real images. Their own labels are separable, so a set's best model would fit any sample exactly, and say nothing of
  # new data. A fitted teacher gives p(y|x) instead, under which even the best classifier errs on 22% of the labels.
  digits: {source: digits, labels: teacher, train_size: 1200}

# A free bias makes both sets complete, as most theorems need. The norm bounds give every loss a minimizer, and let R* be
# certified. They are matched: in both sets a score moves by at most 15γ under the adversary, since W·Λ = 15.
hypotheses:
  linear: {kind: linear, W: 15}
  relu: {kind: relu, hidden: 16, W: 3, Lambda: 5}

losses: ["*/*", c_loss]
norm: inf
gamma: [0, 0.05]
seeds: [0, 1, 2]  # the fewest with which the ranking can tell a loss from luck
