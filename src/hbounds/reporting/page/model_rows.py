"""What the page shows of each model: a row of the central table, and the details under it."""

from collections import defaultdict
from functools import partial
from types import SimpleNamespace
from typing import Any

import pandas as pd

from hbounds.config.grid import Config
from hbounds.reporting.naming import renamed
from hbounds.reporting.paper import display
from hbounds.reporting.paper.blocks import DisplayColumn
from hbounds.reporting.paper.display import BOUND, KEY, OWN_BOUND, VERDICT, Readable, declared
from hbounds.reporting.prose import wording
from hbounds.reporting.prose.wording import estimated, number, result_name, verdict_text
from hbounds.reporting.tables.cell_bounds import bounds_by_cell, looseness
from hbounds.reporting.tables.cells import CELLS
from hbounds.reporting.tables.selection import under_methods
from hbounds.theory.bounds import DISTRIBUTION_BOUND, OWN_BOUNDS, SET_BOUND

MOST_MODELS = 8000  # on the page, which they keep under 10 MB


def _verdict(row: Any) -> str:
    return wording.overall_verdict(row.status, row.bounds)


def _own(source: str, row: Any) -> str:
    return estimated(row.bounds.own(source), "bound")


# As many as fit a laptop's screen. A model's details have the rest.
_ERROR, _SURROGATE_ERROR, _TARGET_GAP, _SURROGATE_GAP = display.split_columns()
_ON_NEW_DATA, _SURROGATE_ON_NEW_DATA = display.POPULATION
_NAMING = [*KEY, declared(CELLS, "seed")]
_OF_EVERY_MODEL = [
    DisplayColumn("Verdict", f"Of the proved bounds. {VERDICT} Open a row for the cure.", _verdict),
    _ON_NEW_DATA,
    _ERROR,
    DisplayColumn("Theorem's bound", BOUND, lambda row: estimated(row.bounds.theorem, "bound")),
    DisplayColumn("Distribution bound", OWN_BOUND, partial(_own, DISTRIBUTION_BOUND)),
]
_IN_DETAILS = [_SURROGATE_ON_NEW_DATA, _TARGET_GAP, display.OPTIMIZATION_ERROR]


def models(tables: dict[str, pd.DataFrame]) -> list[Any]:
    """Each cell with its `bounds`. Past the page's limit, those that failed a bound are kept."""
    cells, bounds = tables["cells"].drop(columns="chosen"), tables["bounds"]
    if len(cells) > MOST_MODELS:
        failed = cells.cell_id.isin(bounds.cell_id[bounds.verdict == "violated"])
        order = cells.assign(fine=~failed).sort_values(["fine", "seed"], kind="stable")
        cells = cells.loc[order.index[:MOST_MODELS].sort_values()]
    by_cell = bounds_by_cell(bounds[bounds.cell_id.isin(cells.cell_id)])
    return [SimpleNamespace(**c._asdict(), bounds=by_cell[c.cell_id]) for c in cells.itertuples()]


def central_table(rows: list[Any]) -> Readable:
    fold = declared(CELLS, "fold")
    folds = [fold] if any(pd.notna(row.fold) for row in rows) else []
    own = DisplayColumn(
        "Conjectured bound", "Your own.", lambda row: estimated(row.bounds.conjecture, "bound")
    )
    of_set = DisplayColumn(SET_BOUND, display.SET_BOUND_MEANING, partial(_own, SET_BOUND))
    more = [column for column in (of_set, own) if any(map(column.text, rows))]
    if any(pd.notna(row.validation_risk) for row in rows):
        note = "✓ marks the selected candidate."
        more.append(declared(CELLS, "validation_risk", _validation, note))
    on_page = [declared(CELLS, column.name) for column in CELLS.columns if column.on_page]
    columns = [
        *_NAMING,
        *folds,
        *_OF_EVERY_MODEL,
        *more,
        _SURROGATE_ERROR,
        _SURROGATE_GAP,
        *on_page,
    ]
    return Readable.of(rows, columns)


