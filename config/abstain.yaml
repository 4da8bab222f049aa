# yaml-language-server: $schema=../workflow/schemas/config.schema.json
# A model may abstain, at a cost. The mixture has a known p(y|x), and so a known Chow rule.
name: abstain

datasets:
  mixture:
    source: gaussian_mixture
    separation: 2
    size: 2000
    eval_size: 1000
    target: {abstain: [0.1, 0.2, 0.3, 0.4]}

hypotheses:
  relu: {kind: relu, hidden: 16}

losses: [logistic, sum/exp, constrained/hinge, max/rho]
seeds: [0, 1, 2]
