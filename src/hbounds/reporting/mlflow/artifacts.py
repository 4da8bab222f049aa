"""A run's or a model's files in a local folder, among which a user may have logged their own."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import urlparse
from urllib.request import url2pathname

from hbounds.core.files import atomic, sha256, stored_json

Files = Mapping[str, Path | str]  # by the artifact's name: a file, a folder, or a text
_BEING_WRITTEN = ""  # in place of a checksum, so that a call that is cut off can be finished


@dataclass(frozen=True)
class Artifacts:
    """A manifest has the SHA-256 of each file that hbounds wrote. No other is changed or deleted.

    The files are copies, since MLflow writes into an existing file, and so through a hard link.
    """

    folder: Path

    @classmethod
    def at(cls, uri: str) -> Self | None:
        """Nothing, unless they are on this machine."""
        place = urlparse(uri)
        return cls(Path(url2pathname(place.path))) if place.scheme == "file" else None

    def replace(self, files: Files) -> None:
        """Make these the files that hbounds has given to the run."""
        wanted = dict(each_file(files))
        ours = self._unchanged()
        for name in ours - wanted.keys():
            self._delete(name)
        free = [name for name in wanted if name in ours or not (self.folder / name).exists()]
        self._record(dict.fromkeys(free, _BEING_WRITTEN))
        for name in free:
            write_file(self.folder / name, wanted[name])
        self.claim(free)

    def claim(self, names: Iterable[str]) -> None:
        """Record that these files, as they are, are the ones that hbounds wrote."""
        self._record({name: sha256(self.folder / name) for name in names})

    def delete(self) -> None:
        """The files that hbounds gave to the run."""
        for name in self._unchanged():
            self._delete(name)

    @property
    def manifest(self) -> Path:
        """It lies beside the artifacts, where MLflow does not list it."""
        return self.folder.with_name("hbounds-files.json")

    def _record(self, checksums: dict[str, str]) -> None:
        write_file(self.manifest, json.dumps(checksums))

    def _unchanged(self) -> set[str]:
        """The files that are as hbounds wrote them."""
        if not self.manifest.exists():
            return set()
        with stored_json(self.manifest, "delete it") as checksums:
            present = {n: c for n, c in checksums.items() if (self.folder / n).is_file()}
        return {n for n, c in present.items() if c in (_BEING_WRITTEN, sha256(self.folder / n))}

    def _delete(self, name: str) -> None:
        (self.folder / name).unlink()
        with suppress(OSError):  # it holds other files
            (self.folder / name).parent.rmdir()


def each_file(files: Files) -> Iterator[tuple[str, Path | str]]:
    for name, content in files.items():
        if isinstance(content, Path) and content.is_dir():
            yield from each_file({f"{name}/{child.name}": child for child in content.iterdir()})
        else:
            yield name, content


def write_file(path: Path, content: Path | str) -> None:
    with atomic(path, durable=False) as target:
        if isinstance(content, str):
            target.write(content.encode())
        else:
            with content.open("rb") as source:
                shutil.copyfileobj(source, target)