def method_names(cells: pd.DataFrame, config: Config) -> dict[str, dict[str, str]]:
    """For two of the page's filters, each candidate's name with that of its method.

    With `select`, a model's row has the first, and a ranking's or a paper's row the second.
    """
    if not config.select:
        return {}
    shown = renamed({"candidates": cells, "methods": under_methods(cells, config)}, config)
    names = {}
    for name in ("hypothesis_label", "loss"):
        pairs = zip(shown["candidates"][name], shown["methods"][name], strict=True)
        names[CELLS.column(name).heading] = dict(pairs)
    return names


def _validation(row: Any) -> str:
    return number(row.validation_risk) + (" ✓" if row.selected else "")


def details(rows: list[Any], curves: pd.DataFrame) -> dict[str, Any]:
    """For each model its facts, bounds and curve. A text that recurs is listed once, in `texts`."""
    texts: dict[str, int] = {}

    def shared(text: str) -> int:
        return texts.setdefault(text.replace("`", ""), len(texts))

    def line(b: Any, sharpest: Any, undertrained: bool) -> list[Any]:
        """A model gets one cure: that of its sharpest vacuous bound."""
        note = b.reason
        if b is sharpest and not note:
            note = f"Vacuous: {wording.cause_and_cure(b.vacuous_because, undertrained)}."
        if pd.notna(b.finite_sample_bound):
            note = f"{note} {wording.finite_sample(b)}".strip()
        words = map(shared, (result_name(b), b.transform, verdict_text(b), note))
        return [
            *words,
            estimated(b, "bound"),
            wording.marked(number(b.tightness, 2), b.tightness_basis),
        ]

    points, found = defaultdict(list), []
    for cell_id, step, *regrets in curves[curves.cell_id.isin([r.cell_id for r in rows])].values:
        points[cell_id].append([step, *(float(f"{r:.3g}") if r < 1e30 else None for r in regrets)])
    for row in rows:
        names = ("target_risk", "target_regret", "surrogate_risk", "surrogate_regret")
        facts = [row.cell_id, number(row.clean_error), *(estimated(row, name) for name in names)]
        facts += [wording.of_population(row, name) for name in names[::2]]
        facts += [column.text(row) for column in _IN_DETAILS]
        sharpest = min((b for b in row.bounds.judged if b.vacuous), key=looseness, default=None)
        shown = [b for b in row.bounds.rows if b.theorem != "none" and row.status == "ok"]
        undertrained = pd.notna(row.undertrained) and row.undertrained  # an untrained model has NA
        bounds = [line(b, sharpest, undertrained) for b in shown]
        found.append([facts, shared(row.reason), bounds, points[row.cell_id]])
    return {"models": found, "texts": list(texts)}


def worked_example(rows: list[Any]) -> dict[str, Any] | None:
    """The model that shows most: a bound that says something, of errors that are not 0."""

    def interest(pair: tuple[Any, Any]) -> tuple[Any, ...]:
        row, bound = pair
        least = min(row.target_estimation_error_estimate, row.target_gap_estimate)
        telling = bound.standing == "proved", not bound.vacuous, round(bound.mean_gain, 3) == 1
        return *telling, bound.theorem not in OWN_BOUNDS, row.gamma == 0, least

    pairs = [(row, bound) for row in rows for bound in row.bounds.judged if row.eval_rows > 1]
    if not pairs:
        return None
    row, bound = max(pairs, key=interest)
    names = ("target_estimation_error", "target_gap", "surrogate_estimation_error", "surrogate_gap")
    return {
        "model": ", ".join(f"{column.heading} {column.text(row)}" for column in _NAMING)
        + ("" if pd.isna(row.fold) else f", Fold {row.fold}"),
        **{name: number(getattr(row, f"{name}_estimate")) for name in names},
        **{"result": result_name(bound), "transform": bound.transform},
        "verdict": verdict_text(bound),
        "scale": "" if round(bound.mean_gain, 3) == 1 else number(bound.mean_gain),
        **{"allowed": number(bound.regret_bound_lo), "bound": number(bound.bound_estimate)},
    }
