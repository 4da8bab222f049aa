"""The config's `display_names`, put into the tables that a reader sees."""

import pandas as pd

from hbounds.experiment.config.grid import Config
from hbounds.training.objectives import PGD

_COLUMNS = {"datasets": "dataset", "hypotheses": "hypothesis_label", "losses": "loss"}


def renamed(tables: dict[str, pd.DataFrame], config: Config) -> dict[str, pd.DataFrame]:
    """A loss is shown with its form and objective. `loss_key` keeps the name for commands."""
    given = {(axis, name): shown for axis, name, shown in config.display_names}
    fanned = [("hypotheses", named.name, named.label) for named in config.hypotheses]
    for data in config.datasets:
        pairs = zip(config.losses, config.losses_on(data), strict=True)
        fanned += [("losses", str(listed.spec), str(met.spec)) for listed, met in pairs]
        fanned.append(("datasets", data.key, data.name))
    for axis, name, label in fanned:  # a name serves for all the values of its lists
        if (shown := given.get((axis, name))) is not None:
            given.setdefault((axis, label), shown + label[len(name) :])
    names = {
        column: {name: shown for (of, name), shown in given.items() if of == axis}
        for axis, column in _COLUMNS.items()
    }
    result = {}
    for title, table in tables.items():
        changes = {c: table[c].replace(names[c]) for c in names if c in table and names[c]}
        changes |= {"loss_key": table.loss} if "loss" in table else {}
        result[title] = table = table.assign(**changes)
        if "weighted" in table and len(table):
            form = table.weighted.map({True: " (weighted)", False: " (unweighted)"})
            table["loss"] = table.loss.astype(str) + form.where(
                ~table.target.isin(["zero_one", "top_k"]), ""
            )
        if "objective" in table and config.objective != (PGD,):
            table["loss"] = table.loss.astype(str) + " + " + table.objective.astype(str)
    return result
