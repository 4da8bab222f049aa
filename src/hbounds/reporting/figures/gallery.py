"""Drawing and saving every figure of a sweep."""

import io
import json
import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_pdf import FigureCanvasPdf
from PIL import Image

from hbounds.core.errors import InputError
from hbounds.core.files import atomic, sha256, stored_json, write_text
from hbounds.reporting.figures import (
    errors_and_bounds,
    frontiers,
    handover,
    learning_curves,
    regions,
    robustness_curves,
    theory,
)
from hbounds.reporting.figures.canvas import Drawing, Sweep, styled
from hbounds.reporting.paper import formats, latex
from hbounds.store.plan import Plan

_SOURCES = (
    errors_and_bounds.against_bounds,
    errors_and_bounds.splits,
    frontiers.frontiers,
    learning_curves.learning_curves,
    robustness_curves.robustness,
    handover.handover,
    theory.calibration,
)
_WITH_TORCH = (regions.regions, theory.definitions)  # whose import the others need not wait for
_shared: list[Drawing] = []  # forked workers inherit it, so nothing is pickled


def save_figures(sweep: Sweep, folder: Path) -> tuple[list[Drawing], dict[str, bytes]]:
    """As PDF and PNG, with their data and LaTeX, on as many cores as Snakemake gave the rule.

    It gives them, and by name a small PNG of each.
    """
    _shared[:] = [drawing for source in _SOURCES for drawing in source(sweep)]
    workers, order = int(os.environ.get("OMP_NUM_THREADS", "1")), range(len(_shared))
    forking = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(workers, forking) as pool:
        first = (pool.map if workers > 1 else map)(_save, order, [folder] * len(order))
        _shared.extend(drawing for source in _WITH_TORCH for drawing in source(sweep))
        last = [_save(index, folder) for index in range(len(order), len(_shared))]
        images = [*first, *last]
    _take_stock(sweep.plan, folder, names := [drawing.name for drawing in _shared])
    return list(_shared), dict(zip(names, images, strict=True))


def _take_stock(plan: Plan, folder: Path, names: list[str]) -> None:
    """Remove the files of figures that are no longer drawn, unless someone has changed them."""
    stock = folder / ".written.json"
    files = (f"{name}.{kind}" for name in names for kind in ("png", "pdf", "csv", "tex"))
    written = {file: sha256(folder / file) for file in files}
    earlier = {}
    with suppress(FileNotFoundError, InputError), stored_json(stock) as listed:
        earlier = dict(listed)
    for file, content in earlier.items():
        if file not in written and (folder / file).is_file() and sha256(folder / file) == content:
            (folder / file).unlink()
    write_text(stock, json.dumps(written))
    # Snakemake's own report takes a folder, which it empties before each run.
    shutil.rmtree(copies := plan.root / ".figures", ignore_errors=True)
    copies.mkdir(parents=True)
    for name in names:
        shutil.copy(folder / f"{name}.png", copies)


def _save(index: int, folder: Path) -> bytes:
    with styled():
        figure, name = _shared[index].draw(), _shared[index].name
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
