# Long-tailed classes: the digits, thinned so that there are up to 100 times as many 0s as 9s to
# train on. The evaluation rows keep their shares. docs/experiments.md reads the results.
datasets:
  digits: {source: digits, imbalance: [1, 10, 30, 100], target: balanced}

hypotheses:
  linear: {kind: linear, W: 15}

losses:
  - {name: logistic, weighted: [false, true]}   # as it is, and with rare classes weighed up
  - logit_adjusted
  - ../examples/long_tail.py:gla
  - ../examples/long_tail.py:gca

seeds: [0, 1, 2, 3, 4]   # each draws its own rows

display_names:
  losses:
    ../examples/long_tail.py:gla: GLA
    ../examples/long_tail.py:gca: GCA
