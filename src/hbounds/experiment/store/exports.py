"""The text files of an exported model: its preprocessing, and what MLflow needs to load it."""

import json
import platform
from functools import cache
from importlib.metadata import distribution, version
from typing import Any

from hbounds import __version__
from hbounds.data.preparation.encoding import is_named, kept_columns
from hbounds.experiment.config.grid import Cell

MODEL, PREPROCESSING = "model.npz", "preprocessing.json"
_PACKAGES = ("numpy", "pandas", "pyarrow", "scipy", "torch")


def preprocessing_of(cell: Cell, data: dict[str, Any]) -> dict[str, Any]:
    """From a data record's values: its `encoding`, with what the scores stand for."""
    described, as_bytes = data["description"], data.get("divisor", 1) != 1
    return {
        "white": 255 if as_bytes else None,
        **data["encoding"],
        "image": described.get("shape") or None,
        "outputs": [*described["classes"], *cell.target.actions],
        "picks": cell.target.picks,
    }


def text_files(cell: Cell, preprocessing: dict[str, Any]) -> dict[str, str]:
    """By name. JSON is YAML too."""
    python, picks = platform.python_version(), preprocessing["picks"]
    flavour = {"loader_module": "hbounds.api.predicting", "python_version": python}
    signature = {
        "inputs": _inputs(cell, preprocessing),
        "outputs": [_tensor("str", [picks] if picks > 1 else [])],
        "params": [{"name": "scores", "type": "boolean", "default": False, "shape": None}],
    }
    model = {
        "flavors": {"python_function": flavour | {"env": {"virtualenv": "python_env.yaml"}}},
        "signature": {name: json.dumps(part) for name, part in signature.items()},
    }
    environment = {"python": python, "build_dependencies": ["pip"]}
    return {
        PREPROCESSING: json.dumps(preprocessing),
        "MLmodel": json.dumps(model, indent=1),
        "python_env.yaml": json.dumps(environment | {"dependencies": ["-r requirements.txt"]}),
        "requirements.txt": _requirements(),
    }


def _inputs(cell: Cell, preprocessing: dict[str, Any]) -> list[dict[str, Any]]:
    """A column takes any type, since MLflow would refuse whole numbers for a `double`."""
    if image := preprocessing["image"]:
        axes = [*image[1:3], image[0]] if image[3] else image[:3]
        return [_tensor("uint8" if preprocessing["white"] == 255 else "float64", axes)]
    kept, column = kept_columns(preprocessing), {"type": "any", "required": True}
    # Of unnamed columns MLflow passes on the first ones, whatever they hold.
    leading = preprocessing["columns"][: len(kept)] == kept
    if leading and (cell.dataset.spec.source or not is_named(preprocessing)):
        return [column] * len(kept)
    return [column | {"name": feature["name"]} for feature in preprocessing["features"]]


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
