"""A trained model on raw rows."""

import json
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from hbounds.api.loading import Model, stored, usable
from hbounds.config.grid import Cell
from hbounds.core.errors import InputError
from hbounds.data.encoder import Encoder
from hbounds.data.new_rows.batches import encode
from hbounds.data.new_rows.given import as_table
from hbounds.data.readers.table import Table
from hbounds.data.remarks import Remarks
from hbounds.hypotheses.stack import Stack
from hbounds.store.exports import MODEL, PREPROCESSING, preprocessing_of
from hbounds.store.migration.datasets import present_encoding
from hbounds.store.models import stored_model
from hbounds.store.records import Record

_ROWS = 1024  # that are scored at a time


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """It takes rows as the dataset's file has them: a data frame, dicts, an array, or images.

    Read a data frame with the file's `decimal` and `thousands`, and with `keep_default_na=False`
    if NA is a category. Classes are text, spelt as in `classes_`. Remarks on the rows are issued as
    warnings. A predictor can be pickled.
    """

    cell: Cell
    stack: Stack
    preprocessing: dict[str, Any]

    @property
    def classes_(self) -> np.ndarray:
        """What each score stands for: the classes, and then any further actions."""
        return np.array(self.preprocessing["outputs"], dtype=object)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder.from_json(present_encoding(self.preprocessing))

    def scores(self, rows: Any) -> np.ndarray:
        """[n, outputs]."""
        remarks = Remarks()
        rows = rows.detach().cpu() if torch.is_tensor(rows) else rows
        table = as_table(rows, self.cell.dataset.spec, self.encoder.source)
        batches = list(self.score_batches([table], remarks))
        for remark in dict.fromkeys(remarks.notes + remarks.warnings):
            warnings.warn(remark, stacklevel=2)
        return np.vstack(batches) if batches else np.empty((0, len(self.classes_)))

    @torch.no_grad()
    def score_batches(self, tables: Iterable[Table], remarks: Remarks) -> Iterator[np.ndarray]:
        """Of one input that comes in several tables. It may be refused after the last."""
        model = Model(self.stack)
        for x in encode(self.encoder, tables, remarks):
            yield torch.cat([model(part) for part in torch.from_numpy(x).split(_ROWS)]).numpy()

    def decision_function(self, rows: Any) -> np.ndarray:
        """The scores. Of two, as in scikit-learn, only the second's lead, [n]."""
        scores = self.scores(rows)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def decide(self, scores: np.ndarray) -> np.ndarray:
        """The names of the classes or actions, [n]; for a top-k target, [n, k]."""
        classes = self.preprocessing["classes"]
        target = self.cell.target.on(classes, np.eye(len(classes)))
        return self.classes_[target.decide(torch.from_numpy(scores)).numpy()]

    def predict(self, rows: Any) -> np.ndarray:
        return self.decide(self.scores(rows))

    __call__ = predict


def load_predictor(results: str | Path, cell_id: str | None = None) -> Predictor:
    """A cell's model from a sweep's folder, or the one in a folder that `hbounds export` wrote."""
    if cell_id:
        store, cell, stack = stored(results, cell_id)
        if cell.set.tabular:
            raise InputError(f"cell {cell_id} is of kind `all`, which cannot score new rows")
        preprocessing = preprocessing_of(cell, store.data(cell.data_id).values())
        return Predictor(cell, usable(cell, stack), preprocessing)
    try:
        preprocessing = json.loads(Path(results, PREPROCESSING).read_bytes())
        cell, stack = stored_model(Record(Path(results, MODEL)))
    except (OSError, ValueError) as error:
        raise InputError(
            f"{results} is not a whole export ({error}); give a folder from `hbounds export`, or "
            "a sweep's folder and a cell's id"
        ) from None
    return Predictor(cell, usable(cell, stack), preprocessing)


def _load_pyfunc(path: str) -> SimpleNamespace:
    """What `mlflow.pyfunc.load_model` calls."""
    predictor = load_predictor(path)

    def predict(rows: Any, params: dict[str, Any] | None = None) -> np.ndarray:
        return predictor.scores(rows) if (params or {}).get("scores") else predictor(rows)

    return SimpleNamespace(predict=predict)
