import gc
import os

import pytest

from tests.public_files import MissingFile, public_file

# Test processes run side by side, and the tensors are too small to share out.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
gc.set_threshold(50_000)  # each full collection walks all the libraries' objects


def pytest_collection_modifyitems(items):
    """The long files first, so that the processes finish together."""
    items.sort(key=lambda item: item.path.parent.name not in ("pipeline", "reporting", "jobs"))


@pytest.fixture
def public():
    """A function from the name of a public file to its path. It skips the test if there is none."""

    def path_of(name):
        try:
            return public_file(name)
        except MissingFile as missing:
            pytest.skip(str(missing))

    return path_of
