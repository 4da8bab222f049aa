"""Setting aside what format 1 stored wrongly, so that it is computed again."""

import shutil
import sys

from hbounds.experiment.store import Record, Store


def set_aside(model: Record, why: str) -> None:
    model.path.replace(model.path.with_suffix(".format-1"))
    print(f"note: cell {model.path.parent.name} will be retrained; {why}", file=sys.stderr)


def forget_data(store: Store, sha256: str) -> None:
    """The models that were trained on it go, and so do the fits, which do not name their data."""
    for model in map(Record, store.folder.glob("cells/*/model.npz")):
        if model.exists() and model.values().get("data_hash") == sha256:
            set_aside(model, "its file is now read differently")
    shutil.rmtree(store.folder / "fits", ignore_errors=True)
