"""Telling from Snakemake's options whether it will run any job."""

import re
from collections.abc import Sequence

_DRY_RUN = r"--dry-?run|-[fFkpqr]*n[fFkpqr]*"  # short options may be joined, as in -np
_QUESTION = (
    r"-[hlSD]|--(help|version|lint|report|list|archive|unlock|(d3)?dag|(rule|file)graph"
    r"|(detailed-)?summary|cleanup|conda-create)([-=].*)?"
)


def is_dry(options: Sequence[str]) -> bool:
    return any(re.fullmatch(_DRY_RUN, option) for option in options)


def only_asks(options: Sequence[str]) -> bool:
    """Whether Snakemake is to print or write something, and not to run the sweep."""
    return is_dry(options) or any(re.fullmatch(_QUESTION, option) for option in options)
