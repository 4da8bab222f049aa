"""The findings in plain sentences, computed from the tables."""

import math
import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from hbounds.analysis.ranking import FEW_SEEDS, ONE_SEED
from hbounds.analysis.verdicts import JUDGED
from hbounds.data.describe import SHARES_DIFFER
from hbounds.data.remarks import counted
from hbounds.reporting.prose.wording import DOUBTS, cause_and_cure, in_words, result_name
from hbounds.reporting.sweep import Sweep
from hbounds.store.plan import Plan
from hbounds.store.prepared import stored_descriptions
from hbounds.theory.bounds import OWN_BOUNDS

_FEW_ROWS = 500


@dataclass(frozen=True)
class Finding:
    text: str
    command: str = ""  # that reproduces it, from any folder
    alarming: bool = False


def partial_note(cells: pd.DataFrame, unfinished_jobs: int) -> str:
    if not unfinished_jobs:
        return ""
    missing = int(cells.status.isin(["pending", "failed"]).sum())
    return (
        f"Partial results: {missing:,} of {counted(len(cells), 'cell')} pending or failed, and "
        f"{counted(unfinished_jobs, 'job')} unfinished."
    )


def answer(tables: dict[str, pd.DataFrame]) -> Finding:
    """Whether any proved bound failed. A test is one bound, held against one model."""
    if not (tables["cells"].status == "ok").any():
        return Finding("No model has a result to judge.", alarming=True)
    judged = tables["bounds"][tables["bounds"].verdict.isin(JUDGED)]
    tests = judged[judged.standing == "proved"]
    if tests.empty:
        return Finding("No proved bound applies to these models.")

    # A verdict that is only an estimate counts as undecided.
    is_estimate = tests.basis == "estimate"
    estimates = tests.verdict[is_estimate]
    tests = tests.assign(verdict=tests.verdict.mask(is_estimate, "undecided"))
    violated = tests[tests.verdict == "violated"]
    informative = tests[~tests.vacuous.astype(bool)]
    sentences = [
        f"Proved bounds were tested on {counted(tests.cell_id.nunique(), 'model')}.",
        *_held_or_violated(informative, violated),
        *_undecided(informative, estimates),
        *_vacuous(tests, informative),
        *_false_as_printed(judged[judged.standing == "refuted"]),
    ]
    return Finding(" ".join(sentences), alarming=not violated.empty)


def _held_or_violated(informative: pd.DataFrame, violated: pd.DataFrame) -> Iterator[str]:
    if informative.empty:
        yield "No test could have failed."
    else:
        held = (informative.verdict == "holds").sum()
        ending = "; none was violated." if violated.empty else "."
        tests = counted(len(informative), "test")
        yield f"They held in {held:,} of the {tests} that could have failed{ending}"
    if len(violated):
        results = in_words(map(result_name, violated.itertuples()))
        yield f"A proved bound was violated in {counted(len(violated), 'test')}: {results}."
        yield "That is a fault in hbounds or in the proof; please report it."


def _undecided(informative: pd.DataFrame, estimates: pd.Series) -> Iterator[str]:
    undecided = int((informative.verdict == "undecided").sum())
    if undecided:
        yield f"In {counted(undecided, 'test')} the risks are not known well enough to decide."
    if len(estimates):
        tally = in_words(
            f"{'holds' if verdict == 'holds' else 'fails'} in {counted(count, 'test')}"
            for verdict, count in estimates.value_counts().items()
        )
        yield f"Judged on the attack's own points, which is only an estimate, the bound {tally}."


def _vacuous(tests: pd.DataFrame, informative: pd.DataFrame) -> Iterator[str]:
    vacuous = len(tests) - len(informative)
    if not vacuous:
        return
    yield (
        f"In {counted(vacuous, 'other test')} the bound is vacuous: it allows even the worst "
        "possible error."
    )
    models = tests.cell_id.nunique()
    with_any = informative.cell_id.nunique()
    if with_any < models:
        yield f"A bound that is not vacuous exists for {with_any:,} of {counted(models, 'model')}."


