# Noisy labels: a share of the digits' training labels is changed to another class at random, and
# the models are judged on the true ones. docs/experiments.md reads the results.
datasets:
  digits: {source: digits, train_label_noise: [0, 0.2, 0.4, 0.6]}

hypotheses:
  network: {kind: relu, hidden: 64}   # with no norm bound, so that it can learn wrong labels by heart

losses:
  - logistic
  - {name: gce, q: [0.3, 0.7]}   # between the other two
  - mae                          # symmetric: its sum over the labels is the same for all scores

seeds: [0, 1, 2, 3, 4]   # each draws its own noise
