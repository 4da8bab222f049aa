"""The store: finished work as one file for each record, written whole or not at all.

A record is a NumPy archive of plain arrays, with its other values as JSON in the member `values`.
"""

import json
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hbounds.errors import InputError
from hbounds.files import atomic, write_text

FORMAT = 2


@dataclass(frozen=True)
class Record:
    path: Path

    def exists(self) -> bool:
        """Whether it is there and whole: an archive's index is at its end."""
        return zipfile.is_zipfile(self.path)

    def write(self, values: Mapping[str, Any], arrays: Mapping[str, Any] | None = None) -> None:
        encoded = np.frombuffer(json.dumps(values).encode(), np.uint8)
        with atomic(self.path) as stream:
            np.savez(stream, values=encoded, **(arrays or {}))

    def values(self) -> dict[str, Any]:
        return self._read(arrays=False)[0]

    def read(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return self._read(arrays=True)

    def _read(self, arrays: bool) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        try:
            with self.path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
                names = [name for name in archive.files if arrays and name != "values"]
                return json.loads(archive["values"].tobytes()), {n: archive[n] for n in names}
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
            self.path.replace(self.path.with_suffix(".damaged"))
            cure = "it is set aside, and running the sweep again recomputes it"
            raise OSError(f"{self.path} is damaged ({error}); {cure}") from None


class Store:
    def __init__(self, results: Path) -> None:
        """The store of one sweep's folder. A format from a later release is refused."""
        self.folder = results / "store"
        self._stamp = self.folder / "format.json"
        if self._stamp.exists():
            try:
                version = int(json.loads(self._stamp.read_bytes())["version"])
            except (ValueError, KeyError, TypeError):
                raise InputError(f"{self._stamp} is damaged; restore it, or delete it") from None
            if version > FORMAT:
                raise InputError(
                    f"{self.folder} has format {version}, but this hbounds reads up to {FORMAT}; "
                    "upgrade hbounds, or give the sweep another name"
                )

    def create(self) -> None:
        write_text(self._stamp, json.dumps({"version": FORMAT}))

    def data(self, data_id: str) -> Record:
        return Record(self.folder / f"data/{data_id}.npz")

    def model(self, cell_id: str) -> Record:
        return Record(self.folder / f"cells/{cell_id}/model.npz")

    def evaluation(self, cell_id: str, evaluation_id: str) -> Record:
        return Record(self.folder / f"cells/{cell_id}/{evaluation_id}.npz")

    def fit(self, fit_id: str) -> Record:
        return Record(self.folder / f"fits/{fit_id}.npz")

    def curve(self, curve_id: str) -> Record:
        return Record(self.folder / f"curves/{curve_id}.npz")

    def checkpoint(self, stack_id: str) -> Record:
        return Record(self.folder / f"checkpoints/{stack_id}.npz")

    def checkpoints(self) -> list[Record]:
        found = map(Record, sorted(self.folder.glob("checkpoints/*.npz")))
        return [record for record in found if record.exists()]

    def add_model(self, cell_id: str, values: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        """The first writer wins, and evaluations left by a lost model go."""
        record = self.model(cell_id)
        if not record.exists():
            for stale in record.path.parent.glob("*.npz"):
                stale.unlink(missing_ok=True)
            record.write(values, arrays)
