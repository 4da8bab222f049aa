"""`classes.csv`: each model's error on each class."""

from collections.abc import Iterator
from dataclasses import dataclass

from hbounds.core.interval import Interval
from hbounds.reporting.columns import NUMBER, TEXT, Column, TableSpec
from hbounds.reporting.tables.key import CELL_ID
from hbounds.reporting.tables.outcome import Outcome


@dataclass(frozen=True)
class ClassResult:
    """It has no error if no evaluation row is of the class."""

    name: str
    train_rows: float | None
    eval_rows: float
    ends: Interval | None = None
    error: float | None = None


CLASSES = TableSpec(
    "classes",
    "A row for each evaluated model and each class. With soft labels, a class's rows are the sum "
    "of its probabilities.",
    key=[CELL_ID],
    columns=[
        Column("class", TEXT, "The class's name.", lambda result: result.name),
        Column(
            "train_rows",
            NUMBER,
            "The rows that the model was trained on with this label, after any noise.",
            lambda result: result.train_rows,
        ),
        Column("eval_rows", NUMBER, "Its evaluation rows.", lambda result: result.eval_rows),
        Column(
            "error",
            NUMBER,
            "The share of those that the model misses at its γ, at the end that `error_basis` "
            "names. Its mean over the classes is `balanced_error`.",
            lambda result: result.error,
        ),
        *Column[ClassResult](
            "error",
            NUMBER,
            "The same share, from the attack to the certificate.",
            lambda result: result.ends,
        ).ends(),
    ],
)


def class_results(outcome: Outcome) -> Iterator[ClassResult]:
    model = outcome.assessment.model
    if model is None or outcome.data is None:
        return
    names = outcome.data.classes
    # Formats 1 to 3 did not keep them, and a model with given weights has none.
    train_rows = outcome.training.get("class_rows", [None] * len(names))
    errors = model.class_errors
    for index, name in enumerate(names):
        eval_rows = float(model.sample.class_rows[index])
        if not eval_rows:
            yield ClassResult(name, train_rows[index], eval_rows)
            continue
        ends = errors[index]
        error = ends.lo if model.measured.attack_only else ends.hi
        yield ClassResult(name, train_rows[index], eval_rows, ends, error)
