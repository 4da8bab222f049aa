# yaml-language-server: $schema=../workflow/schemas/config.schema.json
# The default sweep. README.md in this folder lists every key.
name: default

# Unequal spreads bend the best boundaries, which leaves a linear set a small gap.
datasets:
  mixture: {source: gaussian_mixture, spread: [0.6, 1.4, 0.9], train_size: [30, 200, 1500], eval_size: 1000}
  digits: {source: digits, train_size: 600}

# A free bias makes both sets complete, as most theorems need. A finite W lets R* be certified.
hypotheses:
  linear: {kind: linear, W: 50}
  relu: {kind: relu, hidden: 16, W: 20, Lambda: 40}

losses: ["*/*", c_loss]
norm: inf
gamma: [0, 0.05]
seeds: [0, 1]
