"""The config's `display_names`, put into the tables that a reader sees, and names for files."""

import re

import pandas as pd

from hbounds.config.grid import Config
from hbounds.config.methods import loss_name, set_name
from hbounds.core.files import digest
from hbounds.targets.catalog import TARGETS
from hbounds.training.objectives import PGD

_COLUMNS = {"datasets": "dataset", "hypotheses": "hypothesis_label", "losses": "loss"}


def renamed(tables: dict[str, pd.DataFrame], config: Config) -> dict[str, pd.DataFrame]:
    names = _names(config)
    return {title: _shown(table, names, config) for title, table in tables.items()}


def slug(text: str) -> str:
    """A user's name as part of a file's name. Different names stay different."""
    safe = re.sub(r"[^a-z0-9_]+", "_", text.lower())[:40]
    return safe if safe == text else f"{safe}_{digest(text)[1:7]}"


def _names(config: Config) -> dict[str, dict[str, str]]:
    """By column. A name serves for all the values of its lists."""
    given = {(axis, name): shown for axis, name, shown in config.display_names}
    select, fanned = config.select, []
    for named in config.hypotheses:
        labels = named.label, set_name(named.name, named.label, select)
        fanned += [("hypotheses", named.name, label) for label in labels]
    for data in config.datasets:
        for listed, met in zip(config.losses, config.losses_on(data), strict=True):
            stems = str(listed.spec), loss_name(listed.spec, select)
            fanned += [("losses", s, str(met.spec)) for s in stems if str(met.spec).startswith(s)]
        fanned.append(("datasets", data.key, data.name))
    for axis, name, label in fanned:
        if (shown := given.get((axis, name))) is not None:
            given.setdefault((axis, label), shown + label[len(name) :])
    return {
        column: {name: shown for (of, name), shown in given.items() if of == axis}
        for axis, column in _COLUMNS.items()
    }


def _shown(table: pd.DataFrame, names: dict[str, dict[str, str]], config: Config) -> pd.DataFrame:
    """A loss is shown with its form and training. `loss_key` keeps the name for commands."""
    changes = {c: table[c].replace(names[c]) for c in names if c in table and names[c]}
    table = table.assign(**changes, **{"loss_key": table.loss} if "loss" in table else {})
    if "weighted" in table and len(table):
        form = table.weighted.map({True: " (weighted)", False: " (unweighted)"}).fillna("")
        has_two_forms = table.target.map(lambda name: TARGETS[name].weighs)
        table["loss"] = table.loss.astype(str) + form.where(has_two_forms, "")
    if "objective" in table and config.objective != (PGD,):
        table["loss"] = table.loss.astype(str) + " + " + table.objective.astype(str)
    if "training" in table and len(table):
        table["loss"] += table.training.map(lambda label: label and f", {label}")
    return table
