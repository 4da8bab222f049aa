# yaml-language-server: $schema=../workflow/schemas/config.schema.json
# All of Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017): `apt install dataset-fashion-mnist`.
# Elsewhere, {openml: Fashion-MNIST, clip: [0, 1]} downloads it, with a split of its own.
name: fashion_mnist

datasets:
  fashion:
    path: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
    labels_path: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
    test_path: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
    test_labels_path: /usr/share/datasets/fashion-mnist/t10k-labels-idx1-ubyte.gz
    clip: [0, 1]

hypotheses:
  linear: {kind: linear}
  relu: {kind: relu, hidden: 64}

losses: [max/hinge, max/rho, sum/sq_hinge, sum/rho, constrained/sq_hinge, logistic]
gamma: [0, 0.1]

# At this size a mixed-integer program takes minutes, and a fit costs as much as a training.
evaluation: {milp_programs: 0, best_in_class: false}
