# hbounds run examples/convnet.yaml
name: convnet
datasets:
  digits: {source: digits, clip: [0, 1]}
hypotheses:
  conv: {kind: module, factory: "convnet.py:make"}
losses: [logistic, sum/sq_hinge, max/rho]
gamma: [0, 0.1]
