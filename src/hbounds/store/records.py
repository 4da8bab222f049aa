"""The store: finished work as one file for each record, written whole or not at all.

A record is a NumPy archive of plain arrays, with its other values as JSON in the member `values`.
The archive's comment seals it with a checksum of all that comes before.
"""

import json
import os
import struct
import zipfile
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from hbounds.core.errors import InputError, note
from hbounds.core.files import ID, atomic, stored_json, write_text

FORMAT = 4
_SEAL = 12  # bytes


@dataclass(frozen=True)
class Record:
    path: Path

    def exists(self) -> bool:
        """Whether it is there and undamaged."""
        try:
            found = self.path.stat()
            return _is_sound(self.path, found.st_ino, found.st_size, found.st_ctime_ns)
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
            size = stream.seek(-2, os.SEEK_END) + 2
            stream.write(struct.pack("<H", _SEAL))  # the length of the archive's comment
            stream.write(_seal(stream, size))

    def values(self) -> dict[str, Any]:
        return self.read(only=())[0]

    def read(self, only: Collection[str] | None = None) -> tuple[dict[str, Any], dict[str, Any]]:
        if self.path.exists() and not self.exists():
            raise OSError(f"{self.path} is damaged; running the sweep again recomputes it")
        with self.path.open("rb") as stream, np.lib.npyio.NpzFile(stream) as archive:
            names = [name for name in archive.files if only is None or name in only]
            arrays = {name: archive[name] for name in names if name != "values"}
            return json.loads(archive["values"].tobytes()), arrays


def _seal(stream: BinaryIO, size: int) -> bytes:
    """Of the first `size` bytes."""
    stream.seek(crc := 0)
    while block := stream.read(min(2**22, size - stream.tell())):
        crc = zlib.crc32(block, crc)
    return b"crc:%08x" % crc


@lru_cache(maxsize=4096)
def _is_sound(path: Path, inode: int, size: int, changed: int) -> bool:
    with path.open("rb") as stream:
        if _seal(stream, max(0, size - _SEAL)) == stream.read():
            return True
        # Where the seal is missing, each member has a checksum, and the end counts them.
        try:
            stream.seek(-22, os.SEEK_END)
            mark, count = struct.unpack("<4s6xH10x", stream.read())
            with zipfile.ZipFile(stream) as archive:
                names = archive.namelist()
                whole = mark == b"PK\x05\x06" and len(names) == count and "values.npy" in names
                return whole and not archive.testzip()
        except Exception:  # a flipped bit can make zipfile raise nearly anything
            return False


class Store:
    def __init__(self, results: Path) -> None:
        """The store of one sweep's folder. A format from a later release is refused."""
        self.folder, self.version = results / "store", FORMAT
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
        """A folder that holds someone else's files is refused."""
        if self._stamp.exists():
            return
        root = self.folder.parent
        files = (f for f in root.rglob("[!.]*") if not f.is_dir() or f.is_symlink())
        if not self.names() and (other := next(files, None)) and not self._stamp.exists():
            raise InputError(
                f"{root} is not a sweep's folder, and holds files such as {other.relative_to(root)}"
                "; give the sweep another `name` or `output`"
            )
        self.stamp()

    def stamp(self) -> None:
        write_text(self._stamp, json.dumps({"version": FORMAT}))
        self.version = FORMAT

    def names(self) -> set[str]:
        """Of each cell's folder and each other record, from the store's own."""
        patterns = [f"cells/{ID}", *(f"{kind}/{ID}.*" for kind in ("data", "fits", "curves"))]
        return {self.name(path) for pattern in patterns for path in self.folder.glob(pattern)}

    def name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def data(self, data_id: str) -> Record:
        return Record(self.folder / f"data/{data_id}.npz")

    def data_and_rows(self, data_id: str) -> list[Record]:
        """With any record of rows that it shares with other folds."""
        shared = record.values().get("rows") if (record := self.data(data_id)).exists() else None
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
        found = map(Record, sorted(self.folder.glob("checkpoints/*.npz")))
        return [record for record in found if record.exists()]

    def add_model(self, cell_id: str, values: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        """The first writer wins, and evaluations left by a lost model go."""
        record = self.model(cell_id)
        if not record.exists():
            for stale in record.path.parent.glob(f"{ID}.npz"):
                stale.unlink(missing_ok=True)
            record.write(values, arrays)
