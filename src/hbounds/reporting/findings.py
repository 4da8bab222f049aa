"""The findings in plain sentences, computed from the tables."""

from collections.abc import Iterable, Iterator

import pandas as pd

from hbounds.experiment.plan import Plan
from hbounds.experiment.prepared import stored_descriptions
from hbounds.reporting.display import dataset_name, percent, result_name, threat
from hbounds.reporting.ranking import CONSTANT
from hbounds.reporting.summaries import JUDGED, largest_samples


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + "s" * (number != 1)


def _listed(names: Iterable[str]) -> str:
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} and {last}" if others else last


def partial_note(cells: pd.DataFrame, unfinished_jobs: int) -> str:
    if not unfinished_jobs:
        return ""
    missing = int(cells.status.isin(["pending", "failed"]).sum())
    return (
        f"Partial results: {missing:,} of {count(len(cells), 'cell')} pending or failed, and "
        f"{count(unfinished_jobs, 'job')} unfinished."
    )


def about_sweep(plan: Plan, tables: dict[str, pd.DataFrame]) -> list[str]:
    """What the report opens with, and the terminal's summary ends with."""
    caveats = (f"{text.capitalize()}." for text in tables["ranking"].caveat.unique() if text)
    return [*about_bounds(tables), *about_cells(tables["cells"]), *caveats, *about_data(plan)]


def about_bounds(tables: dict[str, pd.DataFrame]) -> Iterator[str]:
    bounds = tables["bounds"]
    if not (tables["cells"].status == "ok").any():
        yield "No cell has a result to judge."
        return
    judged = bounds[bounds.verdict.isin(JUDGED)]
    yield from _proved(judged[judged.standing == "proved"])
    for (name, loss), rows in _by_result(judged[judged.standing == "refuted"]):
        violated = rows[rows.verdict == "violated"]
        seen = (
            f"was violated in {len(violated)} of {count(len(rows), 'cell')}, by a factor of up to "
            f"{violated.tightness.max():.2f}"
            if len(violated)
            else f"happened to survive its {count(len(rows), 'cell')} here; "
            f"`hbounds check {loss} --classes 3` gives a counterexample"
        )
        yield (
            f"{name}, for {loss}, is false from three classes on, and {seen}. Cite the "
            "repaired form."
        )
    for (_, loss), rows in _by_result(judged[judged.standing == "conjectured"]):
        tally = ", ".join(f"{verdict} in {n}" for verdict, n in rows.verdict.value_counts().items())
        yield (
            f"The conjecture {rows['transform'].iloc[0]} for {loss}: {tally} of "
            f"{count(len(rows), 'cell')}."
        ) + " That is an estimate, from a numerical C*." * bool((rows.basis == "estimate").any())
    tightness = tables["tightness"]
    for row in tightness[
        (tightness.search == "refuted") & (tightness.standing != "refuted")
    ].itertuples():
        yield (
            f"A search refutes {row.transform} for {row.loss} at {row.classes} classes, with a "
            f"{row.minimal_risk} C*; `hbounds check` gives the witness."
        )
    negative = bounds[(bounds.standing == "negative") & (bounds.verdict == "no_bound")]
    if len(negative):
        yield (
            f"For {count(negative.cell_id.nunique(), 'cell')} no general bound can exist, by "
            f"{_listed(sorted(negative.theorem, key=lambda name: (len(name), name)))}."
        )


def _by_result(rows: pd.DataFrame) -> Iterable[tuple[tuple[str, str], pd.DataFrame]]:
    return (
        rows.groupby([[result_name(row) for row in rows.itertuples()], rows.loss])
        if len(rows)
        else []
    )


