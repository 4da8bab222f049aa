"""The findings in plain sentences, computed from the tables."""

import math
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from hbounds.data.remarks import counted
from hbounds.reporting.prose.wording import CAUSES, dataset_name, result_name, risk_phrase, threat
from hbounds.reporting.tables.entrant import CONSTANT
from hbounds.reporting.tables.summaries import JUDGED, largest_samples
from hbounds.store.plan import Plan
from hbounds.store.prepared import stored_descriptions
from hbounds.theory.bounds import OWN_BOUNDS

_FEW_ROWS = 500


@dataclass(frozen=True)
class Finding:
    text: str
    command: str = ""  # that reproduces it, from any folder
    alarming: bool = False


def _listed(names: Iterable[str]) -> str:
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} and {last}" if others else last


def partial_note(cells: pd.DataFrame, unfinished_jobs: int) -> str:
    if not unfinished_jobs:
        return ""
    missing = int(cells.status.isin(["pending", "failed"]).sum())
    return (
        f"Partial results: {missing:,} of {counted(len(cells), 'cell')} pending or failed, and "
        f"{counted(unfinished_jobs, 'job')} unfinished."
    )


def answer(tables: dict[str, pd.DataFrame]) -> Finding:
    """Whether any proved bound failed."""
    bounds = tables["bounds"]
    rows = bounds[bounds.verdict.isin(JUDGED) & (bounds.standing == "proved")]
    if not (tables["cells"].status == "ok").any():
        return Finding("No cell has a result to judge.", alarming=True)
    if not len(rows):
        return Finding("No proved bound applies to these cells.")
    guessed = rows.verdict[rows.basis == "estimate"].value_counts()
    rows = rows.assign(verdict=rows.verdict.where(rows.basis != "estimate", "undecided"))
    violated = rows[rows.verdict == "violated"]
    vacuous = rows.vacuous.astype(bool)
    open_ones = rows[~vacuous]
    undecided = open_ones[open_ones.verdict == "undecided"]
    text = (
        f"Proved bounds held in {(open_ones.verdict == 'holds').sum():,} of the "
        f"{counted(len(open_ones), 'check')} that could have failed"
        if len(open_ones)
        else "No check of a proved bound could have failed"
    )
    if len(violated):
        text += (
            f". A proved bound was violated in {counted(len(violated), 'check')}: "
            f"{_listed(map(result_name, violated.itertuples()))}. That is a fault in hbounds or in "
            "the proof; please report it"
        )
    elif len(open_ones):
        text += "; none was violated"
    if len(undecided):
        text += f". Intervals that are too wide leave {len(undecided):,} undecided"
    if len(guessed):
        tally = _listed(
            f"{n:,} {'hold' if verdict == 'holds' else 'fail'}" for verdict, n in guessed.items()
        )
        text += f"; on the attack's own points, as an estimate, {tally}"
    if vacuous.any():
        cells = rows.cell_id.nunique()
        text += (
            f". The bound is vacuous in {counted(int(vacuous.sum()), 'other check')}, and "
            f"{cells - open_ones.cell_id.nunique():,} of {counted(cells, 'cell')} had only such"
        )
    false = bounds[(bounds.standing == "refuted") & bounds.verdict.isin(JUDGED)]
    if len(false):
        names = _listed(sorted(false.theorem)).replace(" Theorem ", " ")
        text += f". False as printed, and counted only as repaired: {names}"
    return Finding(text + ".", alarming=bool(len(violated)))


def about_sweep(plan: Plan, tables: dict[str, pd.DataFrame]) -> list[Finding]:
    """What follows the `answer`, in the report and in the terminal."""
    caveats = (f"{text.capitalize()}." for text in tables["ranking"].caveat.unique() if text)
    rest = [*_informative(tables["bounds"]), *about_cells(tables["cells"]), *caveats]
    reasons = tables["cells"].query("status == 'failed'").reason.value_counts().head(3).items()
    failed = [Finding(f"Failed, {counted(n, 'cell')}: {why}.", alarming=True) for why, n in reasons]
    rest += [*dict.fromkeys(_small_samples(plan, tables)), *about_data(plan)]
    return [*failed, *_unproved(plan, tables), *map(Finding, rest)]


