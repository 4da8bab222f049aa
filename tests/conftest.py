import gc
import os
from pathlib import Path

import pytest

# Test processes run side by side, and the tensors are too small to share out.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
gc.set_threshold(50_000)  # each full collection walks all the libraries' objects


def pytest_collection_modifyitems(items):
    """The long files first, so that the processes finish together."""
    items.sort(key=lambda item: item.path.parent.name not in ("pipeline", "reporting", "jobs"))


@pytest.fixture
def real_data():
    """Public data that is not ours to ship: CIFAR-10H, and UCI files listed in a MANIFEST.tsv."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("there is no folder of sample data beside the checkout")
    return folder
