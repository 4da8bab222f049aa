"""Tables over many cells: means over seeds, each theorem's record, and errors beside bounds."""

import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from hbounds.losses.spec import split
from hbounds.reporting.tables.rows import ENDS, ESTIMATES, HANDOVER, METHOD, POPULATION, SETUP, Row
from hbounds.theory.bounds import OWN_BOUNDS
from hbounds.theory.general import TOLERANCE

JUDGED = ["holds", "violated", "undecided"]
GUESSED = ("attack only", "estimate")
_WORST_FIRST = ["violated", "undecided", "holds", "no_bound", "not_applicable"]
_SPLIT = [name.removesuffix("_estimate") for name in ESTIMATES]
_PARTS = ("estimate", "lo", "hi")
_RESULT = ["theorem", "variant", "standing"]
BLAMED = {
    **{cause: [cause] for cause in ("loss", "gap", "training")},
    **{"either": ["gap or training", "no fit"], "both": ["gap and training"]},
}
_BOUND = ["bound_estimate", "bound_lo", "bound_hi", "regret_bound_lo", "regret_bound_hi"]
_THEOREM_COLUMNS = [
    *(*_RESULT, "transform", "losses", "cells", "witnesses", *JUDGED, "no_bound", "not_applicable"),
    *("estimated", "max_tightness", "max_tightness_basis", "floor_shown", "vacuous_share"),
    *(*(f"vacuous_by_{cause}" for cause in BLAMED), "non_vacuous_trained", "non_vacuous_real"),
]


def largest_samples(table: pd.DataFrame) -> pd.DataFrame:
    """The rows at each dataset's largest training size."""
    size = table.train_size.fillna(0)
    return table[size == size.groupby(table.dataset).transform("max")]


def summary(cells: pd.DataFrame, bounds: pd.DataFrame) -> pd.DataFrame:
    """A row for each setup, loss and result that applies to it; `_std` is over its models."""
    keys, bases = [*SETUP, *METHOD, "family", "target", "chosen"], ["basis", "tightness_basis"]
    measured, bounded = (
        [*POPULATION, "clean_error", *ENDS, *ESTIMATES, *HANDOVER],
        [*_BOUND, "tightness", "vacuous"],
    )
    done = cells.loc[cells.status == "ok", ["cell_id", "seed", *keys, *measured]]
    own = ["cell_id", *_RESULT, "transform", "verdict", *bases, *bounded]
    done = done.astype(dict.fromkeys(measured, float))
    rows = done[["cell_id", "seed", *keys]].merge(
        bounds.loc[bounds.verdict != "not_applicable", own], on="cell_id", how="left"
    )
    rows["verdict"] = rows.verdict.fillna("not_applicable").map(_WORST_FIRST.index)
    rows = rows.astype(dict.fromkeys(bounded, float))
    # Folds may select candidates that meet different results, and a risk is over them all.
    methods = done.groupby(keys, sort=False, dropna=False)
    results = rows.groupby([*keys, *_RESULT, "transform"], sort=False, dropna=False)
    # An estimate from only some of the folds would not be that of their mean.
    means = _moments(methods, measured)
    whole = methods[POPULATION].count().eq(methods.size(), axis=0)
    means[POPULATION] = means[POPULATION].where(whole)
    parts = [
        results.agg(seeds=("seed", "nunique"), models=("seed", "size")),
        results.verdict.min().map(_WORST_FIRST.__getitem__),
        _moments(results, bounded),
        results[bases].agg(_weakest),
    ]
    return pd.concat(parts, axis=1).reset_index().merge(means.reset_index(), "left", keys)


def _moments(groups: Any, names: list[str]) -> pd.DataFrame:
    wanted = {"clean_error", "tightness", "bound_lo", *ENDS[::2]}
    spread = groups[[name for name in names if name.endswith("_estimate") or name in wanted]].std()
    spread = spread.rename(columns=lambda name: name.removesuffix("_lo") + "_std")
    return pd.concat([groups[names].mean(), spread], axis=1)


def _weakest(bases: pd.Series) -> str:
    found = set(bases)
    return next((basis for basis in GUESSED if basis in found), bases.iloc[0])


def theorems(cells: pd.DataFrame, bounds: pd.DataFrame) -> pd.DataFrame:
    facts = ["cell_id", "data_kind", "target_regret_lo", "surrogate_regret_hi"]
    done = cells[cells.status == "ok"]
    rows = bounds.merge(done[facts], on="cell_id")
    # Conjectures share a name, but each is a claim of its own about one loss.
    rows["claim"] = rows.loss.where(rows.standing == "conjectured", "")
    results = rows[rows.standing != "none"].groupby([*_RESULT, "claim"], sort=False)
    found = [
        dict(zip(_RESULT, result, strict=True))
        | _record(group)
        | ({"losses": claim, "transform": group["transform"].max()} if claim else {})
        for (*result, claim), group in results
    ]
    found += _general(rows, done)
    found.sort(key=lambda r: (_number(r["theorem"]), r["theorem"], r["variant"] != "printed"))
    return pd.DataFrame(found, columns=_THEOREM_COLUMNS)


