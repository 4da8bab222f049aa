# yaml-language-server: $schema=../workflow/schemas/config.schema.json
# Training against an attack, and against intervals, with Fashion-MNIST (Xiao, Rasul and Vollgraf,
# 2017): `apt install dataset-fashion-mnist`. Only the second gives a network that can be certified.
name: certified

datasets:
  fashion:
    path: /usr/share/datasets/fashion-mnist/train-images-idx3-ubyte.gz
    labels_path: /usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz
    test_path: /usr/share/datasets/fashion-mnist/t10k-images-idx3-ubyte.gz
    test_labels_path: /usr/share/datasets/fashion-mnist/t10k-labels-idx1-ubyte.gz
    clip: [0, 1]
    eval_size: 2000

hypotheses:
  conv: {kind: module, factory: "../examples/convnet.py:plain"}

losses: [logistic, max/rho]
objective: [pgd, ibp]
gamma: [0.1]
training: {steps: 3000, lr: 0.003, attack_steps: 5}
evaluation: {best_in_class: false, calibrate: false}
