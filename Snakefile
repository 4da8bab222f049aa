# Train a grid of classifiers, and hold their errors against H-consistency bounds.

from pathlib import Path

from hbounds.experiment.schedule import Schedule

SWEEP = Schedule.for_workflow(workflow, Path(workflow.basedir) / "config" / "config.yaml")
STEP = SWEEP.command


report: "workflow/report/workflow.rst"


wildcard_constraints:
    id=r"h[0-9a-f]+",


rule all:
    default_target: True
    input:
        # Every receipt is listed, since Snakemake does not rebuild a missing intermediate.
        SWEEP.receipts(),
        SWEEP.progress_markers(),
        [
            SWEEP.path("receipts", view)
            for view in ("tables", "report", "mlflow-runs", "mlflow-files")
        ],
        [SWEEP.path(name) for name in ("tables/cells.csv", "tables/bounds.csv", "report.html")],
    localrule: True


include: "workflow/rules/jobs.smk"
include: "workflow/rules/views.smk"


onsuccess:
    print(SWEEP.closing_words())
