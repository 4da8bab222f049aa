"""The findings in plain sentences, computed from the tables."""

import math
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from hbounds.analysis.ranking import NO_BETTER_THAN_CONSTANT
from hbounds.analysis.verdicts import JUDGED
from hbounds.data.remarks import counted
from hbounds.reporting.prose.wording import (
    DOUBTS,
    cause_and_cure,
    dataset_name,
    result_name,
    risk_phrase,
    threat,
)
from hbounds.reporting.tables.summary import largest_samples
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
    """Whether any proved bound failed. A check is one bound, held against one model."""
    if not (tables["cells"].status == "ok").any():
        return Finding("No cell has a result to judge.", alarming=True)
    judged = tables["bounds"][tables["bounds"].verdict.isin(JUDGED)]
    checks = judged[judged.standing == "proved"]
    if checks.empty:
        return Finding("No proved bound applies to these cells.")

    # A verdict that is only an estimate counts as undecided.
    is_estimate = checks.basis == "estimate"
    estimates = checks.verdict[is_estimate]
    checks = checks.assign(verdict=checks.verdict.mask(is_estimate, "undecided"))
    violated = checks[checks.verdict == "violated"]
    informative = checks[~checks.vacuous.astype(bool)]
    sentences = [
        *_held_or_violated(informative, violated),
        *_undecided(informative, estimates),
        *_vacuous(checks, informative),
    ]
    refuted = judged[judged.standing == "refuted"]
    if len(refuted):
        names = _listed(sorted(refuted.theorem)).replace(" Theorem ", " ")
        sentences.append(
            f"Of {names}, the printed form is false, so only the repaired form counts."
        )
    return Finding(" ".join(sentences), alarming=not violated.empty)


def _held_or_violated(informative: pd.DataFrame, violated: pd.DataFrame) -> Iterator[str]:
    if informative.empty:
        yield "No check of a proved bound could have failed."
    else:
        held = (informative.verdict == "holds").sum()
        ending = "; none was violated." if violated.empty else "."
        checks = counted(len(informative), "check")
        yield f"Proved bounds held in {held:,} of the {checks} that could have failed{ending}"
    if len(violated):
        results = _listed(map(result_name, violated.itertuples()))
        yield f"A proved bound was violated in {counted(len(violated), 'check')}: {results}."
        yield "That is a fault in hbounds or in the proof; please report it."


def _undecided(informative: pd.DataFrame, estimates: pd.Series) -> Iterator[str]:
    undecided = int((informative.verdict == "undecided").sum())
    if undecided:
        yield f"Intervals that are too wide leave {counted(undecided, 'check')} undecided."
    if len(estimates):
        tally = _listed(
            f"{'holds' if verdict == 'holds' else 'fails'} in {counted(count, 'check')}"
            for verdict, count in estimates.value_counts().items()
        )
        yield f"Judged on the attack's own points, which is only an estimate, the bound {tally}."


def _vacuous(checks: pd.DataFrame, informative: pd.DataFrame) -> Iterator[str]:
    vacuous = len(checks) - len(informative)
    if not vacuous:
        return
    yield (
        f"In {counted(vacuous, 'other check')} the bound is vacuous: it allows the worst possible "
        "error."
    )
    cells = checks.cell_id.nunique()
    without_any = cells - informative.cell_id.nunique()
    if without_any:
        yield f"For {without_any:,} of {counted(cells, 'cell')}, every proved bound is vacuous."


def about_sweep(plan: Plan, tables: dict[str, pd.DataFrame]) -> list[Finding]:
    """What follows the `answer`, in the report and in the terminal."""
    cells = tables["cells"]
    commonest_failures = cells.reason[cells.status == "failed"].value_counts().head(3)
    failed = [
        Finding(f"Failed, {counted(count, 'cell')}: {reason}.", alarming=True)
        for reason, count in commonest_failures.items()
    ]
    caveats = [f"{text.capitalize()}." for text in tables["ranking"].caveat.unique() if text]
    sentences = [
        *_informative(tables["bounds"], tables["cells"]),
        *about_cells(cells),
        *caveats,
        *dict.fromkeys(_small_samples(plan, tables)),
        *about_data(plan),
    ]
    return [*failed, *_unproved(plan, tables), *map(Finding, sentences)]


def _check(plan: Plan, row: Any, classes: int) -> str:
    """The command that searches for a counterexample to a row's bound."""
    choices = {str(choice.spec): choice for choice in reversed(plan.config.losses)}
    choice = choices.get(row.loss_key)
    name = row.loss_key  # which serves for a witness, whose loss the config does not list
    bound = row.transform
    options = []
    if choice:
        spec = choice.spec
        if spec.code and ".py:" not in spec.name:
            return ""  # a function from Python has no name that a command could give
        path = "/".join(filter(None, (spec.family, str(spec.code)))) if spec.code else spec.name
        name = path + str(spec).removeprefix(spec.name)
        if spec.centred:
            options.append("--zero-sum")
        if spec.minimal_risk:
            options += ["--minimal-risk", str(spec.minimal_risk)]
        if choice.epsilon and row.variant == "user":
            bound += f" + {choice.epsilon:g}"
    claim = ["--classes", str(classes), "--bound", bound]
    return shlex.join(["hbounds", "check", name, *claim, *options])


