"""The checks of a config that need its prepared data. They all come before any training."""

from dataclasses import replace
from itertools import product

import numpy as np

from hbounds.config.grid import Cell, Config, NamedDataset
from hbounds.core.errors import InputError, under
from hbounds.core.listing import listed
from hbounds.data.dataset import Description
from hbounds.data.encoder import Encoder
from hbounds.store.prepared import description_of, encoder_of, load_dataset
from hbounds.store.records import Store
from hbounds.theory.loss_choice import LossChoice


def check_against_data(store: Store, config: Config, example: Cell) -> None:
    """Refuse what cannot run on the stored dataset of the `example` cell."""
    dataset = example.dataset
    values = store.data(example.data_id).values()
    description = description_of(values)
    classes = len(description.classes)
    outputs = classes + len(dataset.target.actions)

    dataset.check_sizes(description)
    with under(f"datasets.{dataset.key}"):
        columns = max(description.features, classes)
        config.limits.check_values(dataset.largest_train_size, columns, "lower `train_size`")
        dataset.target.on(description.classes, np.eye(classes))  # it refuses unknown classes
        for choice in config.losses_on(dataset):
            if choice.takes_priors:
                _check_priors(choice, dataset, description)
            choice.spec.with_priors(dataset.priors(description)).require(outputs)
        for named in config.hypotheses:
            if getattr(named.set, "weights", None):
                _check_for_weights(named.name, dataset, description, encoder_of(values))
    config.check_models(description.features, outputs)
    if config.training[0].augment and not description.image:
        raise InputError(
            f"training.augment: {dataset.name} holds no images; give it a `shape` or run it apart"
        )
    if example.validated:
        _check_validation_parts(store, config, example)


def _check_priors(choice: LossChoice, dataset: NamedDataset, description: Description) -> None:
    priors = dict(zip(description.classes, dataset.priors(description), strict=True))
    absent = [name for name, share in priors.items() if share == 0]
    if absent:
        raise InputError(
            f"{choice.spec} takes the class shares, but class {listed(absent)} has no training "
            "row; merge it into another with `rename`, or give it rows"
        )


def _check_for_weights(
    name: str, dataset: NamedDataset, description: Description, encoder: Encoder
) -> None:
    """A file of weights says nothing of the inputs and the classes that it was trained on."""
    divisors = set(encoder.width)
    has_usual_divisor = divisors == {1} or (description.image and divisors == {255})
    is_rescaled = any(encoder.offset) or not has_usual_divisor
    if is_rescaled and not dataset.scale_stated:
        pixels = "`scale: range` for bytes divided by 255, " if description.image else ""
        raise InputError(
            f"the weights of {name} would be given rescaled inputs; say what they were trained "
            f"on: {pixels}`scale: none` for the file's own values, or another `scale`"
        )
    if description.order_in_doubt:
        raise InputError(
            f"the weights of {name} may score the numbered folders in either order; add "
            "`class_order: text` for 1, 10, 2, as torchvision and Keras have them, or "
            "`class_order: number`"
        )


def _check_validation_parts(store: Store, config: Config, example: Cell) -> None:
    """`select` needs one for every seed and sample size."""
    data = load_dataset(store, example.data_id)
    shares = {training.validation for training in config.training}
    for size, seed in product(example.dataset.train_sizes, config.seeds):
        rows = replace(example, train_size=size, seed=seed).sample(data)
        too_few = len(rows) * min(shares) < 1
        if too_few or any(
            data.with_training_rows(rows, share).validation is None for share in shares
        ):
            raise InputError(
                f"datasets.{example.dataset.key}: {len(rows)} training rows leave none to `select` "
                "on, since each class must keep some and a group is never divided; give it more "
                "rows or groups, or raise `training.validation`"
            )