def _false_as_printed(refuted: pd.DataFrame) -> Iterator[str]:
    theorems = sorted(set(refuted.theorem))
    if len(theorems) == 1:
        yield f"{theorems[0]} is false as the paper prints it, so its repaired form is used."
    elif theorems:
        numbers = in_words(theorem.removeprefix("Theorem ") for theorem in theorems)
        yield f"Theorems {numbers} are false as the paper prints them, so repaired forms are used."


def warnings(sweep: Sweep) -> list[Finding]:
    """What a user must see even in the terminal: failures, their own conjectures, doubtful data."""
    cells = sweep.tables["cells"]
    commonest_failures = cells.reason[cells.status == "failed"].value_counts().head(3)
    failed = [
        Finding(f"Failed, {counted(count, 'cell')}: {reason}.", alarming=True)
        for reason, count in commonest_failures.items()
    ]
    sentences = [
        *_without_a_sound_result(cells),
        *_caveat(sweep.tables["ranking"], ONE_SEED),
        *dict.fromkeys(_small_samples(sweep.plan, sweep.tables)),
        *about_data(sweep.plan),
        *_fine_tuned(sweep.plan),
    ]
    return [*failed, *_unproved(sweep.plan, sweep.tables), *map(Finding, sentences)]


def remarks(sweep: Sweep) -> list[Finding]:
    """The other findings."""
    tables = sweep.tables
    sentences = [
        *_informative(tables["bounds"], tables["cells"]),
        *about_cells(tables["cells"]),
        *_caveat(tables["ranking"], FEW_SEEDS),
    ]
    return [*_printed_forms(sweep.plan, tables["bounds"]), *map(Finding, sentences)]


def _caveat(ranking: pd.DataFrame, caveat: str) -> Iterator[str]:
    if (ranking.caveat == caveat).any():
        yield f"{caveat.capitalize()}."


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


def _printed_forms(plan: Plan, bounds: pd.DataFrame) -> Iterator[Finding]:
    judged = bounds[bounds.verdict.isin(JUDGED)]
    for _, rows in judged[judged.standing == "refuted"].groupby(["theorem", "loss_key"]):
        first = next(rows.itertuples())
        violated = rows[rows.verdict == "violated"]
        seen = f"happened to survive its {counted(len(rows), 'model')} here"
        if len(violated):
            seen = (
                f"was violated in {len(violated)} of {counted(len(rows), 'model')}, by a factor of "
                f"up to {violated.tightness.max():.2f}"
            )
        text = f"{result_name(first)}, for {first.loss}, is false from three classes on, and {seen}"
        yield Finding(
            f"{text}. Cite the repaired form. For a counterexample:", _check(plan, first, 3)
        )


def _unproved(plan: Plan, tables: dict[str, pd.DataFrame]) -> Iterator[Finding]:
    bounds = tables["bounds"]
    searches = tables["tightness"]
    judged = bounds[bounds.verdict.isin(JUDGED)]
    for loss, rows in judged[judged.standing == "conjectured"].groupby("loss", sort=False):
        tally = ", ".join(f"{verdict} in {n}" for verdict, n in rows.verdict.value_counts().items())
        text = f"The conjecture {rows['transform'].iloc[0]} for {loss}: {tally} of "
        guessed = counted(int((rows.basis == "estimate").sum()), "verdict")
        basis = f" Estimated: {guessed}." if "estimate" in {*rows.basis} else ""
        yield Finding(f"{text}{counted(len(rows), 'model')}.{basis}")
    for row in searches.query("search == 'refuted' and standing != 'refuted'").itertuples():
        text = f"A search refutes {row.transform} for {row.loss} at {row.classes} classes"
        yield Finding(f"{text}, with a {row.minimal_risk} C*.", _check(plan, row, row.classes))
    missed = len(judged.query("standing == 'estimated' and verdict == 'violated'"))
    if missed:
        yield Finding(
            f"The estimated distribution bound is too low for {counted(missed, 'model')}: the "
            "search for its loss's least risks missed some scores."
        )


