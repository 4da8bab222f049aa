"""The page, the figures and the paper's tables, for a sweep whose names are awkward text."""

import re
import shlex
import shutil
import zipfile
from itertools import combinations
from urllib.parse import unquote

import numpy as np
import openpyxl
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

import hbounds as hb
from hbounds.cli import main
from hbounds.reporting.figures.calibration import calibration
from hbounds.reporting.figures.canvas import styled
from hbounds.reporting.figures.errors_and_bounds import against_bounds
from hbounds.reporting.figures.frontiers import frontiers
from hbounds.reporting.figures.learning_curves import learning_curves
from hbounds.reporting.figures.main_figure import main_figures
from hbounds.reporting.figures.regions import regions
from hbounds.reporting.figures.regret_split import splits
from hbounds.reporting.figures.robustness_curves import robustness
from hbounds.reporting.naming import renamed
from hbounds.reporting.page.html import _prose, write_report
from hbounds.reporting.sweep import Sweep
from tests.browser import browser_page, needs_browser
from tests.sweeps import command, sweep

pytestmark = pytest.mark.filterwarnings("ignore:Glyph")
ODD, FORMULA, SCRIPT = "a_b & 50% <B>é", "=1+1", "$x$ </script>[^\\"
SHOWN = "ρ-margin √² 损失 " + "W" * 70


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    rows = [[i % 9 + 9 * (i % 2), i % 7, [ODD, FORMULA][i % 2]] for i in range(60)]
    pd.DataFrame(rows, columns=["x", "y", "label"]).to_csv(folder / "a b.csv", index=False)
    mixture = {"source": "gaussian_mixture", "train_size": [20, 100], "eval_size": 100}
    datasets = {ODD: {"path": "a b.csv", "label": "label"}, FORMULA: mixture}
    (folder / "my loss.py").write_text(
        "def f(h, y, k=1):\n    return k * (h.logsumexp(1) - h.gather(1, y[:, None])[:, 0])\n"
    )
    conjecture = "min(1, sqrt(r / (k * c + 12.5)) + 1e-7 * log1p(abs(r)) ** 2 + tanh(r / 1000))"
    plan, _ = sweep(
        folder,
        name=ODD,
        datasets=datasets,
        hypotheses={SCRIPT: {"kind": "linear", "W": 30}},
        losses=[
            "sum/sq_hinge",
            "max/rho",
            "max/hinge",
            {"name": "my loss.py:f", "k": 2, "bound": conjecture},
        ],
        gamma=[0, 0.05, 0.1],
        seeds=[0, 10],
        evaluation={"fit_steps": 20, "loss_branches": 500}
        | dict.fromkeys(("mixed_attacks", "meeting_points", "starts"), 0),
        display_names={"losses": {"max/rho": SHOWN}},
    )
    assert write_report(plan)
    return plan, renamed(hb.load_results(plan.root), plan.config)


@pytest.fixture(scope="module")
def figures(reported):
    """The first of each kind, by its source."""
    swept = Sweep.of(reported[0], hb.load_results(reported[0].root))
    sources = [main_figures, against_bounds, calibration, frontiers, learning_curves]
    with styled():
        drawn = {one: next(one(swept)).draw() for one in (*sources, regions, splits, robustness)}
        for figure in drawn.values():
            FigureCanvasAgg(figure).draw()
    return drawn


def test_every_kind_of_figure_is_there_with_its_data(reported):
    files = list((reported[0].root / "figures").glob("[!.]*"))
    kinds = {"bounds", "split", "frontier", "learning", "robustness", "regions", "calibration"}
    assert {file.stem.split("-")[0] for file in files} == kinds | {"errors", "classes"}
    assert len(files) == 4 * len({file.stem for file in files})


def test_the_tightness_table_sets_the_printed_bound_against_the_search(reported):
    rows = reported[1]["tightness"].query("loss == 'sum/sq_hinge'")
    assert sorted(zip(rows.classes, rows.variant, rows.search, strict=True)) == [
        (2, "printed", "not_refuted"),
        (3, "printed", "refuted"),
        (3, "repaired", "not_refuted"),
    ]


