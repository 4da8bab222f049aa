"""Tests H-consistency bounds on trained classifiers.

Exports are imported on first use, which keeps PyTorch out of planning and of `hbounds --help`.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_EXPORTS = {
    "InputError": "core.errors",
    "Loss": "losses.base",
    "audit": "api.auditing",
    "check": "api.checking",
    "evaluate": "api.evaluating",
    "load_data": "api.loading",
    "load_model": "api.loading",
    "load_predictor": "api.predicting",
    "load_results": "reporting.results",
    "loss": "losses.spec",
    "minimal_conditional_risk": "theory.minimal_risk",
    "predict": "losses.base",
    "run": "api.running",
    "snakefile": "api.running",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module 'hbounds' has no attribute {name!r}")
    return getattr(import_module(f"hbounds.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