def _informative(bounds: pd.DataFrame, cells: pd.DataFrame) -> Iterator[str]:
    """How much the proved bounds say, and where they say nothing, why."""
    negative = bounds[(bounds.standing == "negative") & (bounds.verdict == "no_bound")]
    if len(negative):
        yield (
            f"For {counted(negative.cell_id.nunique(), 'model')} no bound can hold on every "
            f"distribution, by {in_words(sorted(negative.theorem, key=lambda n: (len(n), n)))}. "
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
            "Tightness is the target's estimation error plus its gap, over what a bound allows for "
            "that sum. Its median is "
            f"{in_words(found)}."
        )

    last_first = proved[::-1].sort_values("vacuous", kind="stable")  # a cell's own bounds come last
    best = last_first.drop_duplicates("cell_id")
    vacuous = best[best.vacuous.astype(bool)]
    undertrained = vacuous.cell_id.isin(cells.cell_id[cells.undertrained.eq(True)])
    causes = Counter(map(cause_and_cure, vacuous.vacuous_because, undertrained))
    for cause, count in causes.most_common():
        yield f"For {counted(count, 'model')} every bound is vacuous, because {cause}."

    finite = proved.dropna(subset="finite_sample_bound").sort_values("finite_sample_bound")
    if len(finite):
        yield _finite_sample(finite.drop_duplicates("cell_id"))


def _finite_sample(bounds: pd.DataFrame) -> str:
    """From each cell's least finite-sample bound."""
    rows_needed = bounds.finite_sample_rows_estimate.dropna()
    informative = len(bounds) - len(rows_needed)
    text = (
        f"The finite-sample bound says something in {informative:,} of the "
        f"{counted(len(bounds), 'model')} that it applies to."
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


def _without_a_sound_result(cells: pd.DataFrame) -> Iterator[str]:
    counts = {
        "diverged": (cells.status == "diverged").sum(),
        "were skipped, each with its reason": (cells.status == "skipped").sum(),
        "have masked gradients, so their errors may be far too low": cells.masked_gradients.sum(),
    }
    found = [f"{count:,} {what}" for what, count in counts.items() if count]
    if found:
        yield f"Of {counted(len(cells), 'model')}, {in_words(found)}."


def about_cells(cells: pd.DataFrame) -> Iterator[str]:
    trained = cells[(cells.status == "ok") & (cells.eval_rows > 1)]
    unconverged = int(trained.converged.eq(False).sum())
    if unconverged:
        yield f"Training did not converge, or may not have, for {counted(unconverged, 'model')}."
    constant = int(trained.constant.sum())
    if constant:
        yield f"The prediction is the same on every row for {counted(constant, 'model')}."
    for doubt, cause in DOUBTS.items():
        if count := (cells.no_estimate_because == doubt).sum():
            yield (
                f"For {counted(count, 'model')} an estimation error on new data has only an "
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


def _fine_tuned(plan: Plan) -> Iterator[str]:
    if all(training.lr for training in plan.config.training):
        return
    for named in plan.config.hypotheses:
        if getattr(named.set, "pretrained", False):
            yield (
                f"The factory of {named.label} loads trained weights, so it gets the small "
                "learning rate of fine-tuning; `training.lr` overrides that."
            )


def about_data(plan: Plan) -> list[str]:
    """The datasets' warnings, such as of an id column, which can decide what the errors mean."""
    sentences = []
    for data_id, description in stored_descriptions(plan).items():
        name = plan.datasets[data_id].dataset.name
        sentences += [f"Dataset {name}: {warning}." for warning in description.warnings]
        if description.shares_differ:
            sentences.append(f"Dataset {name}: {SHARES_DIFFER}.")
    return list(dict.fromkeys(sentences))
