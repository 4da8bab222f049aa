"""All that knows the runs which earlier releases published.

They kept no record of which tags and files were theirs and which a user's, and they made hard links
into the store in place of copies.
"""

from collections.abc import Iterable
from typing import Any

from hbounds.core.files import digest
from hbounds.reporting.mlflow.artifacts import Artifacts, write_file
from hbounds.store.exports import FILES

MODEL_FILES = [f"model/{name}" for name in FILES]


def adopt_files(artifacts: Artifacts, names: Iterable[str]) -> None:
    """If the run has no manifest, take these files to be ours, and turn its links into copies.

    A new run gets an empty manifest, so that nothing which a user logs later is taken for ours.
    """
    if artifacts.manifest.exists():
        return
    for path in artifacts.folder.rglob("*"):
        if path.is_file() and path.stat().st_nlink > 1:
            write_file(path, path)
    artifacts.claim(name for name in names if (artifacts.folder / name).is_file())


def presumed_tags(run: Any, names: Iterable[str]) -> dict[str, str]:
    """A digest of each of these tags that hbounds must have written, on a run with no record.

    Only a tag that many runs lack can be the user's.
    """
    tags = run.data.tags
    users = set()
    if tags.get("selected") not in ("True", "False"):
        users |= {"selected", "chosen"}
    if run.data.params.get("kind") != "module":  # an upgrade changes only a network's reason
        users.add("reason")
    return {name: digest(tags[name]) for name in names if name in tags and name not in users}
