"""The page, the figures and the paper's tables, for a sweep whose names are awkward text."""

import shutil

import openpyxl
import pandas as pd
import pytest
from matplotlib.text import Text
from playwright.sync_api import sync_playwright

from hbounds.reporting import display
from hbounds.reporting.figures import overview, regions, training
from hbounds.reporting.figures.canvas import Sweep, styled
from hbounds.reporting.page import write_report
from hbounds.reporting.summaries import largest_samples
from tests.sweeps import command, sweep

ODD, FORMULA, SCRIPT = "a_b & 50% <b>é", "=1+1", "$x$ </script>[^\\"


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    rows = [[i % 9 + 9 * (i % 2), i % 7, [ODD, FORMULA][i % 2]] for i in range(60)]
    pd.DataFrame(rows, columns=["x", "y", "label"]).to_csv(folder / "a b.csv", index=False)
    mixture = {"source": "gaussian_mixture", "train_size": [20, 100], "eval_size": 100}
    datasets = {ODD: {"path": "a b.csv", "label": "label"}, FORMULA: mixture}
    options = {
        "hypotheses": {SCRIPT: {"kind": "linear", "W": 30}},
        "gamma": [0, 0.05],
        "evaluation": {"fit_steps": 20},
    }
    plan, tables = sweep(
        folder,
        name=ODD,
        datasets=datasets,
        losses=["sum/sq_hinge", "max/rho", "max/hinge"],
        **options,
    )
    assert write_report(plan)
    return plan, tables


def test_every_kind_of_figure_is_there_as_pdf_and_png(reported):
    files = list((reported[0].root / "figures").iterdir())
    kinds = {
        "training",
        "split",
        "tightness",
        "sample",
        "robustness",
        "regions",
        "calibration",
        "figure",
        "c",
    }
    assert {file.stem.split("-")[0] for file in files} == kinds
    assert {f.stem for f in files if f.suffix == ".pdf"} == {
        f.stem for f in files if f.suffix == ".png"
    }


def test_the_tightness_table_sets_the_printed_bound_against_the_search(reported):
    rows = reported[1].tightness.query("loss == 'sum/sq_hinge'")
    assert sorted(zip(rows.classes, rows.variant, rows.search, strict=True)) == [
        (2, "printed", "not_refuted"),
        (3, "printed", "refuted"),
        (3, "repaired", "not_refuted"),
    ]


def test_the_tightness_map_shows_each_value_under_its_own_labels(reported):
    with styled():
        ax = next(overview.tightness_map(Sweep(*reported))).draw().axes[0]
    setups = [" ".join(label.get_text().split()) for label in ax.get_xticklabels()]
    results = [label.get_text() for label in ax.get_yticklabels()]
    shown = {
        (results[int(y)], setups[int(x)]): float(text.get_text().rstrip("*"))
        for text in ax.texts
        for x, y in [text.get_position()]
    }
    judged = largest_samples(reported[1].summary.dropna(subset="tightness"))
    expected = {
        (
            f"{row.loss}: {display.result_name(row).replace('Theorem', 'Thm')}",
            f"{display.dataset_name(row)}, {SCRIPT}, γ = {row.gamma:g}",
        ): row.tightness
        for row in judged.itertuples()
    }
    assert shown == pytest.approx(expected, abs=0.005)
    assert "sum/sq_hinge: Thm 22 (c = 2)" in results


def test_names_stay_text_in_figures(reported):
    sweep_, texts = Sweep(*reported), []
    with styled():
        for source in (regions.regions, overview.tightness_map, training.robustness):
            texts += next(source(sweep_)).draw().findobj(Text)
    assert not any(text.get_parse_math() for text in texts if "$" in text.get_text())
    shown = "\n".join(text.get_text() for text in texts)
    assert all(name in shown for name in (ODD, FORMULA, SCRIPT))


def test_names_stay_text_in_spreadsheets_and_markdown(reported):
    folder = reported[0].root / "tables"
    assert set(reported[1].cells.dataset) == {ODD, FORMULA}
    assert set(pd.read_csv(folder / "cells.csv").dataset) == {ODD, "'" + FORMULA}
    column = openpyxl.load_workbook(folder / "paper/all.xlsx")["loss_ranking"]["A"]
    assert {cell.data_type for cell in column} == {"s"}
    assert {ODD, f"{FORMULA} (n = 20)"} <= {cell.value for cell in column}
    assert r"a\_b \& 50% \<b\>é" in (folder / "paper/table1_max.md").read_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_latex_tables_compile(reported, tmp_path):
    shutil.copytree(reported[0].root / "tables/paper", tmp_path / "paper")
    command("pdflatex", "-halt-on-error", "-no-shell-escape", "all.tex", cwd=tmp_path / "paper")
    assert (
        r"a\_b \& 50\% \textless{}b\textgreater{}é"
        in (tmp_path / "paper/table1_max.tex").read_text()
    )
    assert "Missing character" not in (tmp_path / "paper/all.log").read_text("latin-1")


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_the_page_works_offline_and_sorts_and_filters(reported):
    plan, tables = reported
    address, errors, requests = (plan.root / "report.html").as_uri(), [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            offline=True
        )
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        assert page.inner_text("h1") == ODD and page.locator("b").count() == 0
        assert "none was violated" in page.inner_text("#findings + ul")
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 500)")

        def column(number):
            return page.locator(f"#table-cells tbody td:nth-child({number})").all_inner_texts()

        assert set(column(2)) == {SCRIPT} and len(column(1)) == len(tables.cells)
        for descending in (False, True):
            page.click("#table-cells th:has-text('Clean error')")
            expected = sorted(tables.cells.clean_error, reverse=descending)
            assert list(map(float, column(7))) == pytest.approx(expected, abs=5.1e-4)
        page.fill("#table-cells input", "<b>é max/RHO")
        assert column(1) == [ODD] * 2 and column(4) == ["max/rho"] * 2
    assert errors == [] and [url for url in requests if not url.startswith("data:")] == [address]
