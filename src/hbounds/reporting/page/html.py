"""`report.html`: one file that needs no network."""

import base64
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from hbounds.core.files import stored_json, write_text
from hbounds.data.describe import describe, describe_corruption
from hbounds.reporting.archive import write_archive
from hbounds.reporting.figures.drawing import Section
from hbounds.reporting.figures.gallery import save_figures
from hbounds.reporting.page import model_rows
from hbounds.reporting.paper import appendix, display
from hbounds.reporting.paper.blocks import VACUOUS
from hbounds.reporting.paper.tables import PaperTables
from hbounds.reporting.prose import findings, wording
from hbounds.reporting.prose.advice import Advice, distance_to_bounds
from hbounds.reporting.results import load_results
from hbounds.reporting.sweep import Sweep
from hbounds.reporting.varied import varied_numbers
from hbounds.store.plan import Plan
from hbounds.store.prepared import stored_descriptions


def write_report(plan: Plan) -> bool:
    """The figures and the page, from the tables. Whether those were whole."""
    stored = load_results(plan.root)
    sweep = Sweep.of(plan, stored)
    tables = sweep.tables
    paper = PaperTables.of(sweep)
    partial = plan.root / "tables" / "PARTIAL.txt"
    note = partial.read_text("utf-8") if partial.exists() else ""
    drawings, images = save_figures(sweep, plan.root / "figures")
    write_archive(sweep, paper, drawings, note)

    models = model_rows.models(tables)
    confidence = plan.config.confidence
    parts = {name: appendix.parts(name, table, confidence) for name, table in paper.long.items()}
    readable = {part.name: part.table for of_table in parts.values() for part in of_table}
    readable["models"] = model_rows.central_table(models)
    template = _environment().get_template("report.html")
    page = template.render(
        name=plan.config.name,
        confidence=f"{100 * confidence:g}%",
        partial=note,
        answer=findings.answer(tables),
        warnings=findings.warnings(sweep),
        remarks=findings.remarks(sweep),
        main=list(zip(sweep.main_results, paper.main, strict=True)),
        varied=list(zip(varied_numbers(sweep), paper.varied, strict=True)),
        advice=[one for result in sweep.main_results for one in Advice.for_each_threat(result)],
        example=model_rows.worked_example(models),
        left_out=len(tables["cells"]) - len(models),
        tables=readable,
        parts=parts,
        data={
            "tables": {name: table.frame.to_numpy().tolist() for name, table in readable.items()},
            "details": model_rows.details(models, tables["curves"]),
            "methods": model_rows.method_names(stored["cells"], plan.config),
        },
        drawings={drawing.name: drawing for drawing in drawings},
        images=images,
        datasets=_datasets(plan),
        config_text=plan.config.text,
        versions=_versions(plan),
        devices=sorted(tables["cells"].device.dropna().unique()),
    )
    write_text(plan.root / "report.html", page)
    return not partial.exists()


def _environment() -> Environment:
    loader = PackageLoader("hbounds.reporting.page")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    environment.filters |= {"prose": _prose, "base64": lambda data: base64.b64encode(data).decode()}
    environment.globals |= {
        "Advice": Advice,
        "Section": Section,
        "VACUOUS": VACUOUS,
        "distance_to_bounds": distance_to_bounds,
        "library": _library,
        "titles": display.TITLES,
        "wording": wording,
    }
    return environment


def _versions(plan: Plan) -> dict[str, str]:
    with stored_json(
        plan.root / "resolved-config.json", "`hbounds report` writes it anew"
    ) as found:
        return found["versions"]


def _prose(text: str) -> Markup:
    """A message, with what it puts between backticks as code."""
    return Markup(re.sub(r"`([^`]*)`", r"<code>\1</code>", str(escape(text))))


def _library(package: str, file: str) -> bytes:
    """A script or a style sheet that a package ships. Importing the package would take seconds."""
    spec: Any = find_spec(package)
    return (Path(spec.origin).parent / file).read_bytes()


def _datasets(plan: Plan) -> dict[str, list[str]]:
    datasets, described = {}, stored_descriptions(plan)
    for cell in plan.config.cells.values():
        title = cell.dataset.name + (f" (ℓ{cell.norm:g})" if len(plan.config.norm) > 1 else "")
        if title not in datasets and not cell.given and cell.data_id in described:
            data = described[cell.data_id]
            corruption = describe_corruption(data, cell.dataset.corruption)
            datasets[title] = describe(data, plan.config.gamma) + corruption
    return datasets
