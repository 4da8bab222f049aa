"""Drawing and saving every figure of a sweep."""

import io
import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_pdf import FigureCanvasPdf
from PIL import Image

from hbounds.core.files import atomic, write_text
from hbounds.reporting.figures.calibration import calibration
from hbounds.reporting.figures.canvas import DOTS_PER_INCH, styled
from hbounds.reporting.figures.class_errors import class_errors
from hbounds.reporting.figures.definitions import definitions
from hbounds.reporting.figures.drawing import Drawing
from hbounds.reporting.figures.errors_and_bounds import against_bounds
from hbounds.reporting.figures.frontiers import frontiers
from hbounds.reporting.figures.handover import handover
from hbounds.reporting.figures.learning_curves import learning_curves
from hbounds.reporting.figures.main_figure import main_figures
from hbounds.reporting.figures.regions import regions
from hbounds.reporting.figures.regret_split import splits
from hbounds.reporting.figures.robustness_curves import robustness
from hbounds.reporting.figures.varied_errors import varied_errors
from hbounds.reporting.paper import formats, latex
from hbounds.reporting.sweep import Sweep
from hbounds.reporting.written import keep_only

_SOURCES = (
    main_figures,
    varied_errors,
    class_errors,
    learning_curves,
    frontiers,
    against_bounds,
    splits,
    robustness,
    handover,
    calibration,
)
_WITH_TORCH = (regions, definitions)  # whose import the others need not wait for
_MOST_WORKERS = 4  # outside Snakemake; the rule `report` asks for as many
_shared: list[Drawing] = []  # forked workers inherit it, so nothing is pickled


def save_figures(sweep: Sweep, folder: Path) -> tuple[list[Drawing], dict[str, bytes]]:
    """As PDF and PNG, with their data and LaTeX, on as many cores as Snakemake gave the rule.

    It gives them, and by name a small PNG of each.
    """
    _shared[:] = [drawing for source in _SOURCES for drawing in source(sweep)]
    workers = int(os.environ.get("OMP_NUM_THREADS") or min(_MOST_WORKERS, os.cpu_count() or 1))
    order = range(len(_shared))
    forking = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(workers, forking) as pool:
        first = (pool.map if workers > 1 else map)(_save, order, [folder] * len(order))
        _shared.extend(drawing for source in _WITH_TORCH for drawing in source(sweep))
        last = [_save(index, folder) for index in range(len(order), len(_shared))]
        images = [*first, *last]
    names = [drawing.name for drawing in _shared]
    keep_only(folder, [f"{name}.{end}" for name in names for end in ("png", "pdf", "csv", "tex")])
    _copy_for_snakemake(folder, names, sweep.plan.root / ".figures")
    return list(_shared), dict(zip(names, images, strict=True))


def _copy_for_snakemake(folder: Path, names: list[str], copies: Path) -> None:
    """Snakemake's own report takes a folder, which it empties before each run."""
    shutil.rmtree(copies, ignore_errors=True)
    copies.mkdir(parents=True)
    for name in names:
        shutil.copy(folder / f"{name}.png", copies)


def _save(index: int, folder: Path) -> bytes:
    with styled():
        figure, name = _shared[index].draw(), _shared[index].name
        figure.set_dpi(DOTS_PER_INCH)
        with atomic(folder / f"{name}.png") as stream:
            (canvas := FigureCanvasAgg(figure)).print_png(stream)
        with atomic(folder / f"{name}.pdf") as stream:
            FigureCanvasPdf(figure).print_figure(stream, metadata={"CreationDate": None})
    write_text(folder / f"{name}.csv", formats.as_csv(_shared[index].data))
    write_text(folder / f"{name}.tex", latex.figure(name, _shared[index].caption))
    image = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    reduced = image.quantize(128, Image.Quantize.FASTOCTREE)  # which takes a third of the space
    reduced.save(png := io.BytesIO(), "png")
    return png.getvalue()