def _number(theorem: str) -> int:
    return int(match[0]) if (match := re.search(r"\d+$", theorem)) else 1000


def _record(rows: pd.DataFrame) -> Row:
    applied, judged = rows[rows.verdict != "not_applicable"], rows[rows.verdict.isin(JUDGED)]
    informative = judged[~judged.vacuous.astype(bool) & ~_is_witness(judged)]
    optimal = applied[(applied.standing == "negative") & (applied.surrogate_regret_hi <= TOLERANCE)]
    causes = judged.vacuous_because
    top = judged[judged.tightness.notna()].sort_values("tightness", kind="stable").tail(1)
    return {
        "losses": ", ".join(dict.fromkeys(split(name)[0] for name in rows.loss.unique())),
        "cells": len(applied),
        "witnesses": int(_is_witness(applied).sum()),
        **{verdict: int((rows.verdict == verdict).sum()) for verdict in _WORST_FIRST},
        "max_tightness": top.tightness.astype(float).max(),
        "max_tightness_basis": "".join(top.tightness_basis),
        "vacuous_share": judged.vacuous.astype(float).mean(),
        **{f"vacuous_by_{name}": int(causes.isin(BLAMED[name]).sum()) for name in BLAMED},
        "non_vacuous_trained": len(informative),
        "non_vacuous_real": int((informative.data_kind != "synthetic").sum()),
        "estimated": int((judged.basis == "estimate").sum()),
        "floor_shown": optimal.target_regret_lo.max(),
    }


def _is_witness(rows: pd.DataFrame) -> pd.Series:
    return rows.dataset.str.startswith("witness:") & (rows.hypothesis == "witness")


def _general(rows: pd.DataFrame, cells: pd.DataFrame) -> Iterator[Row]:
    """The general theorems apply to a cell whose tightest proved Γ met their premise."""
    met = rows[(rows.premise == "holds") & (rows.standing == "proved")]
    met = met.sort_values("tightness", ascending=False, kind="stable").drop_duplicates("cell_id")
    parts = [(met, 1, 2), (met[met.gamma == 0], 4, 5), (met[met.gamma > 0], 12, 13)]
    proved = {"variant": "printed", "standing": "proved", "losses": "any"}
    for part, psi, gamma in parts:
        for number, verdicts in ((psi, part.psi_verdict), (gamma, part.verdict)):
            record = _record(part.assign(verdict=verdicts))
            if len(part):
                yield {"theorem": f"Theorem {number}", **record, **proved}
    cells = cells[cells.lemma_attained.notna()]  # elsewhere no member was built to test them
    for number, part in ((3, cells[cells.gamma == 0]), (11, cells[cells.gamma > 0])):
        held = int(part.lemma_holds.astype(bool).sum())
        counts = dict.fromkeys(_WORST_FIRST, 0) | {"holds": held, "violated": len(part) - held}
        counts |= {"cells": len(part), "witnesses": int(_is_witness(part).sum())}
        if len(part):
            yield {"theorem": f"Lemma {number}", **proved, **counts}


def comparison(cells: pd.DataFrame, bounds: pd.DataFrame) -> pd.DataFrame:
    """Of the proved theorems that apply to a model, the one with the least bound is shown."""
    measured = [f"{name}_{part}" for name in _SPLIT for part in _PARTS]
    keys = ["cell_id", *SETUP, *METHOD, "seed", "fold", "target"]
    table = cells.loc[cells.status == "ok", keys + POPULATION + measured]
    judged = bounds[bounds.verdict.isin(JUDGED)]
    theorems = judged[~judged.theorem.isin(OWN_BOUNDS) & (judged.standing == "proved")]
    least = theorems.sort_values("bound_hi", kind="stable").drop_duplicates("cell_id")
    for name, rows, extra in (
        ("theorem", least, ["theorem", "variant", "transform"]),
        *((kind, judged[judged.theorem == source], []) for source, kind in OWN_BOUNDS.items()),
        ("conjecture", judged[judged.standing == "conjectured"], []),
    ):
        named = {c: f"{name}_{c}" for c in (*(f"bound_{p}" for p in _PARTS), "verdict", "vacuous")}
        rows = rows[["cell_id", *extra, *named]].rename(columns=named)
        table = table.merge(rows, "left", "cell_id")
    finite = theorems.groupby("cell_id")[["finite_sample_bound", "finite_sample_rows_estimate"]]
    return table.merge(finite.min(), "left", "cell_id")
