# yaml-language-server: $schema=../workflow/schemas/config.schema.json
# A finite-sample bound that says something: few parameters, all of them bounded, and many rows.
name: finite_sample

datasets:
  mixture:
    source: gaussian_mixture
    spread: [0.6, 1.4, 0.9]
    train_size: [100, 1000, 10000, 100000]
    eval_size: 5000

hypotheses:
  linear: {kind: linear, W: 50, B: 50}

losses: [max/rho, sum/rho]
gamma: [0, 0.05]
training: {steps: 1500}
