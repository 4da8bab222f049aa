"""`hbounds export`: a cell's model as a folder that stands alone.

`preprocessing.json` says how a raw row becomes the network's input, and what its scores stand for:

- `features` lists the columns. A numeric one has the `fill` for a missing value. A categorical one
  has its `categories`, which are numbers, booleans or text, with "" for a missing value. Each
  category becomes an indicator.
- `separator`, `decimal` and `missing` say how the training file spelt its values.
- `offset` and `width` scale the encoded row: x = (value − offset) / width.
- `image` is null, or the channels, height and width, and whether the channel varies fastest. The
  network takes an image as a flat row.
- `outputs` names the scores. The prediction is the last of the highest, or under a top-k target the
  `picks` highest.

For a user's network, `weights.safetensors` is what `load_state_dict` and the config's `weights`
take. `--refit` keeps the cell's preprocessing and learning rate.
"""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import safetensors.torch
import torch

from hbounds.api.exporting import NotExportable, exported_program, weights_of
from hbounds.api.predicting import Predictor, load_predictor
from hbounds.cli.selection import note_if_rejected
from hbounds.config.frozen import freeze
from hbounds.core.errors import InputError, note
from hbounds.pipeline.jobs.refit import refitted
from hbounds.store.exports import MODEL, text_files
from hbounds.store.models import model_arrays
from hbounds.store.records import FORMAT, Record, Store


def main(arguments: Namespace) -> int:
    folder, predictor = arguments.folder, load_predictor(arguments.results, arguments.cell)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use; name a new or empty folder")
    note_if_rejected(arguments.results, arguments.cell)
    folder.mkdir(parents=True, exist_ok=True)
    if arguments.refit:
        if "-" in arguments.cell:
            raise InputError(f"{arguments.cell} is a frontier's member; leave out --refit")
        stack, rows = refitted(Store(arguments.results), predictor.cell)
        predictor = replace(predictor, stack=stack)
        print(f"Trained on all {rows:,} rows. The sweep's errors and bounds are not of this model.")
    with TemporaryDirectory(prefix=".", dir=folder) as scratch:
        _write(predictor, Path(scratch))
        for file in sorted(Path(scratch).iterdir()):
            file.replace(folder / file.name)
    print(f"Exported to {folder}: {', '.join(sorted(file.name for file in folder.iterdir()))}")
    return 0


def _write(predictor: Predictor, folder: Path) -> None:
    cell, stack = predictor.cell, predictor.stack
    values = {"cell": freeze(cell), "status": "ok", "format": FORMAT}
    Record(folder / MODEL).write(values, model_arrays(stack))
    for name, text in text_files(predictor.preprocessing).items():
        (folder / name).write_text(text, "utf-8")
    features = len(predictor.encoder.offset)
    # `save_file` would make it readable by its owner alone.
    weights = safetensors.torch.save(weights_of(stack, features))
    (folder / "weights.safetensors").write_bytes(weights)
    try:
        torch.export.save(exported_program(stack, features), folder / "network.pt2")
    except NotExportable as cause:
        if cell.set.batched:
            raise
        note(f"there is no network.pt2, as torch.export cannot follow your network: {cause}")