def test_the_main_figure_has_each_loss_s_error_and_bounds_in_its_row(reported, figures):
    models = reported[1]["comparison"].query("dataset == @ODD and gamma == 0")
    means = models.filter(regex="^(target_estimation_error|.*_bound)_estimate").groupby(models.loss)
    means = means.mean().loc[models.loss.unique()].reset_index(drop=True).stack().dropna()
    expected = sorted((row, 100 * max(1e-3, value)) for (row, _), value in means.items())
    drawn = sorted((y, x) for x, y in figures[main_figures].axes[0].collections[0].get_offsets())
    assert np.array(drawn) == pytest.approx(np.array(expected))


def test_the_figures_drop_no_point(reported, figures):
    tables = reported[1]
    curves, frontier, learning = (figures[one] for one in (calibration, frontiers, learning_curves))
    drawn = {
        " ".join(ax.get_title().split()): ax.collections[0].get_offsets()
        for ax in figures[against_bounds].axes
    }
    clean = tables["bounds"].query("theorem == 'Distribution bound' and gamma == 0")
    assert list(drawn["distribution bound, γ = 0"][:, 0]) == pytest.approx(
        list(clean.bound_estimate.clip(1e-3, 10))
    )
    of_mine = tables["cells"].loss.str.startswith("my loss").sum()
    for name, count in (("distribution bound", len(tables["cells"])), ("your conjecture", of_mine)):
        assert len(drawn[f"{name}, γ = 0"]) + len(drawn[f"{name}, γ > 0"]) == count
    own = tables["bounds"].query("theorem == 'Conjecture' and gamma == 0 and train_size > 0")
    conjectured = own.groupby("train_size").bound_estimate.mean().clip(1e-3).tolist()
    lines = [list(line.get_ydata()) for line in learning.axes[3].lines]
    assert pytest.approx(conjectured) in lines
    points = [
        x for line in frontier.axes[0].lines if line.get_marker() == "o" for x in line.get_xdata()
    ]
    models = tables["cells"].query("dataset == @ODD and gamma == 0 and loss == 'sum/sq_hinge'")
    assert points == pytest.approx(list(models.surrogate_estimation_error_estimate.clip(1e-4, 10)))
    found = [line for line in frontier.axes[0].lines if line.get_label().startswith("frontier")]
    assert [line.get_linewidth() for line in found] == [0]  # nothing between the members
    for ax in curves.axes:
        (lo, hi), values = ax.get_ylim(), ax.lines[0].get_ydata()
        assert lo <= min(values) and max(values) <= hi and max(ax.lines[0].get_xdata()) == 1


