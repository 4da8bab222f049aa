"""The columns that name a cell. `cells.csv` starts with them, and so do the tables beside it."""

from typing import Any

from hbounds.reporting.columns import BOOLEAN, COUNT, INTEGER, NUMBER, TEXT, Column, InMlflow
from hbounds.reporting.tables.outcome import Outcome

CELL_ID: Column[Outcome] = Column(
    "cell_id",
    TEXT,
    "The cell's id, which `hb.load_model` and `hbounds export` take.",
    lambda outcome: outcome.cell.id,
    mlflow=InMlflow.TAG,
)

# What makes cells comparable.
SETUP: list[Column[Outcome]] = [
    Column(
        "dataset",
        TEXT,
        "The dataset's name in the config, with the values of any listed keys.",
        lambda outcome: outcome.cell.dataset.name,
        mlflow=InMlflow.PARAMETER,
    ),
    Column(
        "train_size",
        INTEGER,
        "The size of the training sample, if the dataset sets one.",
        lambda outcome: outcome.cell.train_size,
        mlflow=InMlflow.PARAMETER,
    ),
    Column(
        "hypothesis_label",
        TEXT,
        "The hypothesis set H: the models that training chooses from.",
        lambda outcome: outcome.cell.hypothesis.label,
        heading="Set",
    ),
    Column(
        "norm",
        NUMBER,
        "The p of the adversary's ℓp ball.",
        lambda outcome: outcome.cell.norm,
        of_network=lambda network: network.distribution.threat.norm,
        mlflow=InMlflow.PARAMETER,
    ),
    Column(
        "gamma",
        NUMBER,
        "The adversary's radius γ.",
        lambda outcome: outcome.cell.gamma,
        of_network=lambda network: network.distribution.threat.gamma,
        mlflow=InMlflow.PARAMETER | InMlflow.METRIC,  # MLflow compares a parameter only as text
    ),
]

# What a ranking compares. With the setup, the seed and the fold, it identifies a cell.
METHOD: list[Column[Outcome]] = [
    Column(
        "loss",
        TEXT,
        "The surrogate that the model was trained on.",
        lambda outcome: str(outcome.cell.loss.spec),
        of_network=lambda network: str(network.loss.spec),
        heading="Loss",
        mlflow=InMlflow.PARAMETER,
    ),
    Column(
        "objective",
        TEXT,
        "What training minimized.",
        lambda outcome: str(outcome.cell.objective),
        mlflow=InMlflow.PARAMETER,
    ),
    Column(
        "weighted",
        BOOLEAN,
        "Whether the loss is weighted by the target's gains.",
        lambda outcome: outcome.cell.loss.is_weighted,
        of_network=lambda network: network.loss.is_weighted,
        see="proofs.md#other-targets",
        mlflow=InMlflow.PARAMETER,
    ),
    Column(
        "training",
        TEXT,
        "The values of any listed keys of `training`.",
        lambda outcome: outcome.cell.training_label,
    ),
]

TARGET: Column[Outcome] = Column(
    "target",
    TEXT,
    "What the model is judged by.",
    lambda outcome: outcome.cell.target.name,
    of_network=lambda network: network.distribution.target.name,
    see="data.md#targets",
    mlflow=InMlflow.PARAMETER,
)

CELL_KEY: list[Column[Outcome]] = [
    CELL_ID,
    *SETUP,
    Column(
        "hypothesis",
        TEXT,
        "The set's name in the config. `hypothesis_label` adds the values of any listed keys.",
        lambda outcome: outcome.cell.hypothesis.name,
        mlflow=InMlflow.PARAMETER,
    ),
    *METHOD,
    Column(
        "family",
        TEXT,
        "The loss's family, such as `max`, `sum` or `constrained`.",
        lambda outcome: outcome.cell.loss.spec.family,
        of_network=lambda network: network.loss.spec.family,
        mlflow=InMlflow.PARAMETER,
    ),
    Column(
        "auxiliary",
        TEXT,
        "The loss's auxiliary function Φ, if it has one.",
        lambda outcome: outcome.cell.loss.spec.auxiliary,
        of_network=lambda network: network.loss.spec.auxiliary,
        mlflow=InMlflow.PARAMETER,
    ),
    TARGET,
    Column(
        "seed",
        COUNT,
        "The seed of the initial weights, the batches and the attacks.",
        lambda outcome: outcome.cell.seed,
        heading="Seed",
        mlflow=InMlflow.PARAMETER,
    ),
    Column(
        "fold",
        INTEGER,
        "The fold that the model was judged on, counted from 0.",
        lambda outcome: outcome.cell.dataset.spec.fold,
        heading="Fold",
        mlflow=InMlflow.PARAMETER,
    ),
]

# What all the members of a set share, whichever way they were trained.
_OF_ONE_MODEL = ("cell_id", "train_size", "objective", "training", "seed")
SET_KEY: list[Column[Any]] = [column for column in CELL_KEY if column.name not in _OF_ONE_MODEL]
