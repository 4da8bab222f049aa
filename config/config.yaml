# yaml-language-server: $schema=../workflow/schemas/config.schema.json
# The default sweep. README.md in this folder lists every key.
name: default

# Few training rows leave an estimation error, and no linear model follows rings, which leaves a gap.
datasets:
  rings: {source: rings, train_size: 60, eval_size: 1000}  # with a known p(y|x)
  digits: {source: digits, train_size: 600}

# A free bias makes both sets complete, as most theorems need. A finite W lets R* be certified.
hypotheses:
  linear: {kind: linear, W: 50}
  relu: {kind: relu, hidden: 16, W: 20, Lambda: 40}

losses: ["*/*", c_loss]
norm: inf
gamma: [0, 0.05]
seeds: [0, 1]
