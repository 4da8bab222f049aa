"""The values of the workflow's wildcards: the config's names, in a form that suits a path."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import count

from hbounds.config.grid import Cell, Config

_LONGEST = 40  # characters; SLURM's plugin joins a job's wildcards into one folder's name


def cells_by_dataset(config: Config) -> dict[str, list[Cell]]:
    """By `{dataset}`: an entry of `datasets`, with all its targets, folds and norms."""
    return _by_wildcard(config.cells.values(), _dataset_key)


def cells_by_experiment(config: Config) -> dict[str, list[Cell]]:
    """By `{dataset}/{hypothesis}/{gamma}`."""
    experiments = {}
    for dataset, of_dataset in cells_by_dataset(config).items():
        for hypothesis, of_set in _by_wildcard(of_dataset, lambda c: c.hypothesis.label).items():
            for gamma, cells in _by_wildcard(of_set, lambda cell: f"{cell.gamma:g}").items():
                experiments[f"{dataset}/{hypothesis}/{gamma}"] = cells
    return experiments


def _dataset_key(cell: Cell) -> str:
    return "witnesses" if cell.given else cell.dataset.key


def _by_wildcard(cells: Iterable[Cell], name_of: Callable[[Cell], str]) -> dict[str, list[Cell]]:
    by_name = defaultdict(list)
    for cell in cells:
        by_name[name_of(cell)].append(cell)
    return dict(zip(path_safe(by_name), by_name.values(), strict=True))


def path_safe(names: Iterable[str]) -> list[str]:
    """Each name with `_` for whatever a shell or a path would read as more than text.

    Of two that then differ at most in case, the later gets a number.
    """
    safe_names: dict[str, str] = {}  # by their lower case
    for name in names:
        safe = re.sub(r"^[.=+-]|[^\w.=+-]", "_", name)[:_LONGEST]
        candidates = (safe if copy == 1 else f"{safe}-{copy}" for copy in count(1))
        free = next(one for one in candidates if one.casefold() not in safe_names)
        safe_names[free.casefold()] = free
    return list(safe_names.values())
