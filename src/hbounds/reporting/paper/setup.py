"""The sweep's set-up in a paragraph, for an author to adapt."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from hbounds.config.grid import Config
from hbounds.core.settings import short
from hbounds.data.remarks import counted
from hbounds.reporting.prose.wording import in_words
from hbounds.reporting.sweep import Sweep

_KINDS = {
    "linear": "linear models",
    "relu": "ReLU networks with one hidden layer",
    "all": "all functions",
    "module": "a network of our own",
}
_NORM_BOUNDS = {"W": "W", "Lambda": "Λ", "B": "B"}


def setup_paragraph(sweep: Sweep) -> str:
    cells = sweep.chosen["cells"]
    cells = cells[cells.dataset.isin(sweep.trained.dataset) & (cells.status == "ok")]
    if cells.empty:
        return "No model was trained."
    losses = cells.loss.unique()
    datasets = [
        _dataset(rows, sweep.plan.config) for _, rows in cells.groupby("dataset", sort=False)
    ]
    sets = [_set(row) for row in cells.drop_duplicates("hypothesis_label").itertuples()]
    sentences = [
        "We test the H-consistency bounds of Awasthi, Mao, Mohri and Zhong (2022) on trained "
        "classifiers.",
        f"We train on each of these surrogates: {in_words(losses)}.",
        f"The data are {in_words(datasets)}.",
        f"The hypothesis sets are {in_words(sets)}.",
        *_training(sweep, cells),
        "A model's estimation error is its risk, less the least risk in its set. That least risk "
        "is found by search, so we report estimates, and judge each bound on intervals that "
        "contain the true values.",
        "A theorem's bound holds for every distribution. The distribution bound is the sharpest "
        "for the evaluation points, and the set bound also uses the hypothesis set.",
    ]
    return " ".join(sentences)


def _dataset(cells: pd.DataFrame, config: Config) -> str:
    first = next(cells.itertuples())
    facts = [first.data_kind, f"{first.classes} classes"]
    if cells.fold.count():
        facts.append(f"cross-validation with {cells.fold.nunique()} folds")
    else:
        facts.append(f"{_values(cells.train_rows)} training rows")
        facts.append(counted(first.eval_rows, "evaluation row"))
    corruption = config.cells[first.cell_id].dataset.corruption
    if corruption.imbalance is not None:
        facts.append(f"a training imbalance of {corruption.imbalance:g} to 1")
    if corruption.label_noise:
        facts.append(f"{100 * corruption.label_noise:g}% uniform noise in the training labels")
    return f"{first.dataset} ({'; '.join(facts)}; p(y|x) from {first.label_source})"


def _set(cell: Any) -> str:
    facts = [_KINDS.get(cell.kind, cell.kind)]
    if pd.notna(cell.hidden):
        facts.append(counted(cell.hidden, "unit"))
    for key, symbol in _NORM_BOUNDS.items():
        bound = getattr(cell, key)
        if math.isfinite(bound):
            facts.append(f"{symbol} = {short(bound)}")
    chosen = f"; chosen on validation: {cell.chosen}" if cell.chosen else ""
    return f"{cell.hypothesis_label} ({', '.join(facts)}{chosen})"


def _training(sweep: Sweep, cells: pd.DataFrame) -> Iterator[str]:
    config = sweep.plan.config
    settings = [config.cells[cell_id].training for cell_id in cells.cell_id]
    optimizers = {{"adam": "Adam", "sgd": "SGD"}[one.optimizer] for one in settings}
    yield (
        f"Each model is trained for {_values(cells.steps)} steps of "
        f"{in_words(sorted(optimizers), 'or')}, in batches of "
        f"{_values([one.batch_size for one in settings])} rows, with "
        f"{counted(cells.seed.nunique(), 'seed')} for each setting."
    )
    attacked = cells[cells.gamma > 0]
    if len(attacked):
        norms = in_words((f"ℓ{short(norm)}" for norm in attacked.norm), "or").replace("inf", "∞")
        yield (
            f"An {norms} adversary has the radius γ = {_values(attacked.gamma)}. Against it, "
            f"training minimizes the objective {in_words(attacked.objective, 'or')}, and any "
            f"attack in training has {_values([one.attack_steps for one in settings])} steps of "
            "PGD. In evaluation an attack gives the lower end of each risk, and a certificate the "
            "upper end."
        )


def _values(values: Any) -> str:
    """The distinct ones, as in "30, 200 or 1,500"."""
    return in_words((f"{value:,.10g}" for value in sorted(set(pd.Series(values).dropna()))), "or")
