# yaml-language-server: $schema=../workflow/schemas/config.schema.json
# Four training objectives on a small convolutional network, with Fashion-MNIST (Xiao, Rasul and
# Vollgraf, 2017): `apt install dataset-fashion-mnist`. A fifth of it keeps the run to minutes on a
# CPU; remove `train_size` and `eval_size` for all of it.
name: objectives

datasets:
  fashion:
    path: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
    labels_path: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
    test_path: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
    test_labels_path: /usr/share/datasets/fashion-mnist/t10k-labels-idx1-ubyte.gz
    clip: [0, 1]
    train_size: 12000
    eval_size: 2000

hypotheses:
  conv: {kind: module, factory: "../examples/convnet.py:small"}

losses: [logistic]
objective: [clean, pgd, trades, smooth]
gamma: [0.1]
training: {epochs: 3, optimizer: sgd, lr: 0.05, weight_decay: 0.0005, attack_steps: 5}
evaluation: {best_in_class: false, calibrate: false}
