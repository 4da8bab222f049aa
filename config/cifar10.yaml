# yaml-language-server: $schema=../workflow/schemas/config.schema.json
# ResNet-18 on CIFAR-10 (Krizhevsky, 2009), for a GPU. Unpack the binary version,
# cifar-10-binary.tar.gz from https://www.cs.toronto.edu/~kriz/cifar.html, beside this file.
name: cifar10

datasets:
  cifar10: {path: cifar-10-batches-bin, clip: [0, 1]}

hypotheses:
  resnet18: {kind: module, factory: "../examples/convnet.py:resnet18"}

losses: [logistic]
objective: [pgd, trades, smooth]
gamma: [8/255]
training:
  epochs: 30
  optimizer: sgd
  lr: 0.1
  weight_decay: 0.0005
  augment: [crop, flip]
evaluation: {best_in_class: false, calibrate: false}
resources: {gpu: true}
