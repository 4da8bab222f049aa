# yaml-language-server: $schema=../workflow/schemas/config.schema.json
# A model may defer to one of two experts. The file is synthetic: three Gaussians, a specialist who
# is right on 97% of the rows with a < 0 and on half of the others, and a generalist right on 80%.
name: defer

datasets:
  triage:
    path: ../examples/triage.csv
    label: label
    target:
      defer:
        expert: [specialist, generalist]
        cost: [[0, 0], [0.1, 0.1], [0.2, 0.2], [0.4, 0.4]]

hypotheses:
  linear: {kind: linear, W: 50}

losses: [logistic, sum/exp, mae]
seeds: [0, 1, 2]
