# yaml-language-server: $schema=../workflow/schemas/config.schema.json
# The top-2 and top-5 errors among 20 classes. The two hinges take their k from the target.
name: top_k

datasets:
  mixture:
    source: gaussian_mixture
    classes: 20
    separation: 0.4
    size: 2000
    eval_size: 500
    target: {top_k: [2, 5]}

hypotheses:
  linear: {kind: linear, W: 100}

losses: [logistic, sum/exp, top_k_hinge, average_top_k_hinge]
seeds: [0, 1, 2]
