import os
from pathlib import Path

import pytest

# Test processes run side by side, and the tensors are too small to share out.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


@pytest.fixture
def real_data():
    """Public data that is not ours to ship: CIFAR-10H, and UCI files listed in a MANIFEST.tsv."""
    if "HBOUNDS_SAMPLES" not in os.environ:
        pytest.skip("HBOUNDS_SAMPLES does not name a folder of sample files")
    return Path(os.environ["HBOUNDS_SAMPLES"])
