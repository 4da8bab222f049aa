"""For each loss, the estimation error and its bounds against the training size."""

from collections.abc import Iterator
from functools import partial

from hbounds.core.settings import short
from hbounds.reporting.figures import bound_lines
from hbounds.reporting.figures.bound_lines import POPULATION
from hbounds.reporting.figures.drawing import Drawing, Section
from hbounds.reporting.naming import slug
from hbounds.reporting.sweep import Sweep


def learning_curves(sweep: Sweep) -> Iterator[Drawing]:
    confidence = sweep.plan.config.confidence
    methods = sweep.methods
    sized = methods[methods.groupby("dataset").train_size.transform("nunique") > 1]
    for name, dataset, of_dataset in sweep.by_dataset(sized):
        for (label, gamma), rows in of_dataset.groupby(["hypothesis_label", "gamma"], sort=False):
            where = f"{dataset}, {label}, γ = {gamma:.4g}"
            caption = f"{where}: {bound_lines.caption(rows, POPULATION, confidence)}"
            file = f"learning-curve-{name}-{slug(label)}-{short(gamma).replace('.', '_')}"
            lines = bound_lines.of(rows, POPULATION, panel="loss", along="train_size")
            if lines.estimate.count():
                draw = partial(bound_lines.draw, lines, "training rows")
                yield Drawing(file, Section.LEARNING_CURVES, where, caption, draw, lines)
