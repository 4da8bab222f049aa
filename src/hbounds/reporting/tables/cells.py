"""`cells.csv`: a row for each cell. To add a column, add its entry to `CELLS`.

Choose the entry by what its value is worked out from:

- `of_model`: from the evaluated model, a `ModelAnalysis`. `hb.evaluate` returns it too.
- `of_split`: the same, but it needs R*, which `hb.evaluate` does not look for.
- `Column`: from the cell's `Outcome`, which has its config, its data and its training.

`Column` lists the further options, which put it on the page, in MLflow and in `summary.csv`. Then
run `python -m hbounds.reporting.tables.manual`, which lists it in docs/tables.md.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hbounds.analysis.model_analysis import ModelAnalysis
from hbounds.data.dataset import Description
from hbounds.reporting.columns import (
    BOOLEAN,
    INTEGER,
    NUMBER,
    TEXT,
    Column,
    InMlflow,
    InSummary,
    Row,
    TableSpec,
    ValueType,
)
from hbounds.reporting.tables.key import CELL_KEY
from hbounds.reporting.tables.outcome import NetworkOutcome, Outcome, model_warnings

OfModel = Callable[[ModelAnalysis], Any]


def of_split(
    name: str, value_type: ValueType, meaning: str, value: OfModel, **options: Any
) -> Column[Outcome]:
    """A column that is empty unless the cell has an evaluated model."""
    column = Column(name, value_type, meaning, value, **options)
    return column.via(lambda outcome: outcome.assessment.model)


def of_model(
    name: str, value_type: ValueType, meaning: str, value: OfModel, **options: Any
) -> Column[Outcome]:
    """The same, for a value that `hb.evaluate` can give as well."""
    column = of_split(name, value_type, meaning, value, **options)
    return replace(column, of_network=lambda network: value(network.model))


def _of_data(
    name: str,
    value_type: ValueType,
    meaning: str,
    value: Callable[[Description], Any],
    **options: Any,
) -> Column[Outcome]:
    """A column that is empty until the cell's data are prepared."""
    return Column(name, value_type, meaning, value, **options).via(lambda outcome: outcome.data)


def _of_training(name: str, value_type: ValueType, meaning: str, **options: Any) -> Column[Outcome]:
    """What training stored with the model, under the same name."""
    return Column(name, value_type, meaning, lambda outcome: outcome.training.get(name), **options)


def _of_set(name: str, value_type: ValueType, meaning: str) -> Column[Outcome]:
    """A key of the hypothesis set, in the sets that have it."""
    return Column(
        name,
        value_type,
        meaning,
        lambda outcome: getattr(outcome.cell.set, name, None),
        mlflow=InMlflow.PARAMETER,
    )


_WITH_INTERVAL = "With its confidence interval. An estimate that cannot be trusted is left out."
_OF_POPULATION: dict[str, Any] = {
    "see": "columns.md#the-population",
    "mlflow": InMlflow.FINAL_METRIC,
    "summary": InSummary.MEAN_AND_STD,
}

# On new data, at the config's `confidence`: what a paper prints.
POPULATION = [
    *of_split(
        "population_target_estimation_error",
        NUMBER,
        f"The model's error on new data, less the least in H. {_WITH_INTERVAL}",
        lambda model: model.target.population_estimation_error,
        heading="Population target est. error",
        **_OF_POPULATION,
    ).estimate_and_ends(),
    *of_model(
        "population_target_risk",
        NUMBER,
        "The model's error on new data, with its confidence interval.",
        lambda model: model.target.population_risk,
        heading="Population target risk",
        **_OF_POPULATION,
    ).estimate_and_ends(),
    *of_split(
        "population_surrogate_estimation_error",
        NUMBER,
        f"The model's surrogate risk on new data, less the least in H. {_WITH_INTERVAL}",
        lambda model: model.surrogate.population_estimation_error,
        heading="Population surrogate est. error",
        **_OF_POPULATION,
    ).estimate_and_ends(),
    *of_model(
        "population_surrogate_risk",
        NUMBER,
        "The model's surrogate risk on new data, with its confidence interval.",
        lambda model: model.surrogate.population_risk,
        heading="Population surrogate risk",
        **_OF_POPULATION,
    ).estimate_and_ends(),
]

