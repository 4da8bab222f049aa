"""The error, and then the estimation error with its bounds, against a number that varies."""

from collections.abc import Iterator
from functools import partial

import seaborn as sns
from matplotlib.figure import Figure

from hbounds.reporting.figures import bound_lines, canvas
from hbounds.reporting.figures.bound_lines import MEASURED
from hbounds.reporting.figures.canvas import finished, panels
from hbounds.reporting.figures.drawing import Drawing, Section
from hbounds.reporting.sweep import Sweep
from hbounds.reporting.varied import VariedNumber, varied_numbers


def varied_errors(sweep: Sweep) -> Iterator[Drawing]:
    for number in varied_numbers(sweep):
        caption = (
            f"{number.quantity.capitalize()} on the evaluation points, against {number.title}. "
            "Lines are means over the seeds, and bands one standard deviation."
        )
        if number.cells.gamma.any():
            caption += " Under an adversary they are certified, unless there are only attacks."
        name = f"error-against-{number.name}"
        draw = partial(_draw, number)
        yield Drawing(name, Section.VARIED, number.title, caption, draw, number.errors)
        yield from _bounds(number, sweep.plan.config.confidence)


def _bounds(number: VariedNumber, confidence: float) -> Iterator[Drawing]:
    """One for each setting. The first is shown with the error, and has no number in its name."""
    settings = number.methods.groupby(number.settings(number.methods), sort=False)
    for place, (setting, rows) in enumerate(settings, start=1):
        lines = bound_lines.of(rows, MEASURED, panel=number.compared, along="value")
        if lines.estimate.count():
            yield Drawing(
                name=f"bounds-against-{number.name}" + (f"-{place}" if place > 1 else ""),
                section=Section.VARIED_BOUNDS if place > 1 else Section.VARIED,
                title=f"against {number.key}: {setting}",
                caption=f"{setting}: {bound_lines.caption(rows, MEASURED, confidence)}",
                draw=partial(bound_lines.draw, lines, number.key),
                data=lines.rename(columns={"value": number.key}),
            )


def _draw(number: VariedNumber) -> Figure:
    scale = 100 if number.is_in_percent else 1
    errors = number.errors.sort_values("value", kind="stable")
    errors = errors.assign(error=scale * errors["mean"], spread=scale * errors["std"].fillna(0))
    colours = canvas.colours(number.errors.line)
    grid = sns.relplot(
        errors,
        kind="line",
        x="value",
        y="error",
        hue="line",
        hue_order=list(colours),
        palette=colours,
        marker="o",
        estimator=None,
        facet_kws=canvas.FACETS | {"sharey": False},
        **panels(number.errors.setting, most_columns=2),
    )
    canvas.along_values(grid, errors.value)
    for (setting, line), band in errors.groupby(["setting", "line"]):
        ends = band.value, band.error - band.spread, band.error + band.spread
        grid.axes_dict[setting].fill_between(*ends, color=colours[line], alpha=0.15, linewidth=0)
    return finished(grid, number.key, number.quantity, height=1.5)
