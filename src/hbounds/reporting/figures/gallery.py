"""Drawing and saving every figure of a sweep."""

import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from hbounds.files import write_text
from hbounds.reporting import formats, latex
from hbounds.reporting.figures import errors_and_bounds, regions, robustness_curves, theory
from hbounds.reporting.figures.canvas import Drawing, Sweep, styled

_SOURCES = (
    errors_and_bounds.against_bounds,
    errors_and_bounds.splits,
    errors_and_bounds.sample_sizes,
    robustness_curves.robustness,
    regions.regions,
    theory.calibration,
    theory.definitions,
)
_shared: list[Drawing] = []  # forked workers inherit it, so nothing is pickled


def save_figures(sweep: Sweep, folder: Path) -> list[Drawing]:
    """As PDF and PNG, with their data and LaTeX, on as many cores as Snakemake gave the rule."""
    _shared[:] = [drawing for source in _SOURCES for drawing in source(sweep)]
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    workers, order = int(os.environ.get("OMP_NUM_THREADS", "1")), range(len(_shared))
    if workers == 1:
        for index in order:
            _save(index, folder)
    else:
        with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
            list(pool.map(_save, reversed(order), [folder] * len(order)))
    return list(_shared)


def _save(index: int, folder: Path) -> None:
    with styled():
        figure, name = _shared[index].draw(), _shared[index].name
        figure.savefig(folder / f"{name}.png")
        figure.savefig(folder / f"{name}.pdf", metadata={"CreationDate": None})
    write_text(folder / f"{name}.csv", formats.as_csv(_shared[index].data))
    write_text(folder / f"{name}.tex", latex.figure(name, _shared[index].caption))