# On the evaluation points, at the cell's γ. These intervals are certain.
_ON_EVALUATION_POINTS = [
    *of_model(
        "target_risk",
        NUMBER,
        "The model's error R(h) on the evaluation points, from the attack to the certificate.",
        lambda model: model.target.measured.risk,
        see="columns.md#risks-and-their-parts",
        mlflow=InMlflow.METRIC,
        summary=InSummary.MEAN_AND_STD,
    ).ends(),
    *of_model(
        "target_regret",
        NUMBER,
        "That error less E C*: the estimation error plus the gap.",
        lambda model: model.target.measured.regret,
        mlflow=InMlflow.METRIC,
        summary=InSummary.MEAN_AND_STD,
    ).ends(),
    *of_split(
        "target_estimation_error",
        NUMBER,
        "The model's error on the evaluation points, less the least in H.",
        lambda model: model.target.split.estimation_error,
        heading="Target est. error",
        summary=InSummary.MEAN_AND_STD,
    ).ends(),
    *of_split(
        "target_gap",
        NUMBER,
        "The minimizability gap: the least error in H, less what choosing the best member anew at "
        "each point would give.",
        lambda model: model.target.split.gap,
        heading="Target gap",
        summary=InSummary.MEAN_AND_STD,
    ).ends(),
    *of_split(
        "target_best_in_class",
        NUMBER,
        "R*, the least error in H on the evaluation points.",
        lambda model: model.target.split.best_in_class,
        summary=InSummary.MEAN_AND_STD,
    ).ends(),
    *of_model(
        "surrogate_risk",
        NUMBER,
        "The model's surrogate risk on the evaluation points.",
        lambda model: model.surrogate.measured.risk,
        mlflow=InMlflow.METRIC,
        summary=InSummary.MEAN_AND_STD,
    ).ends(),
    *of_model(
        "surrogate_regret",
        NUMBER,
        "That risk less E C*: the surrogate's estimation error plus its gap.",
        lambda model: model.surrogate.measured.regret,
        mlflow=InMlflow.METRIC,
        summary=InSummary.MEAN_AND_STD,
    ).ends(),
    *of_split(
        "surrogate_estimation_error",
        NUMBER,
        "The model's surrogate risk on the evaluation points, less the least in H.",
        lambda model: model.surrogate.split.estimation_error,
        heading="Surrogate est. error",
        summary=InSummary.MEAN_AND_STD,
    ).ends(),
    *of_split(
        "surrogate_gap",
        NUMBER,
        "The least surrogate risk in H, less what the best member at each point would give.",
        lambda model: model.surrogate.split.gap,
        heading="Surrogate gap",
        summary=InSummary.MEAN_AND_STD,
    ).ends(),
    *of_split(
        "surrogate_best_in_class",
        NUMBER,
        "R*, the least surrogate risk in H on the evaluation points.",
        lambda model: model.surrogate.split.best_in_class,
        summary=InSummary.MEAN_AND_STD,
    ).ends(),
]


def _estimate(name: str, value: OfModel) -> Column[Outcome]:
    return of_split(
        name,
        NUMBER,
        "One number inside each interval, from the attack's risk and the best member found.",
        value,
        mlflow=InMlflow.FINAL_METRIC,
        summary=InSummary.MEAN_AND_STD,
    )


ESTIMATES = [
    _estimate(
        "target_estimation_error_estimate",
        lambda model: model.target.split.estimation_error_estimate,
    ),
    _estimate("target_gap_estimate", lambda model: model.target.split.gap_estimate),
    _estimate(
        "surrogate_estimation_error_estimate",
        lambda model: model.surrogate.split.estimation_error_estimate,
    ),
    _estimate("surrogate_gap_estimate", lambda model: model.surrogate.split.gap_estimate),
]


def _network_warnings(network: NetworkOutcome) -> str:
    return "; ".join(model_warnings(network.model.measured, network.distribution.threat.gamma))


