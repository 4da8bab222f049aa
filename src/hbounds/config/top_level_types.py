"""The types of the top-level keys that need checks of their own."""

import math
import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, PlainValidator

from hbounds.core.errors import InputError
from hbounds.core.validation import MagnitudeOrZero, Range, Text, read_number, validate

_LONGEST_NAME = 200  # bytes; most file systems allow 255


def _sweep_name(name: str) -> str:
    _refuse_path_variables(name)
    has_bad_character = re.search(r"[/\\{}\x00-\x1f]", name)
    if has_bad_character or not name.strip(". ") or len(name.encode()) > _LONGEST_NAME:
        raise InputError(f"{name!r} cannot name a folder; keep it short, without / \\ {{ or }}")
    return name


def _output_folder(folder: str) -> str:
    if re.search(r"[{}\x00-\x1f]", folder):
        raise InputError(f"Snakemake would read the braces in {folder!r} as a wildcard; rename it")
    expanded = str(Path(folder).expanduser())
    _refuse_path_variables(expanded)
    return expanded


def _refuse_path_variables(path: str) -> None:
    if found := re.search(r"<[a-z][a-z0-9_]*>", path):
        raise InputError(f"Snakemake would read {found[0]} in {path!r} as a variable; rename it")


def _norm(value: object) -> float:
    spelt = str(value).lower().removeprefix("l").removeprefix("ℓ").removeprefix("_")
    if spelt not in ("inf", "∞", ".inf", "infinity", "1", "2", "1.0", "2.0"):
        raise InputError(f"{value!r} is not a supported norm; use inf, 2 or 1")
    return read_number(spelt)


def _gamma(value: object) -> float:
    gamma = read_number(value)
    if not 0 <= gamma < math.inf:
        cause = "negative" if gamma < 0 else "not finite"
        raise InputError(f"{value} is {cause}; use 0 for no adversary")
    return validate(MagnitudeOrZero, value)


SweepName = Annotated[Text, AfterValidator(_sweep_name)]
OutputFolder = Annotated[Text, AfterValidator(_output_folder)]
Norm = Annotated[float, PlainValidator(_norm, json_schema_input_type=float | str)]
Gamma = Annotated[float, PlainValidator(_gamma, json_schema_input_type=float | str)]
Confidence = Annotated[float, Range("is out of range; use a share, like 0.95", ge=0.5, lt=1)]
