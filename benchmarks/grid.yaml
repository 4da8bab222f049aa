# The 312 cells that the benchmarks measure.
name: default

# Two have a known p(y|x), on which they train, as the loop that they are compared with does.
datasets:
  digits: {source: digits}
  taught: {source: digits, labels: teacher, train_labels: exact}
  mixture: {source: gaussian_mixture, separation: 4, size: 1500, eval_size: 1500, train_labels: exact}

# A free bias makes both sets complete, as most theorems need. A finite W lets R* be certified.
hypotheses:
  linear: {kind: linear, W: 50}
  relu: {kind: relu, hidden: 32, W: 20, Lambda: 40}

losses: ["*/*", c_loss]
norm: inf
gamma: [0, 0.1]
seeds: [0, 1]
