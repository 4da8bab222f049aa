"""The text files of an exported model: its preprocessing, and what MLflow needs to load it."""

import json
import platform
from functools import cache
from importlib.metadata import distributions, version
from typing import Any

from hbounds import __version__
from hbounds.config.grid import Cell
from hbounds.data.values import MISSING
from hbounds.store.prepared import encoder_of

MODEL = "model.npz"
PREPROCESSING = "preprocessing.json"
FILES = (MODEL, PREPROCESSING, "MLmodel", "python_env.yaml", "requirements.txt")
_PACKAGES = ("numpy", "pandas", "pyarrow", "pydantic", "scipy", "torch")


def preprocessing_of(cell: Cell, data: dict[str, Any]) -> dict[str, Any]:
    """From a data record's values: its encoder, with what the scores stand for."""
    return {
        **encoder_of(data).to_json(),
        "missing": MISSING,
        "outputs": [*data["description"]["classes"], *cell.target.actions],
        "picks": cell.target.picks,
    }


def text_files(preprocessing: dict[str, Any]) -> dict[str, str]:
    """The content of each, by name. MLflow's are YAML, of which JSON is a part."""
    python = platform.python_version()
    flavour = {
        "loader_module": "hbounds.api.predicting",
        "python_version": python,
        "env": {"virtualenv": "python_env.yaml"},
    }
    model = {
        "flavors": {"python_function": flavour},
        "signature": _signature(preprocessing["picks"]),
    }
    environment = {
        "python": python,
        "build_dependencies": ["pip"],
        "dependencies": ["-r requirements.txt"],
    }
    return {
        PREPROCESSING: json.dumps(preprocessing),
        "MLmodel": json.dumps(model, indent=1),
        "python_env.yaml": json.dumps(environment),
        "requirements.txt": _requirements(),
    }


def _signature(picks: int) -> dict[str, Any]:
    """MLflow's description of a model that names `picks` classes for each row.

    It declares no inputs. MLflow would hold each to one type and shape, and the encoder takes
    more: whole numbers for fractions, flat rows for images, a category as a number or as text.
    """
    shape = [-1, picks] if picks > 1 else [-1]
    outputs = [{"type": "tensor", "tensor-spec": {"dtype": "str", "shape": shape}}]
    params = [{"name": "scores", "type": "boolean", "default": False, "shape": None}]
    return {"inputs": None, "outputs": json.dumps(outputs), "params": json.dumps(params)}


@cache
def _requirements() -> str:
    lines = [_own_requirement()]
    for package in _PACKAGES:
        release, _, _ = version(package).partition("+")  # PyPI has no builds such as 2.6+cpu
        lines.append(f"{package}=={release}")
    return "\n".join(lines) + "\n"


def _own_requirement() -> str:
    """hbounds itself, from wherever it was installed from."""
    installed = next(iter(distributions(name="hbounds")), None)  # none if run from its source
    origin = json.loads((installed and installed.read_text("direct_url.json")) or "{}")
    if not origin:
        return f"hbounds=={__version__}"
    if "vcs_info" not in origin:
        return f"hbounds @ {origin['url']}"
    repository = origin["vcs_info"]
    return f"hbounds @ {repository['vcs']}+{origin['url']}@{repository['commit_id']}"