def _check(plan: Plan, row: Any, classes: int) -> str:
    """The command that searches for a counterexample to a row's bound."""
    if not (choice := next((c for c in plan.config.losses if str(c.spec) == row.loss_key), None)):
        name, options = row.loss_key, []  # a witness's
    elif (spec := choice.spec).code and ".py:" not in spec.name:
        return ""  # a function from Python has no name that a command could give
    else:
        path = "/".join(filter(None, (spec.family, str(spec.code)))) if spec.code else spec.name
        name, options = path + str(spec)[len(spec.name) :], ["--zero-sum"] if spec.centred else []
        options += ["--minimal-risk", str(spec.minimal_risk)] if spec.minimal_risk else []
    slack = f" + {choice.epsilon:g}" if choice and choice.epsilon and row.variant == "user" else ""
    claim = ["--classes", str(classes), "--bound", row.transform + slack]
    return shlex.join(["hbounds", "check", name, *claim, *options])


def _unproved(plan: Plan, tables: dict[str, pd.DataFrame]) -> Iterator[Finding]:
    bounds, searches = tables["bounds"], tables["tightness"]
    judged = bounds[bounds.verdict.isin(JUDGED)]
    for _, rows in judged[judged.standing == "refuted"].groupby(["theorem", "loss_key"]):
        first, violated = next(rows.itertuples()), rows[rows.verdict == "violated"]
        seen = f"happened to survive its {counted(len(rows), 'cell')} here"
        if len(violated):
            seen = (
                f"was violated in {len(violated)} of {counted(len(rows), 'cell')}, by a factor of "
                f"up to {violated.tightness.max():.2f}"
            )
        text = f"{result_name(first)}, for {first.loss}, is false from three classes on, and {seen}"
        yield Finding(
            f"{text}. Cite the repaired form. For a counterexample:", _check(plan, first, 3)
        )
    for loss, rows in judged[judged.standing == "conjectured"].groupby("loss", sort=False):
        tally = ", ".join(f"{verdict} in {n}" for verdict, n in rows.verdict.value_counts().items())
        text = f"The conjecture {rows['transform'].iloc[0]} for {loss}: {tally} of "
        guessed = counted(int((rows.basis == "estimate").sum()), "verdict")
        basis = f" Estimated: {guessed}." if "estimate" in {*rows.basis} else ""
        yield Finding(f"{text}{counted(len(rows), 'cell')}.{basis}")
    for row in searches.query("search == 'refuted' and standing != 'refuted'").itertuples():
        text = f"A search refutes {row.transform} for {row.loss} at {row.classes} classes"
        yield Finding(f"{text}, with a {row.minimal_risk} C*.", _check(plan, row, row.classes))
    if missed := len(judged.query("standing == 'estimated' and verdict == 'violated'")):
        yield Finding(
            f"The estimated distribution bound is too low for {counted(missed, 'cell')}: the "
            "search for its loss's least risks missed some scores."
        )


def _informative(bounds: pd.DataFrame) -> Iterator[str]:
    """How much the proved bounds say, and where they say nothing, why."""
    negative = bounds[(bounds.standing == "negative") & (bounds.verdict == "no_bound")]
    if len(negative):
        yield (
            f"For {counted(negative.cell_id.nunique(), 'cell')} no bound can hold on every "
            f"distribution, by {_listed(sorted(negative.theorem, key=lambda n: (len(n), n)))}. "
            "They have only the bounds that are for these evaluation points."
        )
    proved = bounds[bounds.verdict.isin(JUDGED) & (bounds.standing == "proved")]
    medians = {"the theorems": proved[~proved.theorem.isin(OWN_BOUNDS)]}
    medians |= {f"the {name.lower()}": proved[proved.theorem == name] for name in OWN_BOUNDS}
    if found := [f"{_median(r)} for {n}" for n, r in medians.items() if r.tightness.count()]:
        yield f"The median tightness, target regret over what a bound allows, is {_listed(found)}."
    last_first = proved[::-1].sort_values("vacuous", kind="stable")  # a cell's own bounds come last
    best = last_first.drop_duplicates("cell_id")
    for cause, amount in best[best.vacuous.astype(bool)].vacuous_because.value_counts().items():
        where = f"In {counted(amount, 'cell')} every bound is vacuous, allowing the worst error"
        yield f"{where}: {CAUSES[cause]}."
    finite = proved.sort_values("finite_sample_bound").drop_duplicates("cell_id")
    if len(finite := finite[finite.finite_sample_bound.notna()]):
        needed = finite.finite_sample_rows_estimate.dropna()
        text = f"A finite-sample bound says something in {len(finite) - len(needed):,} of its "
        text += counted(len(finite), "cell")
        if len(enough := needed[needed < math.inf]):
            text += f"; {len(enough):,} more would need a median of ≈{enough.median():,.0f} rows"
        yield f"{text}."