def test_every_printed_command_reproduces_its_finding(reported, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    summary = (reported[0].root / "tables/findings.txt").read_text()
    commands = re.findall(r"^ +(hbounds check .*)$", summary, re.MULTILINE)
    assert len(commands) == 3  # Theorem 22, and the conjecture at 2 and at 3 classes
    for line in commands:
        assert main(shlex.split(line)[1:]) == 1 and "verdict: refuted" in capsys.readouterr().out


def test_names_stay_text_in_figures(figures):
    texts = [text for figure in figures.values() for text in figure.findobj(Text)]
    assert not any(text.get_parse_math() for text in texts if "$" in text.get_text())
    shown = "\n".join(text.get_text() for text in texts)
    assert all(name in shown for name in (ODD, FORMULA, SCRIPT))


def test_names_stay_text_in_spreadsheets_and_markdown(reported):
    folder = reported[0].root / "tables"
    assert set(reported[1]["cells"].dataset) == {ODD, FORMULA}
    assert set(pd.read_csv(folder / "cells.csv").dataset) == {ODD, "'" + FORMULA}
    column = openpyxl.load_workbook(folder / "paper/all.xlsx")["loss_ranking"]["A"]
    assert {cell.data_type for cell in column} == {"s"}
    assert {ODD, f"{FORMULA} (n = 20)"} <= {cell.value for cell in column}
    assert r"a\_b \& 50% \<B\>é" in (folder / "paper/table1_max.md").read_text()


def test_no_label_is_cut_or_runs_off_its_figure(figures):
    for source in (main_figures, frontiers, splits, learning_curves):
        figure = figures[source]
        box, texts = figure.get_tightbbox(), [t.get_text() for t in figure.findobj(Text)]
        assert box.x0 > -0.01 and box.x1 < figure.get_figwidth() + 0.01
        assert "…" not in "".join(texts)
        assert SHOWN.replace(" ", "") in re.sub(r"\s", "", "".join(texts))


def test_no_tick_is_printed_over_another(figures):
    for source, figure in figures.items():
        boxes = []
        for axis in (axis for ax in figure.axes if ax.axison for axis in (ax.xaxis, ax.yaxis)):
            low, high = sorted(axis.get_view_interval())
            ticks = [tick for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high]
            boxes += [t.label1.get_window_extent() for t in ticks if t.label1.get_visible()]
        assert not any(a.overlaps(b) for a, b in combinations(boxes, 2)), source.__name__


def compiled(document, folder):
    """The labels that it defines."""
    (folder / "document.tex").write_text(document)
    command("pdflatex", "-halt-on-error", "-no-shell-escape", "-draftmode", "document", cwd=folder)
    log, labels = ((folder / f"document.{end}").read_text("latin-1") for end in ("log", "aux"))
    assert not re.findall("Overfull.*|Missing character.*|Float too large.*", log)
    return re.findall(r"\\newlabel\{(\w+):", labels)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("columns", ["onecolumn", "twocolumn"])
def test_all_the_latex_compiles_and_fits_five_and_a_half_inches(reported, tmp_path, columns):
    root, paper = reported[0].root, tmp_path
    zipfile.ZipFile(root / "paper.zip").extractall(paper)
    written = {file.name for file in root.rglob("*.tex")}
    documents = {"main.tex", "appendix.tex", "all.tex"}
    assert {file.name for file in paper.glob("*.tex")} ^ written == documents
    tables = (root / "tables/paper/all.tex").read_text()
    assert "\\input" not in tables and (paper / "table2_sum.tex").read_text() in tables
    main, appendix = (
        compiled((paper / name).read_text().replace("{article}", f"[{columns}]{{article}}"), paper)
        for name in ("main.tex", "appendix.tex")
    )
    assert "textwidth=397.48" in (paper / "document.log").read_text("latin-1").replace("\\", "")
    assert sorted(main) == ["fig"] * 2 + ["tab"] * 3  # a table for each dataset, and the ranking
    assert appendix.count("tab") == 4 + 3 * 4  # each family has four
    assert appendix.count("fig") == len(list(root.glob("figures/*.pdf"))) - 2
    tex = (paper / "table2_sum.tex").read_text()
    assert r"a\_b \& 50\% \textless{}B\textgreater{}é" in tex
    assert r"$\sqrt{r}$" in tex and "sqrt(" not in tex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_each_table_fits_one_column_of_two_with_the_packages_that_it_names(reported, tmp_path):
    files = [f for f in reported[0].root.glob("tables/paper/*.tex") if f.name != "all.tex"]
    texts = [file.read_text().replace("{table*}", "{table}") for file in files]
    (packages,) = {re.match(r"% Needs (\S+)\.", text)[1] for text in texts}
    preamble = rf"\documentclass[twocolumn]{{article}}\usepackage[height=9in]{{geometry}}{packages}"
    body = "\\clearpage\n".join(texts)
    labels = compiled(f"{preamble}\\begin{{document}}\n{body}\\end{{document}}", tmp_path)
    assert len(labels) == 19


def test_a_display_name_is_in_the_paper_tables_but_not_in_the_data(reported):
    folder = reported[0].root / "tables"
    assert SHOWN in set(pd.read_csv(folder / "paper/table1_max.csv").Loss)
    assert "max/rho" in set(pd.read_csv(folder / "cells.csv").loss)


def test_a_message_keeps_its_code_as_code_and_the_rest_as_text():
    assert _prose("give `a<b` to <i>") == "give <code>a&lt;b</code> to &lt;i&gt;"


@needs_browser
def test_the_page_answers_filters_sorts_and_opens_a_row(reported):
    plan, tables = reported
    cells, address = tables["cells"], (plan.root / "report.html").as_uri()
    with browser_page(offline=True) as page:
        errors, requests = [], []
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        assert page.inner_text("h1") == ODD and page.locator("b").count() == 0
        assert "none was violated" in page.inner_text(".answer")
        assert "One row, worked" in page.inner_text(".example") and "`" not in page.inner_text(
            "body"
        )
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 500)")
        for link in page.locator("a.file").all():
            assert (plan.root / unquote(link.get_attribute("href"))).is_file()
        assert page.locator("table[data-name] > thead th:not([title])").count() == 0
        headings = page.locator("#table-models > thead th").all_inner_texts()

        def column(heading):
            place = f"#table-models > tbody > tr > td:nth-child({headings.index(heading) + 1})"
            return page.locator(place).all_inner_texts()

        def points():
            return page.locator("#plot .subplot.x2y .point").count()

        for first in (".answer", ".result li", "table.main", ".result img"):
            assert page.locator(first).first.bounding_box()["y"] < 600
        assert page.locator("table.main:visible").count() == 1
        assert page.locator("img:visible").count() == 1  # the other figures are folded away
        page.click(".results > label >> nth=1")
        assert f"{FORMULA}, the set" in page.inner_text(".result:visible")
        page.wait_for_selector("#plot .point")
        verdict = page.locator("#table-models > thead th", has_text="Verdict").bounding_box()
        assert verdict["x"] + verdict["width"] < 1280 and points() == len(cells)
        for name, value in (("γ", "0"), ("Seed", "0")):
            page.select_option(f'select[name="{name}"]', value)
        chosen = cells.query("gamma == 0 and seed == 0")
        assert set(column("γ") + column("Seed")) == {"0"} and set(column("Set")) == {SCRIPT}
        assert len(column("Loss")) == points() == len(chosen) == 12
        page.goto("about:blank")
        page.go_back()
        page.wait_for_selector("#plot .point")
        assert page.input_value('select[name="γ"]') == "0" and len(column("Loss")) == 12
        for descending in (False, True):
            page.click("#table-models th:has-text('Surrogate gap')")
            page.wait_for_selector(
                f"#table-models th[aria-sort={'de' if descending else 'a'}scending]"
            )
            shown = [float(text.split()[0].lstrip("≈")) for text in column("Surrogate gap")]
            expected = sorted(chosen.surrogate_gap_estimate, reverse=descending)
            assert shown == pytest.approx(expected, abs=5.1e-4)

        page.select_option('select[name="Dataset"]', f"{FORMULA} (n = 20)")
        page.select_option('select[name="Loss"]', "sum/sq_hinge")
        (cell,) = chosen.query("train_size == 20 and loss == 'sum/sq_hinge'").itertuples()
        bounds = tables["bounds"].query("cell_id == @cell.cell_id")
        names = bounds.theorem.where(bounds.variant != "repaired", "Theorem's bound")
        for heading in ("Theorem's bound", "Distribution bound", "Set bound"):
            expected = bounds.bound_estimate[names == heading].dropna().item()
            assert float(column(heading)[0].split()[0].strip("≈:")) == pytest.approx(
                expected, abs=5.1e-4
            )
        page.click("#table-models > tbody > tr")
        assert cell.cell_id in page.inner_text(
            ".details"
        ) and "Theorem 22 (printed)" in page.inner_text(".details")
        assert page.locator(".details .curve .scatterlayer .js-line").count() == 4
    assert errors == [] and {url for url in requests if not url.startswith("data:")} == {address}
