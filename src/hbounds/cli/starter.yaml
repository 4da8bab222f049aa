# yaml-language-server: $schema=hbounds.schema.json
# Run this with `hbounds run config.yaml`. Only `datasets` is required.
name: first-sweep  # results go to <output>/<name>/
output: results

datasets:
  wine: {source: wine, labels: teacher}  # real features, with p(y|x) from a fitted model
  mixture: {source: gaussian_mixture, classes: 3, dim: 2, size: 1000, eval_size: 1000}
  # mine: {path: train.csv, test_path: test.csv, label: species, drop: [id]}
  # skewed: {path: small.csv, target: balanced, folds: 5}
  # voted: {path: votes.csv, counts: [cat, dog, fox]}

hypotheses:
  linear: {kind: linear, W: 50}  # W bounds the weights, B the biases; both default to inf
  # relu: {kind: relu, hidden: 32, W: 20, Lambda: 40}

losses:
  - "*/*"  # max, sum and constrained, each with hinge, sq_hinge, exp and rho
  - logistic
  # - {name: c_loss, T: [0.1, 1]}
  # - {name: "mine.py:f", tau: [0.5, 1], bound: "sqrt(2*r/tau)"}

norm: inf  # inf, 2 or 1
gamma: [0, 0.05]  # the adversary's radius, on features scaled into the unit ball
seeds: [0, 1, 2]  # the ranking needs three

# training: {steps: 2000, batch_size: 128, lr: [0.01, 0.1], attack_steps: 10}
# evaluation: {attack_steps: 20, restarts: 1, certify: true, best_in_class: true}
# device: auto  # auto, cpu or cuda
