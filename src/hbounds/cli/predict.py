"""`hbounds predict`: the classes of a file's rows, as CSV."""

import shutil
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any

import numpy as np
import pandas as pd

from hbounds.api.predicting import Predictor, load_predictor
from hbounds.cli.selection import note_if_rejected
from hbounds.core import settings
from hbounds.core.errors import note
from hbounds.data.new_rows.files import read_rows
from hbounds.data.new_rows.images import image_files, read_images
from hbounds.data.remarks import Remarks
from hbounds.data.spec import DatasetSpec
from hbounds.reporting.paper.formats import as_csv

_IN_MEMORY = 2**24  # bytes of output, past which it waits in a temporary file


def main(arguments: Namespace) -> int:
    """The input may be refused at its last row, so nothing is printed before that."""
    predictor = load_predictor(arguments.results, arguments.cell)
    if arguments.cell:
        note_if_rejected(arguments.results, arguments.cell)
    spec = predictor.cell.dataset.spec
    given = {"decimal": arguments.decimal, "encoding": arguments.encoding}
    spec = replace(spec, sheet=arguments.sheet, **settings.read(DatasetSpec, given, "predict"))
    remarks = Remarks()
    if files := image_files(arguments.rows, remarks):
        tables = read_images(files, spec, predictor.encoder.source)
    else:
        tables = read_rows(arguments.rows, spec, predictor.encoder, remarks)
    with SpooledTemporaryFile(_IN_MEMORY, "w+", encoding="utf-8", newline="") as output:
        done = 0
        for scores in predictor.score_batches(tables, remarks):
            rows = _output(predictor, scores, files[done : done + len(scores)], arguments.scores)
            output.write(as_csv(rows, header=not done))
            done += len(scores)
        for remark in dict.fromkeys(remarks.notes + remarks.warnings):
            note(remark)
        output.seek(0)
        shutil.copyfileobj(output, sys.stdout)
    return 0


def _output(
    predictor: Predictor, scores: np.ndarray, files: list[Path], with_scores: bool
) -> pd.DataFrame:
    columns: dict[str, Any] = {"file": list(map(str, files))} if files else {}
    names = predictor.decide(scores)
    if names.ndim == 1:
        columns["prediction"] = names
    else:
        columns |= {f"prediction_{place}": column for place, column in enumerate(names.T, 1)}
    if with_scores:
        columns |= {f"score_{n}": s for n, s in zip(predictor.classes_, scores.T, strict=True)}
    return pd.DataFrame(columns)
