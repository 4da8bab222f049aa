"""The 0/1 loss: the error rate. It is the paper's target, and the default."""

from hbounds.targets.base import ZERO_ONE, Target
from hbounds.targets.spec import Labels, TargetSpec


class ZeroOneSpec(TargetSpec):
    name = "zero_one"
    quantity = "error"
    is_rate = True
    weighs = False
    is_zero_one = True
    allows_adversary = True

    def build(self, labels: Labels) -> Target:
        return ZERO_ONE