def _unproved(plan: Plan, tables: dict[str, pd.DataFrame]) -> Iterator[Finding]:
    bounds = tables["bounds"]
    searches = tables["tightness"]
    judged = bounds[bounds.verdict.isin(JUDGED)]
    for _, rows in judged[judged.standing == "refuted"].groupby(["theorem", "loss_key"]):
        first = next(rows.itertuples())
        violated = rows[rows.verdict == "violated"]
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
    missed = len(judged.query("standing == 'estimated' and verdict == 'violated'"))
    if missed:
        yield Finding(
            f"The estimated distribution bound is too low for {counted(missed, 'cell')}: the "
            "search for its loss's least risks missed some scores."
        )


def _informative(bounds: pd.DataFrame, cells: pd.DataFrame) -> Iterator[str]:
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
    found = [
        f"{_median(rows)} for {name}" for name, rows in medians.items() if rows.tightness.count()
    ]
    if found:
        yield (
            "Tightness is the target regret divided by what a bound allows. Its median is "
            f"{_listed(found)}."
        )

    last_first = proved[::-1].sort_values("vacuous", kind="stable")  # a cell's own bounds come last
    best = last_first.drop_duplicates("cell_id")
    vacuous = best[best.vacuous.astype(bool)]
    undertrained = vacuous.cell_id.isin(cells.cell_id[cells.undertrained.eq(True)])
    causes = Counter(map(cause_and_cure, vacuous.vacuous_because, undertrained))
    for cause, count in causes.most_common():
        yield f"In {counted(count, 'cell')} every bound is vacuous, because {cause}."

    finite = proved.dropna(subset="finite_sample_bound").sort_values("finite_sample_bound")
    if len(finite):
        yield _finite_sample(finite.drop_duplicates("cell_id"))


def _finite_sample(bounds: pd.DataFrame) -> str:
    """From each cell's least finite-sample bound."""
    rows_needed = bounds.finite_sample_rows_estimate.dropna()
    informative = len(bounds) - len(rows_needed)
    text = (
        f"The finite-sample bound says something in {informative:,} of the "
        f"{counted(len(bounds), 'cell')} that it applies to."
    )
    attainable = rows_needed[rows_needed < math.inf]
    if len(attainable):
        text += (
            f" In {len(attainable):,} more it would with more training rows: a median of "
            f"≈{attainable.median():,.0f}."
        )
    return text


def _median(bounds: pd.DataFrame) -> str:
    text = f"{bounds.tightness.median():.2f}"
    attacked = (bounds.tightness_basis == "attack only") & bounds.tightness.notna()
    share = f"{attacked.sum():,} of {bounds.tightness.count():,}"
    return f"≈{text} (from attacks alone in {share})" if attacked.any() else text


def about_cells(cells: pd.DataFrame) -> Iterator[str]:
    trained = cells[(cells.status == "ok") & (cells.eval_rows > 1)]
    counts = {
        "diverged": (cells.status == "diverged").sum(),
        "skipped, each with its reason": (cells.status == "skipped").sum(),
        "not converged, or possibly not": trained.converged.eq(False).sum(),
        "with masked gradients, whose errors may be far too low": trained.masked_gradients.sum(),
        "predicting one class": trained.constant.sum(),
    }
    found = [f"{number} {what}" for what, number in counts.items() if number]
    if found:
        yield f"Among the {counted(len(cells), 'cell')}: {'; '.join(found)}."
    for doubt, cause in DOUBTS.items():
        if count := (cells.no_estimate_because == doubt).sum():
            yield (
                f"In {counted(count, 'cell')} a population's estimation error has only an "
                f"interval, because {cause}."
            )


def _small_samples(plan: Plan, tables: dict[str, pd.DataFrame]) -> Iterator[str]:
    """Where losses are ranked on one small split, which cross-validation would replace."""
    splits = {plan.datasets[key].dataset: data for key, data in stored_descriptions(plan).items()}
    if not (tables["ranking"]["rank"] > 1).any():
        return
    for named, data in splits.items():
        held_out = any(note.startswith("held out") for note in data.notes)
        name = named.name
        rows = data.test_rows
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
    for _, methods in largest_samples(ranking).groupby(["dataset", "norm", "gamma"], sort=False):
        leaders = methods[methods["rank"] == 1]
        best = min(leaders.itertuples(), key=lambda r: (r.set_standing != "best", r.error_hi))
        where = f"{dataset_name(best)}, γ = {threat(best)}"
        if best.standing == NO_BETTER_THAN_CONSTANT:
            baseline = risk_phrase(best, best.majority_error)
            yield f"{where}: no loss beats the best constant prediction, at {baseline}."
            continue
        rows = methods[methods.hypothesis_label == best.hypothesis_label]
        tied = rows.loss[rows.standing == "tied"]
        text = f"{where}: {best.loss} in {best.hypothesis_label}"
        text += f", with {best.chosen} chosen on validation" if best.chosen else ""
        text += f". It has {risk_phrase(best, best.error_lo, best.error_hi)}"
        text += "" if best.basis == "certified" else " by the attack alone"
        text += f"; on new data at most {risk_phrase(best, best.error_ci_high)}"
        picked = f", allowing for its being the best of {len(methods)}" if len(methods) > 1 else ""
        text += f" ({100 * confidence:g}% confidence{picked})."
        others = [*tied] if len(tied) <= 3 else [f"{len(tied)} other losses"]
        sets = leaders.hypothesis_label[leaders.set_standing == "tied"]
        others += [f"the leader in {_listed(sets)}"] if len(sets) else []
        yield f"{text} It is tied with {_listed(others)}." if others else text
