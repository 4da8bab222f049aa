"""The text files of an exported model: its preprocessing, and what MLflow needs to load it."""

import json
import platform
from functools import cache
from importlib.metadata import distribution, version
from typing import Any

from hbounds import __version__
from hbounds.config.grid import Cell
from hbounds.data.values import MISSING
from hbounds.store.prepared import encoder_of

MODEL, PREPROCESSING = "model.npz", "preprocessing.json"
FILES = (MODEL, PREPROCESSING, "MLmodel", "python_env.yaml", "requirements.txt")
_PACKAGES = ("numpy", "pandas", "pyarrow", "scipy", "torch")


def preprocessing_of(cell: Cell, data: dict[str, Any]) -> dict[str, Any]:
    """From a data record's values: its encoder, with what the scores stand for."""
    return {
        **encoder_of(data).to_json(),
        "missing": MISSING,
        "outputs": [*data["description"]["classes"], *cell.target.actions],
        "picks": cell.target.picks,
    }


def text_files(preprocessing: dict[str, Any]) -> dict[str, str]:
    """By name. JSON is YAML too."""
    python, picks = platform.python_version(), preprocessing["picks"]
    flavour = {"loader_module": "hbounds.api.predicting", "python_version": python}
    # It declares no inputs. MLflow would hold each to one type and shape, and the encoder takes
    # more: whole numbers for fractions, flat rows for images, a category as a number or as text.
    signature = {
        "outputs": [_tensor("str", [picks] if picks > 1 else [])],
        "params": [{"name": "scores", "type": "boolean", "default": False, "shape": None}],
    }
    model = {
        "flavors": {"python_function": flavour | {"env": {"virtualenv": "python_env.yaml"}}},
        "signature": {"inputs": None} | {n: json.dumps(part) for n, part in signature.items()},
    }
    environment = {"python": python, "build_dependencies": ["pip"]}
    return {
        PREPROCESSING: json.dumps(preprocessing),
        "MLmodel": json.dumps(model, indent=1),
        "python_env.yaml": json.dumps(environment | {"dependencies": ["-r requirements.txt"]}),
        "requirements.txt": _requirements(),
    }


def _tensor(dtype: str, axes: list[int]) -> dict[str, Any]:
    return {"type": "tensor", "tensor-spec": {"dtype": dtype, "shape": [-1, *axes]}}


@cache
def _requirements() -> str:
    """hbounds itself comes from wherever it was installed from."""
    own = f"hbounds=={__version__}"
    if origin := json.loads(distribution("hbounds").read_text("direct_url.json") or "{}"):
        form = "{vcs}+{url}@{commit_id}" if "vcs_info" in origin else "{url}"
        own = "hbounds @ " + form.format(url=origin["url"], **origin.get("vcs_info", {}))
    pinned = (f"{name}=={version(name).partition('+')[0]}" for name in _PACKAGES)
    return "\n".join([own, *pinned, ""])