def _proved(rows: pd.DataFrame) -> Iterator[str]:
    if not len(rows):
        yield "No proved bound applies to these cells."
        return
    violated, undecided = (rows[rows.verdict == v] for v in ("violated", "undecided"))
    held = f"{(rows.verdict == 'holds').sum():,} of {count(len(rows), 'check')}"
    yield f"Proved bounds held in {held}" + ("." if len(violated) else "; none was violated.")
    if len(violated):
        names = _listed(map(result_name, violated.itertuples()))
        yield (
            f"A proved bound was violated in {count(len(violated), 'check')}: {names}. That is a "
            "fault in hbounds or in the proof; please report it."
        )
    if len(undecided):
        yield f"Undecided, because the intervals are too wide: {count(len(undecided), 'check')}."
    if vacuous := int(rows.vacuous.astype(bool).sum()):
        causes = rows.vacuous_because.value_counts()
        yield (
            f"Vacuous, allowing any error at all: {count(vacuous, 'check')}. The "
            f"minimizability gap alone causes {causes.get('gap', 0)} of them, and the training "
            f"{causes.get('training', 0)}"
            + (f"; for {n} it may be either." if (n := causes.get("gap or training", 0)) else ".")
        )
    if rows.tightness.notna().any():
        top = next(rows.sort_values("tightness", ascending=False, kind="stable").itertuples())
        yield (
            f"The median tightness is {rows.tightness.median():.2f}, where 1 is equality. The "
            f"highest, {top.tightness:.2f}, is {result_name(top)} for {top.loss} on {top.dataset}."
        )


def about_cells(cells: pd.DataFrame) -> Iterator[str]:
    for reason, number in cells[cells.status == "failed"].reason.value_counts().head(3).items():
        yield f"Failed, {count(number, 'cell')}: {reason}."
    trained = cells[(cells.status == "ok") & (cells.eval_rows > 1)]
    cautions = {
        "diverged": (cells.status == "diverged").sum(),
        "skipped, each with its reason": (cells.status == "skipped").sum(),
        "possibly not converged": trained.converged.eq(False).sum(),
        "predicting one class": trained.constant.eq(True).sum(),
        "with a best-in-class fit that interpolates the evaluation points, so that their gaps "
        "understate the population's": trained.fit_interpolates.eq(True).sum(),
    }
    if found := [f"{number} {what}" for what, number in cautions.items() if number]:
        yield f"Among the {count(len(cells), 'cell')}: {'; '.join(found)}."


def about_data(plan: Plan) -> list[str]:
    """The datasets' warnings, such as of an id column, which can decide what the errors mean."""
    sentences = (
        f"Dataset {plan.datasets[data_id].dataset.name}: {warning}."
        for data_id, description in stored_descriptions(plan).items()
        for warning in description.warnings
    )
    return list(dict.fromkeys(sentences))


def best_losses(ranking: pd.DataFrame) -> Iterator[str]:
    """For each dataset and γ: at the largest training size, in the set whose leader did best."""
    for _, contests in largest_samples(ranking).groupby(["dataset", "norm", "gamma"], sort=False):
        leaders = contests[contests["rank"] == 1].itertuples()
        best = min(leaders, key=lambda row: (row.standing == CONSTANT, row.error_hi))
        rows = contests[contests.hypothesis_label == best.hypothesis_label]
        where = f"{dataset_name(best)}, γ = {threat(best)}"
        error = f"{percent(best.error_lo, best.error_hi)}% error in {best.hypothesis_label}"
        error += " (ranked by the attack alone)" * (best.basis != "certified")
        ahead = rows.standing.isin(["best", "tied"])
        tied, behind = rows.loss[ahead], rows.loss[~ahead]
        if best.standing == CONSTANT:
            baseline = percent(best.majority_error)
            yield f"{where}: no loss beats the majority class, at {baseline}% error."
        elif len(tied) == 1:
            place = "is best" if len(behind) else "is the only loss"
            yield f"{where}: {best.loss} {place}, with {error}."
        else:
            among, worse = _listed(tied), ""
            if not len(behind) and len(tied) > 2:
                among = "all losses"
            elif len(tied) > len(behind) + 2:
                among, worse = f"{len(tied)} losses", f" Behind them: {_listed(behind)}."
            yield f"{where}: a tie between {among}, led by {best.loss} with {error}.{worse}"
