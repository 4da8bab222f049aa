"""The config's `training` section. Each key enters the id of the model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator

from hbounds.core.errors import InputError
from hbounds.core.settings import axes_of, key, short
from hbounds.core.validation import (
    Count,
    NoneOrSeveral,
    NonNegative,
    OpenShare,
    Positive,
    Several,
    Share,
    Switch,
    one_of,
)

# Without `steps` or `epochs`, training makes so many passes over the data, within these steps.
_USUAL_EPOCHS = 50
_FEWEST_STEPS = 600
_MOST_STEPS = 6000

Augmentations = Annotated[
    NoneOrSeveral[Annotated[str, one_of("crop", "flip")]],
    AfterValidator(lambda names: tuple(sorted(names))),  # so that their order changes no id
]


@dataclass(frozen=True)
class TrainingSettings:
    steps: Count | None = key(
        None, "updates; otherwise 50 passes over the data, within 600 to 6,000", axis=True
    )
    epochs: Count | None = key(None, "passes over the rows, in place of `steps`", axis=True)
    batch_size: Count = key(128, "rows in a batch", axis=True)
    lr: Several[Positive] | None = key(
        None,
        "the peak learning rate, whose default depends on the set and the loss. Of a list, each "
        "cell keeps the one with the least target risk on the validation part; under `select` it "
        "is an axis",
    )
    attack_steps: Count = key(
        10, "PGD steps of 2.5γ in all, from a random start", axis=True, only_under_attack=True
    )
    validation: OpenShare = key(
        0.2, "the share of the training part held out for `select` or a list of `lr`"
    )
    dtype: Annotated[str, one_of("float32", "float64")] = key(
        "float32", "the precision of training; in `float64` a cell does not depend on its stack"
    )
    half_precision: Switch = key(
        True,
        "use bfloat16 where it is faster: in the training attack on a CPU that has it, and in all "
        "of your network's training on a GPU. Evaluation never uses it",
        only_under_attack=True,
    )
    optimizer: Annotated[str, one_of("adam", "sgd")] = key(
        "adam",
        "for a built-in set, `adam` also clips spikes and preconditions the first layer",
        axis=True,
    )
    momentum: Share = key(0.9, "the momentum of SGD", axis=True)
    weight_decay: NonNegative = key(0.0, "added to the gradient, as in torch.optim", axis=True)
    augment: Augmentations = key(
        (), "for images: `crop` shifts by up to an eighth of a side, and `flip` mirrors"
    )

    def __post_init__(self) -> None:
        if self.steps and self.epochs:
            raise InputError("training: `steps` and `epochs` exclude each other; keep one")

    def steps_for(self, rows: int) -> int:
        """The number of updates on so many rows."""
        if self.steps:
            return self.steps
        batches = rows / self.batch_size
        if self.epochs:
            return self.epochs * math.ceil(batches)
        steps = 2 * _USUAL_EPOCHS * math.ceil(batches / 2)  # in whole hundreds
        return min(_MOST_STEPS, max(_FEWEST_STEPS, steps))

    @property
    def candidates(self) -> int:
        """How many models are trained for each cell: one for each learning rate."""
        return len(self.lr) if self.lr else 1

    def spelt(self) -> dict[str, str]:
        """The keys that can differ between cells, with their values as a user would type them."""
        values = {name: getattr(self, name) for name in axes_of(self)}
        values["lr"] = self.lr[0] if self.lr else None
        return {name: short(value) for name, value in values.items()}


def labels_of(trainings: Sequence[TrainingSettings]) -> list[str]:
    """For each, its values of the keys in which they differ, such as `steps=100,lr=0.1`."""
    spelt = [training.spelt() for training in trainings]
    varied = [name for name in spelt[0] if len({values[name] for values in spelt}) > 1]
    return [",".join(f"{name}={values[name]}" for name in varied) for values in spelt]
