"""The store: finished work as one file for each record, written whole or not at all.

A record is a NumPy archive of plain arrays, with its other values as JSON in the member `values`.
The archive's comment seals it with a checksum of all that comes before.
"""

import json
import os
import struct
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from hbounds.core.errors import InputError, note
from hbounds.core.files import ID, atomic, stored_json, write_text
from hbounds.store.migration.unsealed import is_whole_archive

FORMAT = 4
_SEAL_BYTES = len("crc:01234567")
_BLOCK_BYTES = 2**22  # read at a time


@dataclass(frozen=True)
class Record:
    """One file of the store, which may not be there yet."""

    path: Path

    def exists(self) -> bool:
        """Whether it is there and undamaged."""
        try:
            status = self.path.stat()
            return _is_undamaged(self.path, status.st_ino, status.st_size, status.st_ctime_ns)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return False

    def set_aside_if_damaged(self) -> None:
        if self.path.exists() and not self.exists():
            self.path.replace(self.path.with_suffix(".damaged"))
            note(f"{self.path} is damaged; it is set aside and redone")

    def write(self, values: Mapping[str, Any], arrays: Mapping[str, Any] | None = None) -> None:
        encoded = np.frombuffer(json.dumps(values).encode(), np.uint8)
        with atomic(self.path) as stream:
            np.savez(stream, values=encoded, **(arrays or {}))
            # An archive's last two bytes give the length of the comment that follows them.
            stream.seek(-2, os.SEEK_END)
            stream.write(struct.pack("<H", _SEAL_BYTES))
            stream.write(_seal(stream, size=stream.tell()))

    def values(self) -> dict[str, Any]:
        values, _ = self.read(only=())
        return values

    def read(self, only: Collection[str] | None = None) -> tuple[dict[str, Any], dict[str, Any]]:
        """Its values and its arrays, or `only` the arrays of those names."""
        if self.path.exists() and not self.exists():
            raise OSError(f"{self.path} is damaged; running the sweep again recomputes it")
        with self.path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            names = [name for name in archive.files if only is None or name in only]
            arrays = {name: archive[name] for name in names if name != "values"}
            return json.loads(archive["values"].tobytes()), arrays


def _seal(stream: BinaryIO, size: int) -> bytes:
    """The CRC-32 of the first `size` bytes, as text. The stream is left just past them."""
    stream.seek(0)
    checksum = 0
    while block := stream.read(min(_BLOCK_BYTES, size - stream.tell())):
        checksum = zlib.crc32(block, checksum)
    return b"crc:%08x" % checksum


@lru_cache(maxsize=4096)
def _is_undamaged(path: Path, inode: int, size: int, changed: int) -> bool:
    """The file's inode, size and time are arguments so that a new file is checked anew."""
    with path.open("rb") as stream:
        seal = _seal(stream, max(0, size - _SEAL_BYTES))
        return seal == stream.read() or is_whole_archive(stream)


class Store:
    """Where each record of one sweep lies. A format from a later release is refused."""

    def __init__(self, results: Path) -> None:
        self.folder = results / "store"
        self.version = FORMAT
        self._stamp = self.folder / "format.json"
        if self._stamp.exists():
            with stored_json(self._stamp, "restore it, or delete it") as content:
                self.version = int(content["version"])
            if self.version > FORMAT:
                raise InputError(
                    f"{self.folder} has format {self.version}, but this hbounds reads up to "
                    f"{FORMAT}; upgrade hbounds, or give the sweep another name"
                )

    def create(self) -> None:
        self.refuse_foreign_files()
        if not self._stamp.exists():
            self.stamp()

    def refuse_foreign_files(self) -> None:
        """A folder that holds someone else's files cannot become a sweep's."""
        if self._stamp.exists():
            return
        root = self.folder.parent
        files = (path for path in root.rglob("[!.]*") if not path.is_dir() or path.is_symlink())
        other = None if self.names() else next(files, None)
        if other and not self._stamp.exists():  # another process may have stamped it meanwhile
            raise InputError(
                f"{root} is not a sweep's folder, and holds files such as {other.relative_to(root)}"
                "; give the sweep another `name` or `output`"
            )

    def stamp(self) -> None:
        write_text(self._stamp, json.dumps({"version": FORMAT}))
        self.version = FORMAT

    def names(self) -> set[str]:
        """The paths, within the store, of each cell's folder and of each other record."""
        patterns = [f"cells/{ID}", *(f"{kind}/{ID}.*" for kind in ("data", "fits", "curves"))]
        return {self.name(path) for pattern in patterns for path in self.folder.glob(pattern)}

    def name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def data(self, data_id: str) -> Record:
        return Record(self.folder / f"data/{data_id}.npz")

    def data_and_rows(self, data_id: str) -> list[Record]:
        """A data record, and any record of rows that it shares with other folds."""
        record = self.data(data_id)
        shared = record.values().get("rows") if record.exists() else None
        return [record, self.data(shared)] if shared else [record]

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
        records = map(Record, sorted(self.folder.glob("checkpoints/*.npz")))
        return [record for record in records if record.exists()]

    def add_model(self, cell_id: str, values: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        """A model that is already there is kept. Evaluations of a lost one are removed."""
        record = self.model(cell_id)
        if not record.exists():
            for stale in record.path.parent.glob(f"{ID}.npz"):
                stale.unlink(missing_ok=True)
            record.write(values, arrays)