CELLS = TableSpec(
    "cells",
    "A row for each cell: one model, with its dataset, set, loss, γ and seed.",
    key=CELL_KEY,
    columns=[
        Column(
            "status",
            TEXT,
            "`ok`, `diverged`, `skipped`, `pending` or `failed`.",
            lambda outcome: outcome.status,
            of_network=lambda network: "ok",
            mlflow=InMlflow.TAG,
        ),
        Column(
            "reason",
            TEXT,
            "Why it has that status. If it is `ok`, any warnings about its numbers.",
            lambda outcome: outcome.reason,
            of_network=_network_warnings,
            mlflow=InMlflow.TAG,
        ),
        of_model(
            "clean_error",
            NUMBER,
            "The top class's error with no adversary.",
            lambda model: model.measured.summary.clean_error,
            mlflow=InMlflow.METRIC,
            summary=InSummary.MEAN_AND_STD,
        ),
        *POPULATION,
        *_ON_EVALUATION_POINTS,
        *ESTIMATES,
        of_model(
            "error_basis",
            TEXT,
            "`certified`; or `attack only`, where the error's interval is over 10 points wide or "
            "ends at 100%.",
            lambda model: model.error_basis,
            mlflow=InMlflow.TAG,
        ),
        of_model(
            "standard_error",
            NUMBER,
            "The sampling error of `target_risk_hi`, or of `target_risk_lo` if that basis is "
            "`attack only`. It takes each row's own label, and counts a group as one draw.",
            lambda model: model.standard_error,
            see="data.md#rows-that-belong-together",
        ),
        of_model(
            "balanced_error",
            NUMBER,
            "The same end of the error, with classes weighed equally. A row that is handed over "
            "counts as missed.",
            lambda model: model.balanced_error,
            mlflow=InMlflow.METRIC,
        ),
        *of_model(
            "balanced_error",
            NUMBER,
            "A confidence interval for the population's balanced error, from each class's "
            "Clopper–Pearson interval. With a rare class, use it and not a standard error.",
            lambda model: model.balanced_interval,
        ).confidence_ends(),
        Column(
            "majority_error",
            NUMBER,
            "The target's risk of the best constant decision.",
            lambda outcome: outcome.constant_risk,
            of_network=lambda network: network.model.constant_risk,
        ),
        of_model(
            "worst_regret",
            NUMBER,
            "The largest target regret that any model can have on this distribution.",
            lambda model: model.measured.summary.worst_regret,
        ),
        of_model(
            "constant",
            BOOLEAN,
            "Whether the model makes the same decision on every row.",
            lambda model: model.measured.is_constant,
        ),
        of_model(
            "masked_gradients",
            BOOLEAN,
            "Whether a search without gradients broke points that PGD could not, so that the "
            "attack's error may be far too low.",
            lambda model: model.measured.summary.masked_gradients,
        ),
        Column(
            "minimal_risk",
            TEXT,
            "Where the loss's C* comes from: `certified`, `supplied` by you, or `numerical`.",
            lambda outcome: outcome.cell.loss.spec.build().minimum_source,
            of_network=lambda network: network.loss.spec.build().minimum_source,
        ),
        of_split(
            "fit_interpolates",
            BOOLEAN,
            "Whether the best-in-class fit interpolates the evaluation points, which leaves the "
            "population's estimation error without an estimate.",
            lambda model: model.fit_interpolates,
            see="columns.md#the-population",
        ),
        of_split(
            "no_estimate_because",
            TEXT,
            "Why a population's estimation error has an interval alone: `interpolation`, "
            "`heavy tail` or `poor fit`.",
            lambda model: model.no_estimate_because,
            see="columns.md#the-population",
            mlflow=InMlflow.TAG,
        ),
        of_split(
            "fit_certified",
            BOOLEAN,
            "Whether the surrogate's R* has a dual bound as its lower end.",
            lambda model: model.fit.surrogate.dual_bound is not None,
            see="columns.md#how-the-ends-are-found",
        ),
        of_model(
            "lemma_holds",
            BOOLEAN,
            "Whether no point's target risk is below the C* of Lemma 3 or 11, and "
            "`lemma_attained` is not false.",
            lambda model: model.measured.lemma_holds,
        ),
        of_model(
            "lemma_attained",
            BOOLEAN,
            "Whether members built for six of the points attain that C*, where the set can build "
            "them. Only cells that have a value here count for the lemmas in `theorems.csv`.",
            lambda model: model.measured.summary.minimum_attained,
        ),
        _of_training("steps", INTEGER, "The steps of training.", mlflow=InMlflow.PARAMETER),
        _of_training("lr", NUMBER, "The learning rate.", mlflow=InMlflow.PARAMETER),
        _of_training("train_rows", INTEGER, "The rows that the model was trained on."),
        _of_training(
            "training_risk",
            NUMBER,
            "The surrogate risk on those rows at the end of training. It is an estimate.",
            see="config.md#training",
            mlflow=InMlflow.METRIC,
        ),
        _of_training(
            "optimization_error",
            NUMBER,
            "A lower end of the training risk less the least in H. It is part of the surrogate's "
            "estimation error, and is not subtracted.",
            see="config.md#training",
            heading="Optimization error",
            mlflow=InMlflow.METRIC,
            summary=InSummary.MEAN,
        ),
        _of_training("converged", BOOLEAN, "Whether training converged.", see="config.md#training"),
        _of_training("converged_basis", TEXT, "The test by which that was decided."),
        Column(
            "undertrained",
            BOOLEAN,
            "Whether more steps should help: it has not converged, and does not overfit.",
            lambda outcome: outcome.undertrained,
            see="config.md#training",
        ),
        Column(
            "kind",
            TEXT,
            "The kind of the hypothesis set.",
            lambda outcome: outcome.cell.set.kind,
            of_network=lambda network: network.distribution.hypothesis.kind,
            mlflow=InMlflow.PARAMETER,
        ),
        _of_set("hidden", INTEGER, "The hidden units of a `relu` set."),
        _of_set("W", NUMBER, "The set's bound on the norm of the weights."),
        _of_set("B", NUMBER, "The set's bound on the biases."),
        _of_set("Lambda", NUMBER, "A `relu` set's bound Λ on the output weights."),
        _of_set("shared", BOOLEAN, "Whether a `relu` set's classes share their hidden units."),
        _of_data(
            "classes",
            INTEGER,
            "The number of classes, c.",
            lambda data: len(data.classes),
            of_network=lambda network: network.classes,
        ),
        _of_data(
            "eval_rows",
            INTEGER,
            "The number of evaluation rows.",
            lambda data: data.test_rows,
            of_network=lambda network: len(network.distribution.x),
        ),
        _of_data("label_source", TEXT, "Where p(y|x) comes from.", lambda data: data.label_source),
        _of_data(
            "data_kind",
            TEXT,
            "Whether the data are real, semi-synthetic or synthetic.",
            lambda data: data.synthetic,
        ),
        _of_training("device", TEXT, "The device that trained the model.", mlflow=InMlflow.TAG),
        _of_training(
            "versions", TEXT, "The versions of the packages that did.", mlflow=InMlflow.TAG
        ),
        _of_training("data_hash", TEXT, "A checksum of its data.", mlflow=InMlflow.TAG),
        Column(
            "handover_cost",
            NUMBER,
            "What handing a row over costs, in the mean over the experts.",
            lambda outcome: outcome.cell.target.fee,
            see="data.md#handing-rows-over",
            mlflow=InMlflow.METRIC,
            summary=InSummary.MEAN,
        ),
        of_model(
            "abstention_rate",
            NUMBER,
            "The share of the rows that is handed over, to any further action.",
            lambda model: model.measured.summary.abstention_rate,
            mlflow=InMlflow.METRIC,
            summary=InSummary.MEAN,
        ),
        of_model(
            "kept_error",
            NUMBER,
            "The error on the rows that are not handed over.",
            lambda model: model.measured.summary.kept_error,
            mlflow=InMlflow.METRIC,
            summary=InSummary.MEAN,
        ),
        Column(
            "weight_decay",
            NUMBER,
            "The weight decay in training.",
            lambda outcome: outcome.cell.training.weight_decay,
            mlflow=InMlflow.PARAMETER,
        ),
        Column(
            "validation_risk",
            NUMBER,
            "With `select`, the target's risk under the attack on held-out training rows.",
            lambda outcome: outcome.validation_risk,
            see="config.md#choosing-settings",
            heading="Validation risk",
            mlflow=InMlflow.METRIC,
        ),
        Column(
            "selected",
            BOOLEAN,
            "Whether this is the candidate that its method keeps.",
            lambda outcome: outcome.selected,
            mlflow=InMlflow.SELECTION_TAG,
        ),
        Column(
            "chosen",
            TEXT,
            "The values that the method keeps: those with the least validation risk.",
            lambda outcome: outcome.chosen,
            heading="Chosen",
            mlflow=InMlflow.SELECTION_TAG,
        ),
    ],
)


def network_row(network: NetworkOutcome) -> Row:
    """The columns that a model outside any sweep has."""
    return {c.name: c.of_network(network) for c in CELLS.all_columns if c.of_network}
