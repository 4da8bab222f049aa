"""Each loss's target regret as the set's gap plus the model's estimation error."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from hbounds.reporting.figures import canvas
from hbounds.reporting.figures.canvas import BLUE, finished, panels, wrapped
from hbounds.reporting.figures.drawing import Drawing, Section
from hbounds.reporting.sweep import Sweep

_GAP = "minimizability gap"
_EITHER = "one or the other"
_ERROR = "estimation error"
_UNCERTIFIED = "up to the certified end"
_COLOURS = {_GAP: "0.45", _EITHER: "#b5d3e7", _ERROR: BLUE, _UNCERTIFIED: canvas.ORANGE}
_ENDS = ["target_gap_lo", "target_gap_hi", "target_regret_lo", "target_regret_hi"]
_ESTIMATES = ["target_gap_estimate", "target_estimation_error_estimate"]


def splits(sweep: Sweep) -> Iterator[Drawing]:
    for name, dataset, cells in sweep.by_dataset(sweep.trained):
        methods = cells.groupby(["gamma", "hypothesis_label", "loss"], sort=False)
        means = methods[_ESTIMATES + _ENDS].mean().reset_index()
        caption = (
            f"{dataset}: the target regret as the set's minimizability gap plus the model's "
            "estimation error, in the mean over seeds. The set's least risk is known only within a "
            "range, so the light part may belong to either. Under an adversary, a last part "
            "reaches from what the attack found to what is certified."
        )
        title = f"where the regret comes from, on {dataset}"
        yield Drawing(f"split-{name}", Section.MODELS, title, caption, partial(_draw, means), means)


def parts(means: pd.DataFrame) -> pd.DataFrame:
    """The lengths into which the certain ends cut each regret, from 0 to its upper end."""
    regret = means.target_regret_lo.clip(lower=0)
    surely_gap = np.minimum(means.target_gap_lo, regret)
    possibly_gap = np.minimum(means.target_gap_hi, regret)
    lengths = {
        _GAP: surely_gap,
        _EITHER: possibly_gap - surely_gap,
        _ERROR: regret - possibly_gap,
        _UNCERTIFIED: means.target_regret_hi - regret,
    }
    return pd.DataFrame(lengths)


def _draw(means: pd.DataFrame) -> Figure:
    labels = {loss: wrapped(loss, 1.6) for loss in means.loss.unique()}
    means = means.sort_values("gamma", kind="stable")
    bars = parts(means).assign(
        panel=means.hypothesis_label + means.gamma.map("\nγ = {:.4g}".format),
        loss=pd.Categorical(means.loss.map(labels), dict.fromkeys(labels.values())),
    )
    bars = bars.melt(["panel", "loss"], var_name="part", value_name="length")
    grid = sns.displot(
        bars,
        y="loss",
        weights="length",
        hue="part",
        hue_order=list(reversed(_COLOURS)),  # seaborn stacks the last one first
        palette=_COLOURS,
        multiple="stack",
        shrink=0.8,
        alpha=1,
        linewidth=0,
        **panels(bars.panel),
    )
    grid.axes[0].locator_params(axis="x", nbins=3)
    grid.set(ylim=(len(labels) - 0.5, -0.5))
    lines = len(labels) * canvas.most_lines(labels.values())
    return finished(grid, "target regret", height=0.2 + canvas.LINE * lines)
