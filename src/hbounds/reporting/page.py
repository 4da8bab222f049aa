"""`report.html`: one file that needs no network."""

import base64
import json
from itertools import groupby

from jinja2 import Environment, PackageLoader, StrictUndefined

from hbounds.data.describe import describe
from hbounds.experiment.plan import Plan
from hbounds.experiment.prepared import stored_descriptions
from hbounds.files import write_text
from hbounds.reporting import display, findings
from hbounds.reporting.figures.canvas import Sweep
from hbounds.reporting.figures.gallery import save_figures
from hbounds.reporting.results import load_results


def write_report(plan: Plan) -> bool:
    """The figures and the page, from the tables. Whether those were whole."""
    tables, folder = load_results(plan.root), plan.root / "figures"
    drawings = save_figures(Sweep(plan, tables), folder)
    partial = plan.root / "tables" / "PARTIAL.txt"
    readable = display.for_reading(tables)
    readable["cells"] = display.cells_for_reading(tables["cells"], tables["bounds"])

    def image(name: str) -> str:
        return base64.b64encode((folder / f"{name}.png").read_bytes()).decode()

    datasets, described = {}, stored_descriptions(plan)
    for cell in plan.config.cells.values():
        title = cell.dataset.name + f" (ℓ{cell.norm:g})" * (len(plan.config.norm) > 1)
        if title not in datasets and not cell.given and cell.data_id in described:
            datasets[title] = describe(described[cell.data_id], plan.config.gamma)
    environment = Environment(
        loader=PackageLoader("hbounds.reporting"), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template("report.html").render(
        name=plan.config.name,
        partial=partial.read_text("utf-8") if partial.exists() else "",
        findings=findings.about_sweep(plan, tables),
        best=list(findings.best_losses(tables["ranking"])),
        tables={
            n: {"columns": list(f.columns), "rows": f.to_numpy().tolist()}
            for n, f in readable.items()
        },
        titles=display.TITLES,
        sections=[(title, list(run)) for title, run in groupby(drawings, lambda d: d.section)],
        image=image,
        datasets=datasets,
        config_text=plan.config.text,
        versions=json.loads((plan.root / "resolved-config.json").read_bytes())["versions"],
        devices=sorted(tables["cells"].device.dropna().unique()),
    )
    write_text(plan.root / "report.html", page)
    return not partial.exists()
