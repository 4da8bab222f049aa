from torch import nn


def make(features, classes):
    return nn.Sequential(nn.Linear(features, 4), nn.Tanh(), nn.Linear(4, classes))
