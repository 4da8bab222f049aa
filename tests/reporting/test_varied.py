"""Lists of a dataset's numbers, and the table and figures of a number that varies."""

import zipfile
from pathlib import Path

import pandas as pd
import pytest

import hbounds as hb
from hbounds.config.parsing import parse_config
from hbounds.reporting.figures import bound_lines
from hbounds.reporting.page.html import write_report
from hbounds.reporting.sweep import Sweep
from hbounds.reporting.varied import varied_numbers
from tests.sweeps import sweep

SMALL = {"source": "gaussian_mixture", "size": 200, "eval_size": 100}


def datasets_of(**entry):
    return parse_config({"datasets": {"d": SMALL | entry}}, Path()).datasets


def test_each_combination_of_numbers_is_a_dataset_and_a_spread_is_still_one():
    found = datasets_of(dim=[2, 5, 5], seed=[7], spread=[1, 2, 3], target={"top_k": [1, 2]})
    assert [one.name for one in found] == [
        "d:dim=2,k=1",
        "d:dim=2,k=2",
        "d:dim=5,k=1",
        "d:dim=5,k=2",
    ]
    assert {(one.key, one.spec.seed, one.spec.spread) for one in found} == {("d", 7, (1, 2, 3))}


def test_a_listed_value_is_the_same_data_as_that_value_alone():
    assert datasets_of(classes=[3, 10])[1].fingerprint == datasets_of(classes=10)[0].fingerprint


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"classes": []}, "datasets.d.classes"),
        ({"classes": [3, 1]}, "datasets.d.classes"),
        ({"classes": [3, 4], "spread": [1, 2, 3]}, "each of 4 classes"),
    ],
)
def test_a_faulty_list_is_refused(entry, message):
    with pytest.raises(hb.InputError, match=message):
        datasets_of(**entry)


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    plan, tables = sweep(
        tmp_path_factory.mktemp("varied"),
        datasets={"many": SMALL | {"classes": [3, 5], "dim": 3}},
        hypotheses={"lin": {"kind": "linear", "W": [3, 30]}},
        losses=[{"name": "c_loss", "T": [0.5, 2], "u": 0}, "mae"],
        seeds=[0, 1],
        select="W",
        display_names={"datasets": {"many": "Gaussians"}},
    )
    write_report(plan)
    return plan, tables


def test_only_numbers_that_vary_and_are_not_selected_count(varied):
    numbers = list(varied_numbers(Sweep.of(*varied)))
    assert [(one.owner, one.key) for one in numbers] == [("Gaussians", "classes"), ("c_loss", "T")]
    assert set(numbers[1].cells.loss) == {"c_loss:u=0"}


def test_the_table_has_the_mean_and_the_spread_of_the_chosen_models(varied):
    plan, tables = varied
    (file,) = (plan.root / "tables/paper").glob("error_against-*-classes.csv")
    shown = pd.read_csv(file).set_index("Loss")
    errors = 100 * tables.cells.query("selected").groupby(["loss", "classes"]).target_risk_hi.mean()
    spreads = 100 * tables.cells.query("selected").groupby(["loss", "classes"]).target_risk_hi.std()
    for (loss, classes), error in errors.items():
        mark = "*" if error == errors[:, classes].min() else ""
        expected = f"{mark}{error:.1f} ± {spreads[loss, classes]:.1f}"
        assert shown.loc[loss, f"classes: {classes}"] == expected


def test_the_figures_have_the_bounds_at_each_value_and_reach_the_page_and_the_paper(varied):
    plan, tables = varied
    (file,) = (plan.root / "figures").glob("bounds-against-*-classes.csv")
    drawn = pd.read_csv(file).query("loss == 'mae'").set_index(["line", "classes"]).estimate
    chosen = tables.cells.query("selected and loss == 'mae'")[["cell_id", "classes"]]
    means = chosen.merge(tables.comparison).groupby("classes").theorem_bound_estimate.mean()
    assert drawn["theorem's bound"].tolist() == pytest.approx(means.tolist())

    page = (plan.root / "report.html").read_text()
    assert "How does the error change with the T of c_loss?" in page
    assert "the error by class, on many" in page
    assert file.stem in zipfile.ZipFile(plan.root / "paper.zip").read("main.tex").decode()


def test_a_bound_above_one_is_drawn_at_its_value():
    values = [0.1, 0.2, 3.0, 20.0]
    names = ["measured"] * 2 + ["theorem's bound"] * 2
    lines = pd.DataFrame({"loss": "mae", "line": names, "classes": [3.0, 10.0] * 2})
    figure = bound_lines.draw(lines.assign(estimate=values, lo=values, hi=values), "classes")
    ax = figure.axes[0]
    assert [3.0, 20.0] in [list(line.get_ydata()) for line in ax.lines]
    assert ax.get_ylim()[1] > 20
