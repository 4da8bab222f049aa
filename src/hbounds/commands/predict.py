"""`hbounds predict`: the classes of a file's rows, as CSV."""

import sys
from argparse import Namespace
from typing import Any

import pandas as pd

from hbounds.api.predicting import load_predictor
from hbounds.data.new_rows import pictures_at, read_pictures, read_rows
from hbounds.reporting.paper.formats import as_csv


def main(arguments: Namespace) -> int:
    predictor = load_predictor(arguments.results, arguments.cell)
    how = predictor.cell.dataset.spec, predictor.preprocessing
    files = pictures_at(arguments.rows)
    rows = read_pictures(files, *how) if files else read_rows(arguments.rows, *how)
    names = predictor.decide(scores := predictor.scores(rows))
    columns: dict[str, Any] = {"file": files} if files else {}
    if names.ndim == 1:
        columns["prediction"] = names
    else:
        columns |= {f"prediction_{place}": column for place, column in enumerate(names.T, 1)}
    if arguments.scores:
        columns |= {f"score_{n}": s for n, s in zip(predictor.classes_, scores.T, strict=True)}
    sys.stdout.write(as_csv(pd.DataFrame(columns)))
    return 0