def _median(bounds: pd.DataFrame) -> str:
    text = f"{bounds.tightness.median():.2f}"
    attacked = (bounds.tightness_basis == "attack only") & bounds.tightness.notna()
    share = f"{attacked.sum():,} of {bounds.tightness.count():,}"
    return f"≈{text} (from attacks alone in {share})" if attacked.any() else text


def about_cells(cells: pd.DataFrame) -> Iterator[str]:
    trained = cells[(cells.status == "ok") & (cells.eval_rows > 1)]
    cautions = {
        "diverged": (cells.status == "diverged").sum(),
        "skipped, each with its reason": (cells.status == "skipped").sum(),
        "not converged, or possibly not": trained.converged.eq(False).sum(),
        "with masked gradients, whose errors may be far too low": trained.masked_gradients.sum(),
        "predicting one class": trained.constant.sum(),
        "with a best-in-class fit that interpolates the evaluation points, which leaves the "
        "population's estimation error with only an interval": trained.fit_interpolates.sum(),
    }
    if found := [f"{number} {what}" for what, number in cautions.items() if number]:
        yield f"Among the {counted(len(cells), 'cell')}: {'; '.join(found)}."


def _small_samples(plan: Plan, tables: dict[str, pd.DataFrame]) -> Iterator[str]:
    """Where losses are ranked on one small split, which cross-validation would replace."""
    splits = {plan.datasets[key].dataset: data for key, data in stored_descriptions(plan).items()}
    for named, data in splits.items() if (tables["ranking"]["rank"] > 1).any() else ():
        held_out = any(note.startswith("held out") for note in data.notes)
        name, rows = named.name, data.test_rows
        if held_out and not named.spec.eval_size and rows < _FEW_ROWS:
            yield (
                f"Dataset {name} is ranked on {rows} held-out rows, and another split may have "
                "another leader; give it `folds: 5` to use every row."
            )


def about_data(plan: Plan) -> list[str]:
    """The datasets' warnings, such as of an id column, which can decide what the errors mean."""
    sentences = (
        f"Dataset {plan.datasets[data_id].dataset.name}: {warning}."
        for data_id, description in stored_descriptions(plan).items()
        for warning in description.warnings
    )
    return list(dict.fromkeys(sentences))


def best_losses(ranking: pd.DataFrame, confidence: float) -> Iterator[str]:
    """For each dataset and γ, at the largest training size: what no test can set aside."""
    for _, contests in largest_samples(ranking).groupby(["dataset", "norm", "gamma"], sort=False):
        leaders = contests[contests["rank"] == 1]
        best = min(leaders.itertuples(), key=lambda r: (r.set_standing != "best", r.error_hi))
        where = f"{dataset_name(best)}, γ = {threat(best)}"
        if best.standing == CONSTANT:
            baseline = risk_phrase(best, best.majority_error)
            yield f"{where}: no loss beats the best constant prediction, at {baseline}."
            continue
        rows = contests[contests.hypothesis_label == best.hypothesis_label]
        tied = rows.loss[rows.standing == "tied"]
        text = f"{where}: {best.loss} in {best.hypothesis_label}"
        text += f", with {best.chosen} chosen on validation" if best.chosen else ""
        text += f". It has {risk_phrase(best, best.error_lo, best.error_hi)}"
        text += "" if best.basis == "certified" else " by the attack alone"
        text += f"; on new data at most {risk_phrase(best, best.error_ci_high)}"
        picked = f", allowing for its being the best of {len(contests)}" * (len(contests) > 1)
        text += f" ({100 * confidence:g}% confidence{picked})."
        others = [*tied] if len(tied) <= 3 else [f"{len(tied)} other losses"]
        sets = leaders.hypothesis_label[leaders.set_standing == "tied"]
        others += [f"the leader in {_listed(sets)}"] if len(sets) else []
        yield f"{text} It is tied with {_listed(others)}." if others else text
