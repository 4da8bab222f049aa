# yaml-language-server: $schema=../workflow/schemas/config.schema.json
# Every result of Awasthi, Mao, Mohri and Zhong (2022), and the comp-sum bounds of Mao, Mohri and
# Zhong (2023), on data that makes them visible.
# tables/theorems.csv has each one's record.
name: paper

datasets:
  digits: {source: digits}
  taught: {source: digits, labels: teacher}
  mixture: {source: gaussian_mixture, dim: 5, train_size: [20, 100, 400, 1500], eval_size: 3000}
  binary: {source: gaussian_mixture, classes: 2, size: 1500}  # the printed bounds are true here
  realizable: {source: realizable, size: 1500}  # Theorem 9
  no_majority: {source: no_majority, size: 1500}  # convex max losses fail
  rings: {source: rings, size: 1500}  # a linear set has a large gap
  islands: {source: islands, size: 1500}  # the ρ-margin bounds are nearly tight

# The one-point counterexamples to Theorems 22, 26 and 27, and the witnesses of 6, 10 and 14.
witnesses: true

hypotheses:
  linear: {kind: linear, W: 50}
  bounded: {kind: linear, W: 5, B: [0, 0.25]}  # Table 1's coefficients
  relu: {kind: relu, hidden: 32, W: 20, Lambda: 40}
  own_units: {kind: relu, hidden: 8, shared: false, W: 10, B: 2, Lambda: 10}  # the paper's H_NN
  all: {kind: all}

losses:
  ["*/*", logistic, {name: c_loss, T: 0.5}, coherence, sum/logistic, mae, gce, {name: comp_sum, tau: 0.5}]
norm: inf
gamma: [0, 0.05]
seeds: [0, 1]
