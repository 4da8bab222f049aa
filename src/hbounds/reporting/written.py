"""Removing the files that an earlier report wrote and this one does not, and no others."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hbounds.core.errors import InputError
from hbounds.core.files import sha256, stored_json, write_text


def keep_only(folder: Path, files: Iterable[str]) -> None:
    """Note the `files` that were just written. An earlier one stays if someone has changed it."""
    listing = folder / ".written.json"
    written = {file: sha256(folder / file) for file in files}
    earlier = {}
    with suppress(FileNotFoundError, InputError), stored_json(listing) as listed:
        earlier = dict(listed)
    for file, content in earlier.items():
        if file not in written and (folder / file).is_file() and sha256(folder / file) == content:
            (folder / file).unlink()
    write_text(listing, json.dumps(written))
