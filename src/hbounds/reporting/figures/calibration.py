"""Each loss's numerically best curve, beside what its bounds require."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from hbounds.config.grid import Config
from hbounds.reporting.figures import canvas
from hbounds.reporting.figures.canvas import BLUE, DASHES, finished, logarithmic, panels
from hbounds.reporting.figures.drawing import Drawing, Section
from hbounds.reporting.sweep import Sweep
from hbounds.theory.expression import parse_bound
from hbounds.theory.general import Function

_FOUND = "least r found"
_NEEDS = {
    "proved": "r that a proved bound needs",
    "refuted": "r that a false printed one needs",
    "conjectured": "r that your conjecture needs",
}
_SURROGATE_REGRETS = np.geomspace(1e-9, 100, 400)  # at which a bound's line is drawn


def calibration(sweep: Sweep) -> Iterator[Drawing]:
    for classes, points in sweep.tables["calibration"].groupby("classes"):
        caption = (
            f"{classes} classes, no adversary, and a complete set, whose scores can be any real "
            "numbers: the least surrogate regret r that a search found for each target regret t, "
            "beside what each bound requires. Dividing by t or t², as each panel says, makes a "
            "bound κr or √(κr), with a constant κ, a level line. A point below a line refutes it, "
            "and where r is 0 no bound can exist. Of several proved bounds, the higher line is the "
            "sharper."
        )
        name = f"calibration-{classes}-classes"
        title = f"the best possible bounds at {classes} classes"
        draw = partial(_draw, sweep, classes, points)
        yield Drawing(name, Section.THEORY, title, caption, draw, points.drop(columns="loss_key"))


def _transform(config: Config, bound: Any, classes: int) -> Function:
    """Γ, with any ε, from a row of `tightness`."""
    choices = (one for data in config.datasets for one in config.losses_on(data))
    choice = next(one for one in choices if str(one.spec) == bound.loss_key)
    function = parse_bound(bound.transform, {**choice.spec.parameters, "c": classes})
    return lambda regret: function(regret) + (choice.epsilon if bound.variant == "user" else 0)


def _lines(sweep: Sweep, classes: int, points: pd.DataFrame) -> pd.DataFrame:
    """The `points`, and a line for each bound, as t and as r over its panel's power of t."""
    stated = sweep.tables["tightness"].query("classes == @classes")
    found = {"loss": points.loss, "t": points.target_regret, "r": points.surrogate_regret}
    lines = [pd.DataFrame(found).assign(line=_FOUND, unit=-1)]
    for bound in stated.dropna(subset="transform").itertuples():
        allowed = _transform(sweep.plan.config, bound, classes)(_SURROGATE_REGRETS).clip(min=1e-9)
        said = np.append(True, allowed[:-1] < 1)  # up to the first r that allows any t
        line = pd.DataFrame({"t": allowed[said], "r": _SURROGATE_REGRETS[said]})
        lines.append(line.assign(loss=bound.loss, line=_NEEDS[bound.standing], unit=bound.Index))
    joined = pd.concat(lines, ignore_index=True)
    squared = joined.loss.map(stated.groupby("loss").exponent.max() > 1.5)
    return joined.assign(
        scaled=joined.r / joined.t ** np.where(squared, 2, 1),
        panel=joined.loss + np.where(squared, "\nr / t²", "\nr / t"),
    )


def _draw(sweep: Sweep, classes: int, points: pd.DataFrame) -> Figure:
    lines = _lines(sweep, classes, points)
    grid = sns.relplot(
        lines,
        kind="line",
        x="t",
        y="scaled",
        **dict.fromkeys(("hue", "style", "size"), "line"),
        palette={_FOUND: BLUE, **dict.fromkeys(_NEEDS.values(), "black")},
        dashes={_FOUND: "", **{_NEEDS[standing]: DASHES[standing] for standing in _NEEDS}},
        markers={_FOUND: "o", **dict.fromkeys(_NEEDS.values(), ",")},
        sizes={_FOUND: 0, **dict.fromkeys(_NEEDS.values(), 0.9)},
        units="unit",
        estimator=None,
        facet_kws=canvas.FACETS | {"sharey": False},
        **panels(lines.panel),
    )
    for panel, scaled in lines[lines.line == _FOUND].groupby("panel").scaled:
        ax = grid.axes_dict[panel]
        top = max(1.15 * scaled.max(), 1e-3)
        ax.set(xlim=(-0.04, 1.04), xticks=[0, 0.5, 1], ylim=(-0.05 * top, top))
        if scaled.max() > 5 * scaled.min() > 0 and panel.endswith("²"):
            ax.set_ylim(scaled.min() / 2.2, 1.4 * scaled.max())
            logarithmic(ax, "y")
            ax.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    return finished(grid, "target regret t", height=0.9)
